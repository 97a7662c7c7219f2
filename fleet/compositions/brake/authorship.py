"""Whose change a synthesis carries out."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from fleet.compositions.api import SYMPHONY, Composition, Ref, Synthesis, Synthesizer
from fleet.compositions.brake.removal import Author
from fleet.compositions.context import Context
from fleet.compositions.inputs.revisions import is_change
from fleet.compositions.inputs.tracker import UNREADABLE, NotAllowed, kind_for, object_for
from fleet.compositions.set_member import stamp_on
from fleet.compositions.slices.history import history_of
from fleet.compositions.slices.model import Slice
from fleet.compositions.synthesizer_version import same_synthesizer
from fleet.engine.apply.owner_claims import CLAIM
from fleet.kube.kinds import Obj
from fleet.kube.meta import Meta


class SynthesisFacts(NamedTuple):
    """What is known of a synthesis beyond the composition's status."""

    switched: bool
    """The composition names another Synthesizer now."""
    known_good: bool
    """A rollout has proven the spec before."""
    own_spec: bool
    """The tenant writes the composition."""
    own_inputs: Container[str]


def author_of(composition: Composition, new: Synthesis, change: SynthesisFacts) -> Author:
    """A change that a tenant's edit only brings along is not the tenant's.

    Neither is a new output from the same spec and inputs, as after a forced synthesis.
    """
    current, previous = composition.status.current_synthesis, composition.status.previous_synthesis
    editor = Author.TENANT if change.own_spec else Author.OTHER
    if current is None or change.switched:
        return editor
    if not same_synthesizer(current, new):
        undone = change.known_good or (previous and same_synthesizer(previous, new))
        return Author.UNDO if undone else Author.OTHER
    before, after = ({r.key: r for r in each.input_revisions} for each in (current, new))
    changed = [key for key in before | after if is_change(before.get(key), after.get(key), ignoring=False)]
    if not all(key in change.own_inputs for key in changed):
        return Author.OTHER
    if current.observed_composition_generation != new.observed_composition_generation:
        return editor
    return Author.TENANT if changed else Author.OTHER


async def find_author(
    context: Context, composition: Composition, old: Sequence[Slice], target: Synthesizer, new: Synthesis
) -> Author:
    change = SynthesisFacts(
        switched=history_of(old).synthesizer not in ("", target.metadata.name),
        known_good=context.is_undo(target),
        own_spec=await is_tenants(context, composition.metadata),
        own_inputs={ref.key for ref in target.spec.refs if await _is_own(context, composition, ref)},
    )
    return author_of(composition, new, change)


async def is_tenants(context: Context, composition: Meta) -> bool:
    """Not if it is another root's output, a set's member, or its symphony is an output."""
    if CLAIM in composition.annotations or stamp_on(composition):
        return False
    if (symphony := composition.controller(SYMPHONY.kind)) is None:
        return True
    client = context.engine.client
    return not _is_output(
        await client.find(SYMPHONY, composition.namespace, symphony.name, metadata_only=True)
    )


async def _is_own(context: Context, composition: Composition, ref: Ref) -> bool:
    """Whether the input is unbound, or in the tenant's namespace and nobody's output."""
    try:
        kind = await kind_for(ref.resource, context.engine.discovery)
        if (name := object_for(ref, kind, composition, context.options)) is None:
            return True
        found = await context.inputs.read(composition, [ref])
    except (NotAllowed, *UNREADABLE):
        return False
    return name[0] == composition.metadata.namespace and not any(_is_output(obj) for _, obj in found)


def _is_output(obj: Obj | None) -> bool:
    return obj is not None and CLAIM in (obj["metadata"].get("annotations") or ())
