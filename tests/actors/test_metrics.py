from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from actors.driver.board import Board
from actors.driver.exposition import Exposition
from actors.ledger import Figures
from actors.messages import Snapshot, Summary


def snapshot(amount):
    registry = CollectorRegistry()
    Counter("done", "", registry=registry).inc(amount)
    Gauge("level", "", registry=registry).set(amount)
    Histogram("took", "", buckets=[5], registry=registry).observe(amount)
    return Snapshot(list(registry.collect()))


def lines(board):
    return set(generate_latest(Exposition(board, leading=True)).decode().splitlines())


def test_a_dead_shards_counters_stay_and_its_gauges_go():
    board = Board()
    board.scraped("shard-0", snapshot(3))
    board.scraped("shard-1", snapshot(10))
    assert {"done_total 13.0", "level 13.0", 'took_bucket{le="5"} 1.0'} <= lines(board)
    board.ended("shard-1", crashed=True)
    assert {"done_total 13.0", "level 3.0", "took_sum 13.0"} <= lines(board)
    assert not any("_created" in line for line in lines(board))


def test_an_overtaken_snapshot_lowers_no_counter():
    board = Board()
    board.scraped("shard-0", snapshot(4))
    board.scraped("shard-0", snapshot(3))
    assert {"done_total 4.0", "level 3.0"} <= lines(board)


def test_tallies_are_gauges_whatever_their_names_and_labels():
    board = Board()
    tallies = {"odd-name": {'a"\nb': 1}, "stuck{synthesizer,owner}": {"web/team/a": 2, "db": 3}}
    board.summarised(Summary(1, Figures(tallies=tallies), (), frozenset(), 0))
    assert lines(board) >= {
        r'fleet_odd_name{label="a\"\nb"} 1.0',
        'stuck{owner="team/a",synthesizer="web"} 2.0',
        'stuck{owner="",synthesizer="db"} 3.0',
    }


def test_a_series_goes_once_no_shard_has_it_and_does_not_fall_before():
    board = Board()
    board.scraped("shard-0", snapshot(3))
    board.scraped("shard-1", snapshot(10))
    board.scraped("shard-0", Snapshot([]))
    assert "done_total 13.0" in lines(board)
    board.scraped("shard-1", Snapshot([]))
    assert not any(line.startswith("done_total") for line in lines(board))
