"""Fleet beside kro, Flux and Eno: the same work on the same kind of server, one program at a time."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import uvloop

from bench.floor import applies_floor
from bench.peers import eno, flux, kro, ours
from bench.peers.contender import Contender, Cost, cost_of
from bench.peers.folder import Lacking
from bench.suite import Choice, Size, Suite, SuiteRun
from fleet.errors import UserError


class Race(NamedTuple):
    peer: Callable[[Path | None, int], Contender]
    """Is given the peers' folder and the number of workers. Raises Lacking."""
    ours: Contender
    least_rate: float
    most_memory: float | None = None


RACES = {
    "kro": Race(kro.contender, ours.inline(), least_rate=2),
    "kustomize": Race(flux.kustomize_controller, ours.manifests(), least_rate=3),
    "helm": Race(flux.helm_controller, ours.chart(), least_rate=3),
    "eno": Race(eno.contender, ours.script("--runtime", "process"), least_rate=8, most_memory=1),
}

_FIGURES = (
    ("rate", "rate", "instances/s"),
    ("cpu", "CPU", "ms per instance"),
    ("server_cpu", "API server's CPU", "ms per instance"),
    ("writes", "writes", "per instance"),
    ("rss", "RSS", "MB"),
    ("pss", "PSS", "MB"),
)


def measure(run: SuiteRun, *, instances: int, workers: int, race: str, peers: Path | None) -> None:
    pairs = _pairs(run, race, peers, workers)
    contenders = [each for match, peer in pairs for each in (match.ours, peer)]
    run.notes += [f"{each.name}: {each.settings}" for each in contenders]
    floors: list[float] = []
    costs: dict[str, list[Cost]] = {each.id: [] for each in contenders}
    for _ in run.rounds(f"{instances} instances"):
        floors.append(applies_floor(run, instances, instances))
        for each in contenders:
            costs[each.id].append(cost := uvloop.run(cost_of(run, each, instances)))
            run.progress(f"{each.name} took {instances / cost.rate:.1f} s")
    for match, peer in pairs:
        _record_ratios(run, match, peer, costs)
    _record_costs(run, contenders, costs, floors)


def _pairs(run: SuiteRun, race: str, folder: Path | None, workers: int) -> list[tuple[Race, Contender]]:
    pairs = []
    for name in RACES if race == "all" else [race]:
        try:
            pairs.append((RACES[name], RACES[name].peer(folder, workers)))
        except Lacking as lack:
            if race != "all":
                raise UserError(f"cannot race {name}: {lack}") from None
            run.notes.append(f"No race with {name}: {lack}")
            run.progress(run.notes[-1])
    return pairs


def _record_ratios(run: SuiteRun, race: Race, peer: Contender, costs: Mapping[str, Sequence[Cost]]) -> None:
    def record(field: str, name: str, **target: float | None) -> None:
        rounds = zip(costs[race.ours.id], costs[peer.id], strict=True)
        pairs = [(getattr(own, field), getattr(theirs, field)) for own, theirs in rounds]
        run.record_ratio(f"{peer.id}.{field}_ratio", f"{name} against {peer.name}", pairs, "times", **target)

    record("rate", "rate", at_least=race.least_rate)
    record("cpu", "CPU")
    record("rss", "RSS", at_most=race.most_memory)
    record("pss", "PSS", at_most=race.most_memory)
    run.plotted.add(f"{peer.id}.rate_ratio")
    if race.most_memory:
        run.plotted.add(f"{peer.id}.rss_ratio")


def _record_costs(
    run: SuiteRun,
    contenders: Sequence[Contender],
    costs: Mapping[str, Sequence[Cost]],
    floors: Sequence[float],
) -> None:
    run.record("applies.rate", "rate, bare applies", floors, "instances/s")
    for field, name, unit in _FIGURES:
        for each in contenders:
            samples = [getattr(cost, field) for cost in costs[each.id]]
            run.record(f"{each.id}.{field}", f"{name}, {each.name}", samples, unit)
    for each in contenders:
        shares = [100 * cost.rate / floor for cost, floor in zip(costs[each.id], floors, strict=True)]
        run.record(f"{each.id}.applies_share", f"rate against bare applies, {each.name}", shares, "%")


SUITE = Suite(
    "Instances of three ConfigMaps to Ready, on Fleet and on kro, Flux and Eno.",
    measure,
    sizes={
        "instances": Size("How many instances to create, each in its own namespace.", 1000, quick=5),
        "workers": Size("How many reconciles each peer may run at once.", 48, quick=48, most=1000),
    },
    choices={"race": Choice("The one peer to race.", ("all", *RACES), narrows=True)},
    folders={"peers": "The folder with the peers' programs and CRDs."},
)
