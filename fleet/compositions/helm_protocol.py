"""What a shard and `fleet synth helm` tell each other, so that Helm sees the cluster without credentials.

A run that needs an object that it was not given prints `Unanswered`, and is run again with the answer.
"""

import re
from collections.abc import Sequence
from typing import Final

import msgspec

from fleet.kube.kinds import Obj

RELEASE: Final = "fleet.reconciler/release"
"""On a composition: the name of its release, if that is not its own."""
UNANSWERED_PREFIX: Final = b'{"lookups":'


class Lookup(msgspec.Struct, frozen=True, array_like=True):
    api_version: str
    kind: str
    namespace: str
    name: str
    """Empty for a list."""


class Unanswered(msgspec.Struct):
    lookups: list[Lookup]


class ClusterFacts(msgspec.Struct, rename="camel"):
    """It is `functionConfig.cluster` of the ResourceList."""

    version: str
    kinds: list[tuple[str, str, str, bool]]
    """Each as its apiVersion, its name, its plural and whether it is namespaced."""
    is_upgrade: bool
    answers: list[tuple[Lookup, list[Obj]]]
    """No object means that there is none."""


def runs_helm(command: Sequence[str]) -> bool:
    """Also inside a shell's script."""
    return re.search(r"\bsynth\s+helm\s", " ".join(command)) is not None
