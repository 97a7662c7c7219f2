"""What an operator can do to a rollout. It needs no running Fleet."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from fleet.compositions.api import SYNTHESIZER, Synthesizer, parse
from fleet.compositions.rollouts.history import updated, with_history
from fleet.compositions.rollouts.order import EVERYBODY
from fleet.compositions.rollouts.record import (
    UNDONE,
    Change,
    Rollout,
    State,
    StoredRollout,
    is_record,
    read_record,
    record_name,
    write_record,
)
from fleet.compositions.rollouts.settings import WAVES, is_gated, is_paced, settings_of
from fleet.compositions.rollouts.wave_transitions import begun, edited
from fleet.errors import UserError
from fleet.kube import jsonpatch
from fleet.kube.client import Client
from fleet.kube.errors import Conflict
from fleet.kube.kinds import CONFIG_MAP

ATTEMPTS = 20


class LiveRollout(NamedTuple):
    live: Synthesizer
    stored: StoredRollout | None
    """None for a Synthesizer with the default waves that has had no rollout."""
    rollout: Rollout
    """As it is with the latest edit, which the record may still lack."""

    @property
    def history(self) -> tuple[Change, ...]:
        """The oldest first. The live generation is always in it."""
        if self.stored:
            return updated(self.stored.history, self.rollout, None)
        return (Change(self.live.metadata.generation, self.live.spec.image, State.COMPLETE.value),)


Check = Callable[[LiveRollout], None]
"""Raises UserError to refuse. It sees the very state that would be changed."""


async def look_up(client: Client, namespace: str, name: str) -> LiveRollout:
    # In this order, the record cannot be ahead of the Synthesizer.
    stored = await read_record(client, namespace, name)
    if (obj := await client.find(SYNTHESIZER, "", name)) is None:
        raise UserError(f"there is no Synthesizer {name}")
    live = parse(obj, Synthesizer)
    if not is_gated(live):
        raise UserError(f"Synthesizer {name} has no waves, since its annotation {WAVES} is off")
    if stored and stored.problem:
        raise UserError(stored.problem)
    if stored and (rollout := stored.of(live)):
        return LiveRollout(live, stored, edited(rollout, live))
    if stored or not is_paced(live):
        raise unrecorded(namespace, name)
    return LiveRollout(live, None, Rollout(live.metadata.uid, live.metadata.generation))


def unrecorded(namespace: str, name: str) -> UserError:
    return UserError(
        f"no fleet has recorded Synthesizer {name} in the namespace {namespace} yet; "
        "is one running, or is it in another --namespace?"
    )


async def pause(client: Client, namespace: str, name: str) -> LiveRollout:
    def paused(found: LiveRollout) -> Rollout:
        return _at_rest(found.rollout if found.stored else begun(found.live, None), paused=True)

    return await _amend(client, namespace, name, paused)


async def resume(client: Client, namespace: str, name: str, *, check: Check = lambda _: None) -> LiveRollout:
    def resumed(found: LiveRollout) -> Rollout:
        check(found)
        rollout = found.rollout
        return (
            replace(_at_rest(rollout, paused=False), halt="", resumes_at=0)
            if rollout.paused or rollout.halt
            else rollout
        )

    return await _amend(client, namespace, name, resumed)


async def undo(
    client: Client, namespace: str, name: str, *, generation: int | None = None, check: Check = lambda _: None
) -> LiveRollout:
    """Gives the Synthesizer its last good spec back. A halt first keeps the bad one from becoming good.

    With a `generation`, it raises UserError unless that one is live, and halted.
    """

    def recalled(found: LiveRollout) -> Rollout:
        check(found)
        if generation and not (found.live.metadata.generation == generation and found.rollout.halt):
            raise UserError(f"generation {generation} of {name} is no longer halted")
        return _recalled(found)

    for _ in range(ATTEMPTS):
        found = await _amend(client, namespace, name, recalled)
        if found.rollout.undoing:
            return found
        assert found.rollout.good is not None
        # A patch of the spec as a whole: a merge would keep what only the bad version has.
        steps = [
            jsonpatch.version_guard(found.live.metadata.resource_version),
            {"op": "replace", "path": "/spec", "value": msgspec.to_builtins(found.rollout.good.spec)},
        ]
        try:
            live = parse(await client.patch(SYNTHESIZER, "", name, steps), Synthesizer)
        except Conflict:
            continue
        return LiveRollout(live, found.stored, edited(found.rollout, live))
    raise _contested(name)


def _recalled(found: LiveRollout) -> Rollout:
    rollout, name = found.rollout, found.live.metadata.name
    if rollout.input:
        raise UserError(f"what rolls out is a change of {rollout.input}; to undo it, restore its value")
    if rollout.candidate and rollout.good and rollout.good.unproven:
        first = rollout.former.generation + 1 if rollout.former else rollout.first
        rollout = replace(rollout, first=first, good=rollout.former, former=None)
    if rollout.undoing:
        return rollout
    if rollout.candidate is None and rollout.former:
        rollout = Rollout(
            uid=rollout.uid,
            first=rollout.former.generation + 1,
            good=rollout.former,
            candidate=rollout.good,
            wave=len(settings_of(found.live.metadata.annotations).waves),
            born_by=2**40,
            cutoff=EVERYBODY,
            paused=rollout.paused,
        )
    if rollout.candidate is None or rollout.good is None:
        raise UserError(f"no earlier good version of {name} is on record; apply the spec that you want")
    return replace(_at_rest(rollout, paused=rollout.paused), halt=UNDONE, resumes_at=0)


def _at_rest(rollout: Rollout, *, paused: bool) -> Rollout:
    return replace(rollout, paused=paused, started=None, healthy_since=None, confirming=False)


async def _amend(
    client: Client, namespace: str, name: str, change: Callable[[LiveRollout], Rollout]
) -> LiveRollout:
    for _ in range(ATTEMPTS):
        found = await look_up(client, namespace, name)
        rollout = change(found)
        stored = found.stored or StoredRollout(name, "", None)
        if not found.stored and (void := await client.find(CONFIG_MAP, namespace, record_name(name))):
            if is_record(void):
                continue
            stored = stored._replace(resource_version=void["metadata"]["resourceVersion"])
        try:
            if found.stored or rollout != found.rollout:
                amended = with_history(stored._replace(rollout=rollout), datetime.now(UTC))
                await write_record(client, namespace, amended)
        except Conflict:
            continue
        return found._replace(rollout=rollout)
    raise _contested(name)


def _contested(name: str) -> UserError:
    return UserError(f"the rollout of {name} changed under each of {ATTEMPTS} attempts; try again")
