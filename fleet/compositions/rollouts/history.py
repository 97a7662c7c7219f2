"""The changes that a Synthesizer has had, and what became of each. They are kept with its rollout."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from fleet.compositions.api import SynthesizerSpec
from fleet.compositions.rollouts.record import UNDONE, Change, Rollout, State, StoredRollout, Version

MOST_CHANGES: Final = 20
MOST_FIELDS: Final = 8
SUPERSEDED: Final = "Superseded"
TAKEN_BACK: Final = "Undone"

_LONGEST_TEXT: Final = 300
_ENDED: Final = (State.COMPLETE, SUPERSEDED, TAKEN_BACK)


def with_history(stored: StoredRollout, now: datetime) -> StoredRollout:
    """For a record that is about to be written, so the history costs no request of its own."""
    if stored.rollout is None:
        return stored
    return stored._replace(history=updated(stored.history, stored.rollout, now.replace(microsecond=0)))


def updated(history: tuple[Change, ...], rollout: Rollout, now: datetime | None) -> tuple[Change, ...]:
    """The oldest first. Without `now`, what is new in `rollout` gets no time."""
    changes = [*history, *_unlisted(history, rollout, now)]
    present = None
    if rollout.candidate:
        what = rollout.candidate.generation, str(rollout.input or "")
        present = next((c for c in reversed(changes) if (c.generation, c.input) == what), None)
    return tuple(
        _under_way(change, rollout, now) if change is present else _ended(change, rollout, now)
        for change in changes[-MOST_CHANGES:]
    )


def _unlisted(history: tuple[Change, ...], rollout: Rollout, now: datetime | None) -> Iterator[Change]:
    newest = max((change.generation for change in history), default=0)
    good = {version.generation for version in (rollout.good, rollout.former) if version}
    for generation in sorted({v.generation for v in rollout.versions if v.generation > newest}):
        version = rollout.version(generation)
        assert version is not None
        change = Change(generation, version.spec.image[:_LONGEST_TEXT], fields=_fields(version, rollout))
        if version is not rollout.candidate or rollout.input:
            yield replace(change, state=State.COMPLETE.value if generation in good else SUPERSEDED)
        elif rollout.undoing and rollout.good:
            yield replace(change, started=now, restores=rollout.good.generation)
        else:
            yield replace(change, started=now)
    if rollout.input and rollout.candidate:
        last, spec = history[-1] if history else None, rollout.candidate.spec
        if not (last and last.input == str(rollout.input) and last.state not in _ENDED):
            image = spec.image[:_LONGEST_TEXT]
            yield Change(rollout.candidate.generation, image, input=str(rollout.input), started=now)


def _under_way(change: Change, rollout: Rollout, now: datetime | None) -> Change:
    halt = change.halt if rollout.halt == UNDONE else rollout.halt[:_LONGEST_TEXT]
    halted = change.halted if halt == change.halt else now if halt else None
    return replace(change, state=rollout.state.value, halt=halt, halted=halted, ended=None)


def _ended(change: Change, rollout: Rollout, now: datetime | None) -> Change:
    if change.state in _ENDED:
        return change
    if change.input:
        is_complete = rollout.candidate is None
    else:
        is_complete = rollout.good is not None and rollout.good.generation == change.generation
    state = State.COMPLETE.value if is_complete else TAKEN_BACK if rollout.undoing else SUPERSEDED
    return replace(change, state=state, ended=now)


def _fields(version: Version, rollout: Rollout) -> tuple[str, ...]:
    """Names only: the values are in the user's repository, and may be large."""
    bases = (v for v in (rollout.good, rollout.former) if v and v.generation < version.generation)
    if (base := next(bases, None)) is None:
        return ()
    paths = [path[:100] for path in _differing(_as_written(base.spec), _as_written(version.spec), "")]
    more = len(paths) - MOST_FIELDS
    return (*paths[:MOST_FIELDS], *([f"{more} more"] if more > 0 else []))


def _as_written(spec: SynthesizerSpec) -> dict[str, Any]:
    """A Package or a set has its own spec pinned in the command, and that is what somebody edited."""
    with suppress(msgspec.DecodeError, LookupError, TypeError):
        pinned = msgspec.json.decode(spec.command[0])
        return {**pinned["spec"], "revision": str(pinned.get("revision"))}
    fields: dict[str, Any] = msgspec.to_builtins(spec)
    return fields


def _differing(old: Any, new: Any, path: str) -> Iterator[str]:
    if old == new:
        return
    if not all(isinstance(each or {}, dict) for each in (old, new)) or not (old or new):
        yield path.removeprefix(".")
        return
    old, new = old or {}, new or {}
    for key in sorted(old.keys() | new.keys()):
        yield from _differing(old.get(key), new.get(key), f"{path}.{key}")


def describe_change(change: Change) -> str:
    """What changed, and why it halted. Empty if neither is known."""
    what = f"restores generation {change.restores}" if change.restores else ", ".join(change.fields)
    return "; ".join(filter(None, (change.input or what, change.halt and f"halted: {change.halt}")))
