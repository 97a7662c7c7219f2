"""Whose change a synthesis carries out."""

from collections.abc import Container, Sequence

from fleet.compositions.api import Composition, Ref, Synthesis, Synthesizer
from fleet.compositions.brake.verdict import Author
from fleet.compositions.context import Context
from fleet.compositions.history import history_of
from fleet.compositions.slices import Slice
from fleet.compositions.synthesis.inputs import UNREADABLE, NotAllowed, kind_for, object_for
from fleet.compositions.synthesis.revisions import is_change
from fleet.compositions.synthesis.scheduling import same_synthesizer


def author_of(
    composition: Composition, new: Synthesis, *, switched: bool, known_good: bool, own: Container[str]
) -> Author:
    """`switched` says that it names another Synthesizer now, and `known_good` that a rollout has proven the
    spec before. `own` has the keys of the tenant's inputs.

    A change that a tenant's edit only brings along is not the tenant's. Neither is a new output from the same
    spec and inputs, as after a forced synthesis.
    """
    current, previous = composition.status.current_synthesis, composition.status.previous_synthesis
    if current is None or switched:
        return Author.TENANT
    if not same_synthesizer(current, new):
        undone = known_good or (previous and same_synthesizer(previous, new))
        return Author.UNDO if undone else Author.OTHER
    before, after = ({r.key: r for r in each.input_revisions} for each in (current, new))
    changed = [key for key in before | after if is_change(before.get(key), after.get(key), ignoring=False)]
    edited = current.observed_composition_generation != new.observed_composition_generation
    return Author.TENANT if (edited or changed) and all(key in own for key in changed) else Author.OTHER


async def find_author(
    context: Context, composition: Composition, old: Sequence[Slice], target: Synthesizer, new: Synthesis
) -> Author:
    own = {ref.key for ref in target.spec.refs if await _is_own(context, composition, ref)}
    switched = history_of(old).synthesizer not in ("", target.metadata.name)
    return author_of(composition, new, switched=switched, known_good=context.is_undo(target), own=own)


async def _is_own(context: Context, composition: Composition, ref: Ref) -> bool:
    """Whether the input is in the tenant's namespace, or the tenant has left it unbound."""
    try:
        kind = await kind_for(ref.resource, context.engine.discovery)
        name = object_for(ref, kind, composition, context.options)
    except (NotAllowed, *UNREADABLE):
        return False
    return name is None or name[0] == composition.metadata.namespace
