"""Puts a synthesis's output before the brake, and counts the compositions that it holds."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from fleet.compositions.api import Composition
from fleet.compositions.brake.hold import Hold, unapproved
from fleet.compositions.brake.verdict import hold_for, removal_of
from fleet.compositions.context import Context
from fleet.compositions.slices import Slice
from fleet.compositions.synthesis.items import Item
from fleet.engine.holds import Holds
from fleet.engine.partitions import Key
from fleet.kube.errors import UnknownKind

CAUSE = "brake"


async def judge(
    context: Context, composition: Composition, old: Iterable[Slice], new: Sequence[Item]
) -> Hold | None:
    """What the brake has to say of `new`, whether or not that is approved. `old` is the current output."""
    if not context.options.deletion_brake:
        return None
    meta, current = composition.metadata, composition.status.current_synthesis
    resources = [resource for slice_ in old for resource in slice_.resources]
    identify = partial(context.identify, meta)
    if not removal_of(resources, new, identify).is_too_much:
        return None
    # An identity is right only once its kind's scope is known, and a code must be the same after a restart.
    kinds = {(r.api_version, r.kind) for r in resources if r.kind} | {(i.api_version, i.kind) for i in new}
    await asyncio.gather(*(_discover(context, *kind) for kind in kinds))
    removal = removal_of(resources, new, identify)
    return hold_for(removal, meta.uid, current.uuid if current else "") if removal.is_too_much else None


def count_holds(holds: Holds, key: Key, old: Composition | None, new: Composition | None) -> None:
    if new and (hold := unapproved(new)):
        holds.set(key, CAUSE, f"Synthesizer {new.spec.synthesizer.name}: {hold.summary}")
    else:
        holds.clear(key, CAUSE)


async def _discover(context: Context, api_version: str, kind: str) -> None:
    with suppress(UnknownKind):
        await context.site.discovery.kind(api_version, kind)
