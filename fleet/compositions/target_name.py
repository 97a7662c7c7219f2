"""Which cluster a composition's resources go to. The empty name stands for the default one."""

import re
from typing import Final

from fleet.compositions.api import SYMPHONY, Composition, SynthesisResult
from fleet.compositions.set_member import stamp_on
from fleet.kube.meta import Meta, Partial

CLUSTER: Final = "fleet.reconciler/cluster"
"""The annotation that asks for one. As the tag of a result, it names the one that an output is for."""
TARGET: Final = "fleet.reconciler/target"
"""The label with the one that is in force. Fleet sets it right before every reconcile."""

NAME: Final = re.compile(r"(?=.{1,63}\Z)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
INVALID: Final = "not_a_name"
"""A valid label that no object can be named, so an empty annotation does not mean the default cluster."""


def asked_for(meta: Meta) -> str:
    if (text := meta.annotations.get(CLUSTER)) is None:
        return ""
    return name if NAME.fullmatch(name := text.strip()) else INVALID


def target_of(composition: Partial) -> str:
    """It is fixed once there is output."""
    if isinstance(composition, Composition) and (current := composition.status.current_synthesis):
        return next((result.tags[CLUSTER] for result in current.results if CLUSTER in result.tags), "")
    return asked_for(composition.metadata)


def target_on(meta: Meta) -> str:
    return meta.labels.get(TARGET, "")


def results_for(meta: Meta) -> tuple[SynthesisResult, ...]:
    """What records the target in a synthesis."""
    name = target_on(meta)
    return (SynthesisResult(f"its resources go to {name}", "info", {CLUSTER: name}),) if name else ()


def why_not_moved(composition: Composition) -> str:
    """Empty unless its annotation has changed since its first output."""
    if (fixed := target_of(composition)) == asked_for(composition.metadata):
        return ""
    where = f"the cluster {fixed}" if fixed else "the default cluster"
    remedy = f"set {CLUSTER} back to {fixed}" if fixed else f"remove the annotation {CLUSTER}"
    return (
        f"its resources are on {where}, and cannot move: {remedy}, and make a new composition for the other"
    )


def stays_with_maker(meta: Meta) -> bool:
    """A Symphony, or a set that has no `clusters`, sees only the compositions of its own partition."""
    stamp = stamp_on(meta)
    return not stamp.cluster if stamp else meta.controller(SYMPHONY.kind) is not None
