"""The rollout of each synthesizer, and of one with its waves."""

from collections.abc import Iterator, Mapping
from heapq import nsmallest

from fleet.compositions.api import Synthesizer
from fleet.compositions.rollouts.commands import LiveRollout
from fleet.compositions.rollouts.history import describe_change
from fleet.compositions.rollouts.messages import describe_rollout
from fleet.compositions.rollouts.record import Rollout, State, record_name
from fleet.compositions.rollouts.settings import Amount, WaveSettings, is_gated, settings_of
from fleet.compositions.rollouts.wave_transitions import edited
from fleet.kube.kinds import Obj
from fleet.ui.cache import Access, FleetCache
from fleet.ui.progress import WAITING
from fleet.ui.rows import HEALTHS

SHOWN = 200
FAILING = 20


def live_rollout(cache: FleetCache, live: Synthesizer) -> LiveRollout:
    meta = live.metadata
    stored = cache.records.informer.get(cache.fleet_namespace, record_name(meta.name))
    if stored and (rollout := stored.of(live)):
        # The two watches are independent, so the record can be ahead of the Synthesizer.
        is_ahead = any(version.generation > meta.generation for version in rollout.versions)
        return LiveRollout(live, stored, rollout if is_ahead else edited(rollout, live))
    return LiveRollout(live, None, Rollout(meta.uid, meta.generation))


def live_rollouts(cache: FleetCache) -> Iterator[LiveRollout]:
    return (live_rollout(cache, live) for live in cache.synthesizers.informer if is_gated(live))


def urgency(found: LiveRollout) -> tuple[bool, bool, str]:
    state = found.rollout.state
    return state is not State.HALTED, state is State.COMPLETE, found.live.metadata.name


def show_all(cache: FleetCache, _: Mapping[str, str]) -> Obj:
    found = sorted(live_rollouts(cache), key=urgency)
    return {
        "access": access_to_rollouts(cache),
        "rollouts": [summary(cache, each) for each in found[:SHOWN]],
        "more": len(found[SHOWN:]),
    }


def summary(cache: FleetCache, found: LiveRollout) -> Obj:
    meta, rollout = found.live.metadata, found.rollout
    settings = settings_of(meta.annotations)
    if rollout.candidate:
        counts = cache.progress(meta.name, rollout).counts
        healths, waiting = [counts[health] for health in HEALTHS], counts[WAITING]
    else:
        healths, waiting = cache.table.synthesizers.get(meta.name, [0] * len(HEALTHS)), 0
    return {
        "name": meta.name,
        "generation": meta.generation,
        "state": rollout.state,
        "message": describe_rollout(rollout, settings),
        "problem": settings.problem,
        "healths": healths,
        "waiting": waiting,
    }


def show(cache: FleetCache, given: Mapping[str, str]) -> Obj:
    live, access = cache.synthesizers.informer.get("", given["name"]), access_to_rollouts(cache)
    if access is not Access.OK or live is None:
        return {"access": Access.ABSENT if access is Access.OK else access}
    if not is_gated(live):
        return {"access": access, "name": live.metadata.name, "off": True}
    found = live_rollout(cache, live)
    rollout, shown = found.rollout, summary(cache, found)
    failing = cache.progress(live.metadata.name, rollout).failing if rollout.candidate else {}
    total = sum(shown["healths"]) + shown["waiting"]
    return shown | {
        "access": access,
        "waves": list(waves_of(rollout, settings_of(live.metadata.annotations), total, shown["waiting"])),
        "failing": [failing[order].shown() for order in nsmallest(FAILING, failing)],
        "moreFailing": max(len(failing) - FAILING, 0),
        "history": [
            {
                "generation": change.generation,
                "state": change.state,
                "image": change.image,
                "what": describe_change(change),
                "started": change.started,
            }
            for change in reversed(found.history)
        ],
        "isRolling": rollout.candidate is not None,
        "canPause": not rollout.paused,
        "canResume": bool(rollout.paused or rollout.halt),
        "input": input_change(rollout),
        "undoTo": undo_target(rollout),
    }


def input_change(rollout: Rollout) -> str:
    """Tells one change of an input from any other. Empty if none rolls out."""
    if (change := rollout.input) is None:
        return ""
    return f"{change} {newest.resource_version if (newest := change.tried[-1]) else 'absent'}"


def undo_target(rollout: Rollout) -> int | None:
    earlier = rollout.last_good if rollout.candidate else rollout.former
    return earlier.generation if earlier and not (rollout.input or rollout.undoing) else None


def waves_of(rollout: Rollout, settings: WaveSettings, total: int, waiting: int) -> Iterator[Obj]:
    """Each with how many it adds to those before it. Only the shards know who is in a ring."""
    if rollout.candidate is None or rollout.undoing or settings.problem:
        return
    start = 0
    for number, wave in enumerate(settings.waves, 1):
        shown: Obj = {
            "when": "past" if number < rollout.wave else "now" if number == rollout.wave else "next"
        }
        if isinstance(wave, Amount):
            size = max(wave.at_least(total) - start, 0)
            shown |= {"size": size, "reached": min(max(total - waiting - start, 0), size)}
            start += size
        yield shown | {
            "goal": wave if isinstance(wave, str) else f"{float(wave.value):g}{'%' * wave.percent}"
        }


def access_to_rollouts(cache: FleetCache) -> Access:
    return next((w.access for w in (cache.synthesizers, cache.records) if w.access != Access.OK), Access.OK)
