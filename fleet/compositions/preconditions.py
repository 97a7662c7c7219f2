"""Finds out what stands between a composition and its next synthesis."""

from fleet.compositions.api import Composition, Synthesizer
from fleet.compositions.context import Context
from fleet.compositions.dependencies import Dependencies
from fleet.compositions.inputs.revisions import out_of_step
from fleet.compositions.status.phase import Situation
from fleet.compositions.target_name import why_not_moved
from fleet.engine.partitions import Key
from fleet.engine.reconcile import DONE


async def assess(
    context: Context,
    dependencies: Dependencies,
    key: Key,
    composition: Composition,
    target: Synthesizer | None,
) -> Situation:
    blockers = await dependencies.holding_synthesis(key, composition)
    poll = dependencies.requeue(key, blockers) if blockers else DONE
    moved = why_not_moved(composition)
    if target is None:
        context.inputs.keep_only(key, set())
        name = composition.spec.synthesizer.name
        why = (
            f"there is no Synthesizer {name[:253]!r}"
            if name
            else "a labelSelector selects no synthesizer; give a name"
        )
        inputs = composition.status.input_revisions
        return Situation(
            invalid_cluster=moved, missing_synthesizer=why, inputs=inputs, dependencies=blockers, result=poll
        )
    inputs, missing, input_poll = await context.inputs.survey(key, composition, target)
    mismatched = out_of_step(
        inputs, synthesizer=target.metadata.generation, composition=composition.metadata.generation
    )
    return Situation(
        invalid_cluster=moved,
        is_slow=context.targets.is_slow(composition.metadata),
        inputs=inputs,
        missing_input=missing,
        mismatched=mismatched,
        dependencies=blockers,
        result=poll | input_poll,
    )
