"""The compositions section of `fleet status`."""

from collections.abc import Iterator, Mapping
from typing import Any

from actors.leases import Figures, Tallies
from fleet.cli.columns import bar, columns
from fleet.compositions import tallies
from fleet.kube.duration import format_roughly

ROWS = 8
OWN = (
    *(
        tallies.BY_STATUS,
        tallies.STUCK,
        tallies.ROLLOUTS,
        tallies.ERRORS,
        tallies.UNHEALTHY,
        tallies.UNHEALTHY_NAMES,
    ),
    tallies.SETS,
    *(tallies.WAVE_STATE, tallies.WAVE, tallies.WAVE_MEMBERS, tallies.WAVE_STORIES, tallies.WAVE_COUNTS),
)


def summarize_compositions(figures: Figures, rates: Mapping[str, float]) -> dict[str, Any]:
    """`rates` has the compositions a second that each synthesizer's rollout was seen to update."""
    counts = figures.tallies
    errors = counts.get(tallies.ERRORS, {})
    return {
        "compositions": dict(_largest(counts.get(tallies.BY_STATUS, {}))),
        "stuck": sum(counts.get(tallies.STUCK, {}).values()),
        "unhealthy": sum(counts.get(tallies.UNHEALTHY, {}).values()),
        "least_healthy": [
            dict(zip(("namespace", "name", "health", "reason"), label.split("/", 3), strict=True))
            for label, _ in _largest(counts.get(tallies.UNHEALTHY_NAMES, {}))[:ROWS]
        ],
        "rollouts": _rollouts(figures, rates),
        "waves": _waves(counts),
        "errors": [{"error": error, "count": count} for error, count in _largest(errors)],
    }


def wave_counts(counts: Tallies, synthesizer: str) -> dict[str, int]:
    """The compositions of the started waves by how they are doing, and those outside."""
    labels = ((label.partition("/"), n) for label, n in _largest(counts.get(tallies.WAVE_MEMBERS, {})))
    return {state: n for (name, _, state), n in labels if name == synthesizer}


def _waves(counts: Tallies) -> list[dict[str, Any]]:
    states, stories = (
        dict(label.partition("/")[::2] for label in counts.get(name, {}))
        for name in (tallies.WAVE_STATE, tallies.WAVE_STORIES)
    )
    return [
        {
            "synthesizer": name,
            "state": state,
            "message": stories.get(name, ""),
            "compositions": wave_counts(counts, name),
        }
        for name, state in sorted(states.items(), key=lambda item: (item[1] != "Halted", item[0]))
        if state != "Complete"
    ]


def _largest(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(((label, n) for label, n in counts.items() if n), key=lambda item: (-item[1], item[0]))


def _rollouts(figures: Figures, rates: Mapping[str, float]) -> list[dict[str, Any]]:
    counts, pace = figures.tallies.get(tallies.ROLLOUTS, {}), figures.paces.get(tallies.ROLLOUT)
    in_waves = {label.partition("/")[0] for label in figures.tallies.get(tallies.WAVE, {})}
    rollouts = []
    for label, outdated in _largest(counts):
        name, _, state = label.partition("/")
        if state != tallies.OUTDATED:
            continue
        left = outdated / rates[name] if rates.get(name, 0) > 0 else None
        queued = figures.tallies.get(tallies.WAVE_MEMBERS, {}).get(f"{name}/{tallies.QUEUED}", 0)
        if pace and pace.interval and pace.waiting and (queued or name not in in_waves):
            # All rollouts share the slots in a mixed order, so each ends about when the last one does.
            left = (pace.waiting + (outdated - queued if queued else 0)) * pace.interval
        updated = counts.get(f"{name}/{tallies.UPDATED}", 0)
        seconds = None if left is None else round(left)
        rollouts.append(
            {"synthesizer": name, "updated": updated, "total": updated + outdated, "seconds_left": seconds}
        )
    return rollouts


def describe_compositions(status: dict[str, Any]) -> Iterator[str]:
    if counts := status["compositions"]:
        stuck = f" ({status['stuck']} stuck)" if status["stuck"] else ""
        yield "Compositions: " + ", ".join(f"{count} {phase}" for phase, count in counts.items()) + stuck
    if named := status["least_healthy"]:
        yield ""
        yield "Not healthy:"
        yield from ("  {namespace}/{name} is {health}: {reason}".format(**each) for each in named)
        if (rest := status["unhealthy"] - len(named)) > 0:
            yield f"  and {rest} more; `kubectl get compositions --all-namespaces` lists all"
    if rollouts := status["rollouts"]:
        yield ""
        yield from filter(
            None, columns(("ROLLOUT", "PROGRESS", "UPDATED", "LEFT"), [_row(**r) for r in rollouts[:ROWS]])
        )
        if rest := len(rollouts[ROWS:]):
            yield f"and {rest} more"
    if waves := status["waves"]:
        yield ""
        yield "Waves:"
        yield from ("  {synthesizer} is {state}: {message}".format(**each) for each in waves[:ROWS])
        if rest := len(waves[ROWS:]):
            yield f"  and {rest} more"
    if errors := status["errors"][:ROWS]:
        yield ""
        yield "Commonest errors:"
        width = len(str(errors[0]["count"]))
        yield from (f"  {error['count']:>{width}}  {error['error']}" for error in errors)


def _row(synthesizer: str, updated: int, total: int, seconds_left: int | None) -> list[object]:
    left = "unknown" if seconds_left is None else format_roughly(seconds_left)
    return [synthesizer, bar(updated / total), f"{updated} of {total}", left]
