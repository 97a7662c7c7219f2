"""What waves and freezes mean for one composition, and for a Synthesizer."""

import shlex
from contextlib import suppress
from datetime import UTC, datetime

from fleet.compositions.api import SYNTHESIZER, Composition, Synthesizer
from fleet.compositions.clusters.api import TARGET_CLUSTER
from fleet.compositions.rollouts.commands import look_up
from fleet.compositions.rollouts.freeze import FREEZE, freeze_of
from fleet.compositions.rollouts.members import latest_generation, renumbered
from fleet.compositions.rollouts.messages import describe_rollout
from fleet.compositions.rollouts.record import State, read_record
from fleet.compositions.rollouts.rings import Labels
from fleet.compositions.rollouts.settings import is_gated, is_paced, settings_of
from fleet.compositions.rollouts.target import target_revision
from fleet.compositions.synthesis.scheduling import Hold, HoldCause, TargetRevision
from fleet.compositions.target_name import target_of
from fleet.engine.partitions import Key
from fleet.errors import UserError
from fleet.explain.findings import Cause, Finding
from fleet.explain.inquiry import Inquiry
from fleet.kube.errors import ApiError, Forbidden, one_line
from fleet.kube.kinds import NAMESPACE

_CAUSES = {HoldCause.FROZEN: Cause.FREEZE, HoldCause.INVALID: Cause.INVALID_SETTING}


async def find_target(
    inquiry: Inquiry, composition: Composition, live: Synthesizer
) -> tuple[TargetRevision, list[Finding]]:
    """The revision that its shard would work out, and what else there is to say of the rollout."""
    meta, freeze = live.metadata, await _freeze(inquiry, composition, live)
    if not is_gated(live):
        return target_revision(live, None, composition, freeze), []
    try:
        stored = await read_record(inquiry.home.client, inquiry.fleet_namespace, meta.name)
    except Forbidden:
        if is_paced(live) or latest_generation(renumbered(composition, live, None)) == meta.generation:
            return TargetRevision(live, live, freeze=freeze), []
        message = (
            f"{meta.name} changes in waves, and their state in {inquiry.fleet_namespace} may not be read"
        )
        return TargetRevision(live, None, freeze), [Finding(Cause.UNREADABLE, message)]
    rollout = stored and stored.of(live)
    labels = await _labels(inquiry, composition) if rollout and rollout.rings else None
    revision = target_revision(live, stored, composition, freeze, labels)
    if not (rollout and rollout.candidate) or revision.hold:
        return revision, []
    story = describe_rollout(rollout, settings_of(meta.annotations))
    return revision, [Finding(Cause.ROLLOUT, f"it is part of a rollout of {meta.name}: {story}")]


def held(revision: TargetRevision, hold: Hold | None) -> list[Finding]:
    if hold is None:
        return []
    if revision.target is None:
        what = "nothing is synthesized for it"
    elif revision.live and revision.target.metadata.generation != revision.live.metadata.generation:
        what = f"it stays on generation {revision.target.metadata.generation} of its synthesizer"
    else:
        what = "a deferred change is held"
    return [Finding(_CAUSES.get(hold.why, Cause.ROLLOUT), f"{what}: {hold.message}")]


def hold_findings(hold: Hold | None) -> list[Finding]:
    return [Finding(_CAUSES.get(hold.why, Cause.ROLLOUT), hold.message)] if hold else []


async def explain_rollout(inquiry: Inquiry, live: Synthesizer) -> tuple[str, list[Finding]]:
    """Its state, which is empty unless a change is under way, and what there is to say of it."""
    if not is_gated(live):
        return "", []
    name, settings = live.metadata.name, settings_of(live.metadata.annotations)
    problem = settings.problem
    invalid = [Finding(Cause.INVALID_SETTING, f"changes are held: {problem}")] if problem else []
    try:
        rollout = (await look_up(inquiry.home.client, inquiry.fleet_namespace, name)).rollout
    except UserError as error:
        return "", [*invalid, Finding(Cause.ROLLOUT, str(error))]
    except ApiError as error:
        return "", [
            *invalid,
            Finding(Cause.UNREADABLE, f"cannot look at its rollout: {one_line(str(error))}"),
        ]
    if rollout.state is State.COMPLETE:
        return "", invalid
    remedy = f"\nto go on: fleet rollout resume {shlex.quote(name)}" if rollout.paused else ""
    if rollout.state is State.HALTED and rollout.last_good and not rollout.input:
        remedy += f"\nto go back: fleet rollout undo {shlex.quote(name)}"
    story = Finding(Cause.ROLLOUT, describe_rollout(rollout, settings) + remedy)
    return rollout.state.value if rollout.candidate else "", [*invalid, story]


async def _freeze(inquiry: Inquiry, composition: Composition, live: Synthesizer) -> Hold | None:
    now, namespace = datetime.now(UTC), composition.metadata.namespace
    subject = Key(SYNTHESIZER.kind, "", live.metadata.name)
    if hold := freeze_of(str(subject), live.metadata.annotations.get(FREEZE), now):
        return hold
    annotations: dict[str, str] = {}
    with suppress(Forbidden):
        if found := await inquiry.home.client.find(NAMESPACE, "", namespace, metadata_only=True):
            annotations = found["metadata"].get("annotations") or {}
    return freeze_of(str(Key(NAMESPACE.kind, "", namespace)), annotations.get(FREEZE), now)


async def _labels(inquiry: Inquiry, composition: Composition) -> Labels:
    labels = [composition.metadata.labels]
    try:
        for kind, name in (
            (NAMESPACE, composition.metadata.namespace),
            (TARGET_CLUSTER, target_of(composition)),
        ):
            if name and (found := await inquiry.home.client.find(kind, "", name, metadata_only=True)):
                labels.append(found["metadata"].get("labels") or {})
    except ApiError:
        return None
    return labels
