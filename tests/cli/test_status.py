from dataclasses import replace

from actors.identity import Process
from actors.ledger import DriverNote, Figures, Ledger, LimitFigures, PaceFigures, ShardEntry, ShardNote
from fleet.cli.status import describe, summarize
from fleet.engine.partitions import CLUSTER


def shard(name, pid, *, live):
    note = ShardNote(
        driver="d",
        epoch=1,
        slot=0,
        process=Process("node", pid, "m"),
        partitions=frozenset({1, 2, CLUSTER}),
        ready=True,
        objects=7,
        busy=0.25,
    )
    return ShardEntry(name, live, note)


FIGURES = Figures(
    unserved=0,
    limits={"syntheses": LimitFigures(size=10, used=2, waiting=3)},
    paces={"rollout": PaceFigures(interval=90, waiting=4)},
    tallies={"fleet_compositions{status}": {"Reconciling": 2, "Ready": 5}, "idle": {}},
)
DRIVER = DriverNote(
    holder="d", process=Process("node", 10, "m"), coordinator=Process("node", 11, "m"), figures=FIGURES
)
LEDGER = Ledger(
    live=True, driver=DRIVER, shards=(shard("shard-0", 12, live=True), shard("shard-1", 13, live=False))
)


def test_a_running_fleet_is_shown_without_its_dead_shards():
    assert list(describe(summarize(LEDGER), "fleet-system")) == [
        "Fleet is ready.",
        "Driver: pid 10 on node",
        "Coordinator: pid 11 on node",
        "",
        "SHARD    READY  PARTITIONS  OBJECTS  BUSY  PID  HOST",
        "shard-0    yes           2        7   25%   12  node",
        "",
        "Limit syntheses: 2 of 10 in use, 3 waiting",
        "Pace rollout: one every 1m30s, 4 waiting",
        "Compositions: 5 Ready, 2 Reconciling",
    ]


def test_what_a_dead_driver_left_is_not_shown_as_the_present():
    status = summarize(replace(LEDGER, live=False))
    assert (status["running"], status["ready"], status["tallies"]) == (False, False, {})
    assert status["coordinator"]["pid"] is None
    (line,) = describe(status, "elsewhere")
    assert "No fleet is running in the namespace elsewhere" in line
