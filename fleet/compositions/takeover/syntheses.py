"""Whether a composition would be synthesized, and if not, what holds it back."""

from datetime import UTC, datetime

from msgspec.structs import replace

from fleet.compositions.api import COMPOSITION, Composition, InputRevision, Synthesizer
from fleet.compositions.assessment import assess
from fleet.compositions.status import Situation
from fleet.compositions.synthesis.inputs import kind_for, object_for
from fleet.compositions.synthesis.scheduling import ignores_side_effects, in_flight, reason_for, retry_at
from fleet.compositions.takeover.findings import Action
from fleet.compositions.takeover.stand import Stand, key_of


async def outlook(stand: Stand, composition: Composition, *, intact: bool) -> tuple[Action, str] | None:
    """Call it once all resources have been visited. `intact` says that no slice is lost."""
    target = stand.context.synthesizers.get("", composition.spec.synthesizer.name)
    key = key_of(COMPOSITION, composition.metadata)
    situation = await assess(stand.context, stand.dependencies, key, composition, target)
    if target is None or not situation.allows_synthesis:
        return _hindrance(situation, target)

    def reason(inputs: tuple[InputRevision, ...]) -> str:
        found = reason_for(composition, target, inputs, retry_at(composition) or datetime.now(UTC))
        name = "" if found is None else found.name.lower().replace("_", " ")
        return f"{name}, under the rollout cooldown" if found is not None and found.deferred else name

    if why := reason(situation.inputs):
        return Action.SYNTHESIZE, why
    if in_flight(composition):
        return Action.SYNTHESIZE, "the synthesis in flight is cancelled and retried"
    if not intact:
        action = Action.WAIT if ignores_side_effects(composition) else Action.SYNTHESIZE
        return action, "a ResourceSlice is missing"
    written = await _written_inputs(stand, composition, target, situation.inputs)
    later = tuple(replace(r, resource_version="later") if r.key in written else r for r in situation.inputs)
    if written and reason(later):
        return Action.SYNTHESIZE, f"Fleet labels or changes its input {', '.join(written)}"
    return None


async def _written_inputs(
    stand: Stand, composition: Composition, target: Synthesizer, present: tuple[InputRevision, ...]
) -> list[str]:
    keys = []
    for ref in target.spec.refs:
        if any(revision.key == ref.key for revision in present):
            kind = await kind_for(ref.resource, stand.context.engine.discovery)
            name = object_for(ref, kind, composition, stand.context.options)
            if name and stand.client.has_changed(kind, *name):
                keys.append(ref.key)
    return keys


def _hindrance(situation: Situation, target: Synthesizer | None) -> tuple[Action, str]:
    if target is None:
        return Action.WAIT, situation.missing_synthesizer
    if missing := situation.missing_input:
        absent = any(ref.key == missing for ref in target.spec.refs)
        return (Action.WAIT, f"input {missing} is missing") if absent else (Action.REFUSE, f"input {missing}")
    if situation.dependencies is None:
        return Action.WAIT, "its inputs are out of step"
    blockers = situation.dependencies.blocked_by
    if barred := next((b for b in blockers if b.reason == "NotInSharedNamespaces"), None):
        return Action.REFUSE, f"dependsOn: namespace {barred.namespace} is not among the --shared-namespaces"
    return Action.WAIT, f"{situation.dependencies.reason}: {blockers[0].namespace}/{blockers[0].name}"
