"""Runs a candidate for one composition as a synthesis would, and stores nothing."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from fleet.compositions.api import COMPOSITION, Composition, SliceEntry, Synthesizer
from fleet.compositions.brake.authorship import find_author
from fleet.compositions.brake.check import judge
from fleet.compositions.clusters.targets import Reach
from fleet.compositions.context import Context
from fleet.compositions.diff.bindings import InputName
from fleet.compositions.diff.changes import compare, outcome_of
from fleet.compositions.diff.fields import Masker
from fleet.compositions.diff.outcomes import DiffOutcome, DiffVerdict, Text
from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.inputs.revisions import revision_of
from fleet.compositions.inputs.tracker import UNREADABLE, NotAllowed
from fleet.compositions.slices.model import StoredResource, parse_resource
from fleet.compositions.status.phase import Phase, stored_phase
from fleet.compositions.synthesis.scheduling import Reason, ignores_side_effects, new_synthesis, reason_for
from fleet.compositions.synthesis.synthesize import InputsNotReady, request_for, synthesize
from fleet.compositions.target_name import why_not_moved
from fleet.engine.apply.liveness import ClusterAway
from fleet.engine.informer import Name
from fleet.engine.partitions import Key
from fleet.engine.redaction import Redactor, secret_values
from fleet.kube.errors import one_line
from fleet.kube.kinds import SECRET, Kind, Obj

T = TypeVar("T")

HELD = "the deletion brake would hold all of this until `fleet rollout approve`"
NO_SYNTHESIS = (
    "the changed input starts no synthesis: its revision is no higher, or it has ignore-side-effects"
)
_REASON_LENGTH = 1500
_STEPS_PER_YIELD = 20
_END_OF_TIME = datetime.max.replace(tzinfo=UTC)
"""By then every back-off is over."""


class _OtherVersion(Exception):
    pass


async def diff_composition(
    context: Context,
    composition: Composition,
    candidate: Synthesizer,
    changed: Mapping[InputName, Obj | None],
) -> DiffOutcome:
    """Raises KubeError or ClusterAway if a server gives no answer that a synthesis could go by."""
    meta, refs = composition.metadata, candidate.spec.refs
    if why := _why_skipped(context, composition):
        return outcome_with_reason(DiffVerdict.SKIPPED, composition, why)
    replaced: list[Obj] = []
    # The slices are read first, since a synthesis that ends meanwhile may delete them.
    slices = await context.slices.peek(meta, composition.status.current_synthesis)
    try:
        inputs = await context.inputs.read(composition, refs, partial(_substitute, changed, replaced))
        secrets = secret_values([*(obj for _, obj in inputs), *replaced])
        request = request_for(composition, candidate, inputs, secrets)
    except (NotAllowed, *UNREADABLE) as error:
        return _blocked(composition, Phase.MISSING_INPUTS, f"an input cannot be read: {error}")
    except InputsNotReady as error:
        return _blocked(composition, error.phase, str(error))
    except _OtherVersion as error:
        return outcome_with_reason(DiffVerdict.UNKNOWN, composition, str(error))
    revisions = tuple(revision_of(obj, key) for key, obj in inputs)
    if reason_for(composition, candidate, revisions, _END_OF_TIME) is None:
        if ignores_side_effects(composition):
            return outcome_with_reason(DiffVerdict.SKIPPED, composition, "it ignores side effects")
        if replaced:
            return outcome_with_reason(DiffVerdict.SKIPPED, composition, NO_SYNTHESIS)
    try:
        output = await synthesize(
            context.runner, request, context.options.synthesis_timeout, context.release(composition)
        )
    except SynthesisFailed as failure:
        return outcome_with_reason(DiffVerdict.FAILS, composition, failure.results[0].message)
    old = [resource for slice_ in slices for resource in slice_.resources]
    new = await _collect_yielding(parse_resource(SliceEntry(manifest=item.manifest)) for item in output.items)
    masker = await _masker(context, composition, request.secrets, [*old, *new])
    changes = await _collect_yielding(compare(old, new, partial(context.identify, meta), masker))
    outcome = outcome_of(filter(None, changes))
    if (removal := await judge(context, composition, slices, output.items)) is None:
        return outcome
    synthesis = new_synthesis(composition, candidate, revisions, Reason.FORCED, request.uuid, _END_OF_TIME)
    if not removal.is_too_much(await find_author(context, composition, slices, candidate, synthesis)):
        return outcome
    # The brake also counts what is only disabled for now, and a hold must never read as "no differences".
    verdict = DiffVerdict.FAILS if outcome.verdict is DiffVerdict.UNCHANGED else outcome.verdict
    return replace(outcome, verdict=verdict, cause=HELD, reason=Text(HELD))


def outcome_with_reason(verdict: DiffVerdict, composition: Composition, reason: str) -> DiffOutcome:
    masker = Masker(composition.metadata, Redactor(()))
    reason = one_line(reason[:_REASON_LENGTH])
    return DiffOutcome(
        verdict, cause=masker.anonymous(reason.partition("; stderr: ")[0]), reason=Text(reason)
    )


def _why_skipped(context: Context, composition: Composition) -> str:
    meta = composition.metadata
    if meta.deleting:
        return "it is being deleted"
    access = context.targets.access(Key(COMPOSITION.kind, meta.namespace, meta.name), composition)
    if access.reach not in (Reach.OPEN, Reach.REFUSED):
        raise ClusterAway
    return access.why or why_not_moved(composition)


def _substitute(
    changed: Mapping[InputName, Obj | None], replaced: list[Obj], kind: Kind, name: Name, live: Obj | None
) -> Obj | None:
    """The changed object in place of the live one, which is added to `replaced`."""
    if (obj := changed.get(known := InputName(kind.group, kind.kind, *name))) is None:
        return live
    if obj["apiVersion"] != kind.api_version:
        raise _OtherVersion(f"it takes {known} as {kind.api_version}; give the file in that version")
    replaced.append(live or {})
    return obj


def _blocked(composition: Composition, phase: Phase, reason: str) -> DiffOutcome:
    """It is the candidate's fault only if the composition is not held up in that way already."""
    return outcome_with_reason(
        DiffVerdict.SKIPPED if stored_phase(composition) == phase else DiffVerdict.FAILS, composition, reason
    )


async def _masker(
    context: Context, composition: Composition, read: Sequence[bytes], resources: Sequence[StoredResource]
) -> Masker:
    """The stored output may hold the values of a Secret that the candidate no longer takes."""
    try:
        earlier, lost = await context.secrets(composition), False
    except (NotAllowed, *UNREADABLE):
        earlier, lost = [], True
    lost |= any(resource.locked for resource in resources)
    produced = await _collect_yielding(r.obj() for r in resources if r.kind == SECRET.kind and not r.patch)
    values = list(dict.fromkeys([*read, *secret_values([*earlier, *produced])]))
    return Masker(composition.metadata, Redactor(values), hides_old=lost)


async def _collect_yielding(steps: Iterable[T]) -> list[T]:
    """An output can have 50,000 resources, and the shard has other tenants."""
    done: list[T] = []
    for step in steps:
        done.append(step)
        if len(done) % _STEPS_PER_YIELD == 0:
            await asyncio.sleep(0)
    return done
