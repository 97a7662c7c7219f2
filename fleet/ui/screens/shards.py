"""The shards with their load, and the clusters that they reach."""

from collections.abc import Mapping

from actors.leases import Figures
from fleet.compositions.clusters.api import ClusterObject, home_of
from fleet.engine.partitions import CLUSTER, COUNT
from fleet.kube.kinds import Obj
from fleet.ui.cache import FleetCache
from fleet.ui.rows import HEALTHS

CLUSTERS = 200


def figures_of(cache: FleetCache) -> Figures:
    """What a stopped driver has left in its Lease is history."""
    fleet = cache.leases
    return fleet.driver.figures if fleet and fleet.live and fleet.driver else Figures()


def cluster_state(cluster: ClusterObject) -> Obj:
    condition = next(iter(cluster.status.conditions), None)
    return {
        "name": cluster.metadata.name,
        "status": condition.reason if condition else "Pending",
        "error": (condition.message or condition.reason) if condition and condition.status != "True" else "",
        "version": cluster.status.version,
    }


def show(cache: FleetCache, _: Mapping[str, str]) -> Obj:
    figures = figures_of(cache)
    shards = [shard for shard in cache.leases.shards if shard.live] if cache.leases else []
    owners = {partition: shard.name for shard in shards for partition in shard.note.partitions}
    clusters = [
        cluster_state(cluster)
        | {
            "shard": "all" if cluster.spec.spread else owners.get(home_of(cluster.metadata.name), ""),
            "healths": cache.table.clusters.get(cluster.metadata.name, [0] * len(HEALTHS)),
        }
        for cluster in cache.clusters.informer
    ]
    clusters.sort(key=lambda each: (not each["error"], each["name"]))
    return {
        "access": cache.lease_access,
        "shards": [
            {
                "name": shard.name,
                "ready": shard.note.ready,
                "load": figures.loads.get(shard.note.slot, 0.0),
                "busy": round(shard.note.busy, 2),
                "objects": shard.note.objects,
                "partitions": shard.partitions,
                "host": shard.note.process.host,
                "pid": shard.note.process.pid,
            }
            for shard in shards
        ],
        "partitions": COUNT,
        "unowned": COUNT - len(owners.keys() - {CLUSTER}),
        "limits": figures.limits,
        "moves": [move._asdict() for move in cache.moves.latest],
        "clusterAccess": cache.clusters.access,
        "clusters": clusters[:CLUSTERS],
        "moreClusters": len(clusters[CLUSTERS:]),
    }
