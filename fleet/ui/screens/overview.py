"""Who is broken, why, and what wants someone."""

from collections import defaultdict
from collections.abc import Mapping
from heapq import nlargest
from itertools import islice

from fleet.compositions.rollouts.record import State
from fleet.engine import holds
from fleet.kube.kinds import Obj
from fleet.ui.cache import FleetCache
from fleet.ui.rows import Row
from fleet.ui.screens import rollouts
from fleet.ui.screens.shards import cluster_state, figures_of
from fleet.ui.table import Table

CAUSES = 8
ROWS = 6
_IN_ROLLOUTS = ("wave", "halted", "rollout-paused", "brake")
"""Holds that the page shows in another place."""


def show(cache: FleetCache, given: Mapping[str, str]) -> Obj:
    table, by = cache.table, "cluster" if given.get("by") == "cluster" else "tenant"
    groups = table.clusters if by == "cluster" else table.tenants
    moving = [each for each in rollouts.live_rollouts(cache) if each.rollout.state is not State.COMPLETE]
    clusters = map(cluster_state, cache.clusters.informer)
    names = sorted(groups)
    return {
        "healths": table.healths,
        "by": by,
        "hasClusters": any(table.clusters),
        "names": names,
        "counts": [groups[name] for name in names],
        "causes": _causes(table),
        "moreCauses": max(len(table.causes) - CAUSES, 0),
        "rollouts": [rollouts.summary(cache, each) for each in sorted(moving, key=rollouts.urgency)[:ROWS]],
        "rolloutAccess": rollouts.access_to_rollouts(cache),
        "moreRollouts": max(len(moving) - ROWS, 0),
        "away": [each for each in clusters if each["error"]][:ROWS],
        "holds": _holds(cache),
    }


def _causes(table: Table) -> list[Obj]:
    commonest = nlargest(CAUSES, table.causes, key=lambda cause: (table.causes[cause], cause))
    alike: defaultdict[str, list[Row]] = defaultdict(list)
    for row in islice(table.rows, table.causes.total()):  # Those with a cause are sorted first.
        alike[row.cause].append(row)
    return [
        {
            "cause": cause,
            "count": len(rows := alike[cause]),
            "health": rows[0].health,
            "tenants": len({row.namespace for row in rows}),
            "since": min((row.since for row in rows if row.since), default=None),
        }
        for cause in commonest
    ]


def _holds(cache: FleetCache) -> list[Obj]:
    counts = figures_of(cache).tallies.get(holds.REASONS, {})
    found = [(count, *label.split("/", 1)) for label, count in counts.items() if count]
    return [
        {"cause": cause, "reason": reason, "count": count}
        for count, cause, reason in sorted(found, reverse=True)
        if cause not in _IN_ROLLOUTS
    ][:ROWS]
