"""Holds on an output that is in force: overdue removals, and a variation that has left its symphony."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from functools import partial
from math import inf

from fleet.compositions.api import COMPOSITION, Composition, Synthesis
from fleet.compositions.apply.plan import Entry, outlives_composition
from fleet.compositions.apply.staged_apply import StagedApply
from fleet.compositions.brake.authorship import is_tenants
from fleet.compositions.brake.check import judge
from fleet.compositions.brake.removal import Author, Removal, code_for, hold_for, removal_of
from fleet.compositions.context import Context
from fleet.compositions.set_member import LEAVING, Leaving
from fleet.compositions.slices.history import history_of
from fleet.compositions.slices.model import Slice
from fleet.compositions.status.deletion_hold import APPROVED, REMOVED, DeletionHold, hold_after, with_hold
from fleet.engine.apply.removal import RemovalState
from fleet.engine.reconcile import DONE, Result, requeue_after
from fleet.kube.meta import Meta


class OverdueRemovals:
    def __init__(self, context: Context) -> None:
        self._context = context

    def are_approved(self, composition: Composition, slices: Sequence[Slice]) -> bool:
        meta = composition.metadata
        return APPROVED in meta.annotations and DeletionHold(_code(composition, slices), "", "").is_approved(
            meta
        )

    async def review(
        self, composition: Composition, slices: Sequence[Slice], staged: StagedApply
    ) -> tuple[Synthesis, Result]:
        """The current synthesis with the hold that is on it after this pass, and when one falls due."""
        meta, current = composition.metadata, composition.status.current_synthesis
        assert current is not None
        if not staged.has_seen_tombstones:
            return current, DONE
        hold, result = None, DONE
        if since := _removed_since(meta):
            hold, braked = await check_removed_variation(self._context, composition)
            if not braked and (left := self._time_left(since)) > 0:
                hold, result = None, requeue_after(left, "its variation is gone")
        elif meta.labels.get(LEAVING) in (Leaving.HELD, Leaving.ALLOWED):
            hold, braked = await check_leaving_member(self._context, composition)
            hold = hold if braked else None
        if not hold and (put_off := staged.put_off):
            waits = RemovalState.WAITING in put_off.values()
            left = (
                self._time_left(_since(composition, slices))
                if self._context.options.removal_deadline
                else inf
            )
            if waits and left > 0:
                result |= requeue_after(left, "a removal waits for its replacement")
            else:
                hold = _hold_on(put_off, staged.entries, waits)._replace(code=_code(composition, slices))
        if hold and hold != hold_after(current):
            self._context.engine.events.emit(COMPOSITION, meta, "DeletionHeld", hold.summary)
        return with_hold(current, hold), result

    def _time_left(self, since: datetime) -> float:
        return self._context.options.removal_deadline - (datetime.now(UTC) - since).total_seconds()


def _hold_on(put_off: Collection[Entry], entries: Sequence[Entry], waits: bool) -> DeletionHold:
    kept = (e for e in entries if not (e.resource.patch or e.resource.deleted))
    total = len(put_off) + sum(e.state.reconciled and not e.state.reconciliation_error for e in kept)
    removal = Removal(frozenset(entry.target for entry in put_off), total)
    return hold_for(removal, "", "", " although the new output is not ready" if waits else "")


def _since(composition: Composition, slices: Sequence[Slice]) -> datetime:
    current = composition.status.current_synthesis
    assert current is not None and current.synthesized is not None
    return history_of(slices).removing_since or current.synthesized


def _code(composition: Composition, slices: Sequence[Slice]) -> str:
    """It stays the same while the tombstones go one by one, and through a synthesis that adds none."""
    names = ((r.api_version, r.kind, r.namespace, r.name) for s in slices for r in s.resources if r.deleted)
    return code_for(composition.metadata.uid, _since(composition, slices).isoformat(), sorted(names))


def _removed_since(meta: Meta) -> datetime | None:
    try:
        return datetime.fromisoformat(meta.annotations[REMOVED]).astimezone(UTC)
    except (KeyError, ValueError, OverflowError):
        return None


async def check_removed_variation(context: Context, member: Composition) -> tuple[DeletionHold, bool]:
    """What an approval would be for, and whether it takes one."""
    current = await context.slices.in_force(member)
    hold, held, unknown = await _as_empty_output(context, member, current, " with its variation")
    if held and await is_tenants(context, member.metadata):
        held = held if held.is_too_much(Author.TENANT) else None
    return hold, bool(held or unknown)


async def check_leaving_member(context: Context, member: Composition) -> tuple[DeletionHold, bool]:
    """The same for one that has left its set. That takes an approval for data, or if many leave with it."""
    current = await context.slices.in_force(member)
    hold, held, unknown = await _as_empty_output(context, member, current, " as it has left its set")
    is_one_of_many = member.metadata.labels.get(LEAVING) == Leaving.HELD and current
    has_data = (held and (held.data or held.locked)) or await _has_volumes(context, member.metadata, current)
    return hold, bool(is_one_of_many or unknown or has_data)


async def _has_volumes(context: Context, member: Meta, current: Synthesis | None) -> bool:
    """A StatefulSet's claims stay, but the passwords that open the data on them would go."""
    slices = await context.slices.peek(member, current)
    resources = (each for slice_ in slices for each in slice_.resources if not (each.deleted or each.patch))
    specs = (each.obj().get("spec") for each in resources if each.kind == "StatefulSet")
    has_claims = any(isinstance(spec, dict) and spec.get("volumeClaimTemplates") for spec in specs)
    return has_claims and context.options.deletion_brake


async def _as_empty_output(
    context: Context, member: Composition, current: Synthesis | None, circumstance: str
) -> tuple[DeletionHold, Removal | None, bool]:
    """The last is true if a slice is lost: what that named is unknown, and may be data."""
    meta = member.metadata
    slices = await context.slices.peek(meta, current)
    resources = [r for slice_ in slices for r in slice_.resources if not outlives_composition(r, meta)]
    held = await judge(context, member, [Slice(Meta(), "", tuple(resources), ())], ())
    removal = removal_of(resources, (), partial(context.identify, meta))
    hold = hold_for(removal, meta.uid, current.uuid if current else "", circumstance)
    unknown = context.options.deletion_brake and current and len(slices) < len(current.resource_slices)
    return hold, held, bool(unknown)
