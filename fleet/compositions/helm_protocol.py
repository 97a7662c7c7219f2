"""What a shard and `fleet synth helm` tell each other, so that Helm sees the cluster without credentials.

A run that needs an object that it was not given prints `Unanswered`, and is run again with the answer.
"""

import re
from typing import Final

import msgspec

from fleet.compositions.api import SynthesizerSpec
from fleet.kube.kinds import Obj
from fleet.kube.meta import Meta

RELEASE: Final = "fleet.reconciler/release"
"""On a composition: the name of its release, if that is not its own."""
HELM_HOOK: Final = "helm.sh/hook"
HOOK: Final = "fleet.reconciler/hook"
"""On an item of the output: the events at which the shard is to run it, in place of applying it."""
CRDS: Final = "crds"
"""The event of a chart's `crds` folder, which is created before any hook, and never changed or deleted."""
TAKEN_OVER: Final = "fleet.reconciler/taken-over"
"""A label on the Secret in which Helm kept a release that is now a composition's."""
PACKAGE_SCHEME: Final = "package://"
"""The start of the image of a Synthesizer that a Package keeps."""
MAX_LOOKUPS: Final = 100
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
    record: str = ""
    """The name of Helm's Secret, if the release is being taken over."""


def runs_helm(spec: SynthesizerSpec) -> bool:
    """Also inside a shell's script."""
    is_package = spec.image.startswith(PACKAGE_SCHEME)
    return not is_package and re.search(r"\bsynth\s+helm\s", " ".join(spec.command)) is not None


def release_of(composition: Meta) -> str:
    return composition.annotations.get(RELEASE) or composition.name


def words_in(annotation: object) -> list[str]:
    """As Helm reads a list of events or policies."""
    return [word for part in str(annotation or "").lower().split(",") if (word := part.strip())]
