"""A user's controller loses no data by a slip, and none that it did not make."""

from typing import Any

from fleet import Controller, Model, Resource
from support.removals import volume_claim
from support.tenant import config_map

MAP, CLAIM, STORE = "v1/ConfigMap", "v1/PersistentVolumeClaim", "data.test/v1/Store"
NAMESPACE, TEAM = "v1/Namespace", "data.test/v1/Team"


class Status(Model):
    children: int | None = None


class Store(Resource, api_version="data.test/v1"):
    spec: dict[str, Any] = {}
    status: Status = Status()


async def reconcile(store, ctx):
    for child in store.spec["children"]:
        await ctx.apply(child)
    ctx.set_status(children=len(store.spec["children"]))


def keep(cluster, children):
    store = {"apiVersion": "data.test/v1", "kind": "Store", "metadata": {"name": "s"}}
    cluster.apply(store | {"spec": {"children": children}})
    cluster.wait(STORE, "s", lambda obj: obj["status"]["children"] == len(children))


def test_data_is_released_in_place_of_being_pruned_and_only_what_was_made_goes_with_the_root(cluster):
    cluster.apply(volume_claim("found"))
    cluster.run(Controller(Store, reconcile, owns=[MAP, CLAIM]))
    marked = config_map("marked", None, {"helm.sh/resource-policy": "keep"})
    children = [volume_claim("made"), volume_claim("found"), marked, config_map("by-hand")]
    keep(cluster, [*children, volume_claim("dropped")])
    cluster.patch(MAP, "by-hand", {"metadata": {"annotations": marked["metadata"]["annotations"]}})
    cluster.wait(MAP, "by-hand", lambda obj: "ownerReferences" not in obj["metadata"])
    keep(cluster, children)
    assert "dropped stays, since it holds data" in cluster.event("s", "ResourcesKept")

    assert cluster.get(CLAIM, "made")["metadata"]["ownerReferences"]
    for kind, name in (CLAIM, "found"), (CLAIM, "dropped"), (MAP, "marked"):
        assert not {"ownerReferences", "deletionTimestamp"} & cluster.get(kind, name)["metadata"].keys()


class Team(Store, api_version="data.test/v1", namespaced=False):
    pass


def test_a_namespace_goes_with_its_root_unless_it_holds_a_strangers_claim_or_is_orphaned(cluster):
    names = [f"{cluster.namespace}-{how}" for how in ("empty", "occupied", "orphaned")]
    cluster.run(Controller(Team, reconcile, owns=[NAMESPACE]))
    for name in names:
        child = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        cluster.apply(child | {"apiVersion": "data.test/v1", "kind": "Team", "spec": {"children": [child]}})
        cluster.wait(TEAM, name, lambda obj: obj["status"]["children"])
    cluster.apply(volume_claim("stranger", namespace=names[1]))
    # What the garbage collector does for --cascade=orphan, which it may finish before Fleet looks.
    cluster.stop()
    cluster.patch(NAMESPACE, names[2], {"metadata": {"ownerReferences": None}})
    for name in names:
        cluster.delete(TEAM, name)
    cluster.run(Controller(Team, reconcile, owns=[NAMESPACE]))
    for name in names:
        cluster.wait_gone(TEAM, name)
    going = cluster.get(NAMESPACE, names[0])
    assert going is None or "deletionTimestamp" in going["metadata"]
    for name in names[1:]:
        assert not {"ownerReferences", "deletionTimestamp"} & cluster.get(NAMESPACE, name)["metadata"].keys()
