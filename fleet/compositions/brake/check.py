"""Puts a synthesis's output before the brake, and counts the compositions that it holds."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from zlib import crc32

from fleet.compositions import tallies
from fleet.compositions.api import COMPOSITION, Composition
from fleet.compositions.brake.removal import Author, Removal, removal_of
from fleet.compositions.context import Context
from fleet.compositions.slices.items import Item
from fleet.compositions.slices.model import Identity, Slice
from fleet.compositions.status.deletion_hold import unapproved
from fleet.engine.holds import HoldCounter
from fleet.engine.partitions import LABEL, Key
from fleet.kube.discovery import Discovery
from fleet.kube.errors import UnknownKind

CAUSE = "brake"
DEEPEST = 5
"""Compositions that print compositions are searched so far down. Any deeper are taken to hold data."""


async def judge(
    context: Context, composition: Composition, old: Iterable[Slice], new: Sequence[Item]
) -> Removal | None:
    """What the brake holds of `new` if it is no undo and not the tenant's change, approved or not.

    `old` is the current output.
    """
    resources = [resource for slice_ in old for resource in slice_.resources]
    identify, applier = (
        partial(context.identify, composition.metadata),
        context.targets.applier_if_any(composition.metadata),
    )
    is_remote = applier is None or applier.cluster.is_remote

    async def held() -> Removal | None:
        removal = removal_of(resources, new, identify)
        if not context.options.deletion_brake:
            return removal.only_locked()
        removal = await _with_nested_data(context, removal, 0 if is_remote else DEEPEST)
        return removal if removal.is_too_much(Author.OTHER) else None

    if not await held():
        return None
    # An identity is right only once its kind's scope is known, and a code must be the same after a restart.
    kinds = {(r.api_version, r.kind) for r in resources if r.kind} | {(i.api_version, i.kind) for i in new}
    await asyncio.gather(*(_discover(applier.cluster.discovery, *kind) for kind in kinds if applier))
    return await held()


def count_holds(holds: HoldCounter, key: Key, old: Composition | None, new: Composition | None) -> None:
    if new and (hold := unapproved(new)):
        holds.set(key, CAUSE, f"Synthesizer {new.spec.synthesizer.name}: {hold.summary}")
    else:
        holds.clear(key, CAUSE)


def hold_digest(composition: Composition) -> int:
    """Zero without a hold."""
    hold = unapproved(composition)
    return 1 + crc32(f"{composition.metadata.uid} {hold.code}".encode()) if hold else 0


def sum_holds(
    tally: Callable[[str], Counter[str]], key: Key, old: Composition | None, new: Composition | None
) -> None:
    for composition, sign in ((old, -1), (new, 1)):
        if composition and (digest := hold_digest(composition)):
            sums, partition = tally(tallies.HELD_DELETIONS), composition.metadata.labels.get(LABEL, "")
            sums[partition] += sign * digest
            if not sums[partition]:
                del sums[partition]


async def _with_nested_data(context: Context, removal: Removal, depth: int) -> Removal:
    """A composition in the output takes its own resources along."""
    nested = [t for t in removal.targets if (t.group, t.kind) == (COMPOSITION.group, COMPOSITION.kind)]
    found = [target for target in nested if await _has_data(context, target, depth)]
    return removal._replace(data=removal.data.union(found))


async def _has_data(context: Context, target: Identity, depth: int) -> bool:
    if not depth:
        return True
    if (nested := await context.compositions.read(target.namespace, target.name)) is None:
        return False
    slices = await context.slices.peek(nested.metadata, nested.status.current_synthesis)
    resources = (resource for slice_ in slices for resource in slice_.resources)
    removal = removal_of(resources, (), partial(context.identify, nested.metadata))
    return bool((await _with_nested_data(context, removal, depth - 1)).data)


async def _discover(discovery: Discovery, api_version: str, kind: str) -> None:
    with suppress(UnknownKind):
        await discovery.kind(api_version, kind)
