"""Which cluster-scoped objects a tenant may bind."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.compositions.api import Composition, Synthesizer, parse
from fleet.compositions.inputs import tracker
from fleet.compositions.inputs.tracker import NotAllowed
from fleet.compositions.preflight.dry_run_client import connect_dry_run
from fleet.compositions.preflight.findings import Prediction
from fleet.compositions.preflight.run import preflight
from fleet.compositions.render.sources import Sources
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE, Kind
from support.diff import DiffHarness, verdicts
from support.tenant import binding, compositions, computing, ref

VOLUME = Kind("", "v1", "PersistentVolume", "persistentvolumes", namespaced=False)
MARK = "fleet.reconciler/shared-input"
COPY = computing('[config_map("out", {"path": v["spec"]["hostPath"]["path"]}) for v in inputs.values()]')


async def put_volume(tenant, path, mark=None):
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": path}}
    metadata = {"name": tenant.namespace, "labels": {MARK: mark} if mark else {}}
    await tenant.put({"apiVersion": "v1", "kind": VOLUME.kind, "metadata": metadata, "spec": spec}, VOLUME)


async def bind(tenant, **flags):
    target = await tenant.synthesizer("app", command=COPY, refs=[ref("v", VOLUME.kind, **flags)])
    composition = await tenant.composition("app", bindings=[binding("v", tenant.namespace)])
    return parse(composition, Composition), parse(target, Synthesizer)


async def refusal(tenant):
    status = (await tenant.reaches("app", "MissingInputs"))["status"]
    return status["simplified"], status.get("inputRevisions", [])


@pytest.mark.parametrize("optional", [False, True])
async def test_a_volume_is_read_only_while_it_is_marked_and_else_looks_absent(tenant, optional):
    async with tenant.shard():
        await bind(tenant, optional=optional)
        absent = await refusal(tenant)
        await put_volume(tenant, "/private", "true")
        await tenant.shows("out", {"path": "/private"})
        await tenant.reaches("app")

        await put_volume(tenant, "/private", "false")
        assert await refusal(tenant) == absent
        await tenant.delete("out", CONFIG_MAP)
        await tenant.shows("out", {"path": "/private"})

        await put_volume(tenant, "/private", "true")
        await tenant.reaches("app")


async def test_previews_render_and_preflight_refuse_it_too(tenant):
    await put_volume(tenant, "/private")
    composition, target = await bind(tenant)
    diffs = DiffHarness(tenant)
    async with diffs.shard():
        await refusal(tenant)
        report = await diffs.diff("app", command=COPY, refs=[ref("v", VOLUME.kind)], image="new")
    assert verdicts(report) == {"app": "skipped"} and MARK in str(report) and "/private" not in str(report)

    options = compositions(composition_namespace=tenant.namespace).options
    with pytest.raises(NotAllowed, match=MARK):
        await Sources([], tenant.client, options).input(target.spec.refs[0], composition, options)

    async with connect_dry_run(tenant.plane.cluster) as client:
        found = await preflight(client, tenant.plane.cluster, options)
    assert [f.action for f in found.findings if MARK in f.reason] == [Prediction.REFUSE]

    async with tenant.shard(shared_namespaces=("*",)):
        await tenant.shows("out", {"path": "/private"})


NAMES = st.sampled_from(["own", "other", "named"])


@given(st.sampled_from([VOLUME, NAMESPACE, CONFIG_MAP]), NAMES, st.sets(NAMES | st.just("*")))
def test_only_its_own_namespace_and_the_refs_object_need_no_mark(kind, name, shared):
    spec = {"refs": [ref("v", kind.kind, name="named")]}
    (wanted,) = parse({"metadata": {"name": "s"}, "spec": spec}, Synthesizer).spec.refs
    composition = parse({"metadata": {"name": "c", "namespace": "own"}}, Composition)
    options = compositions(shared_namespaces=tuple(shared)).options
    free = kind.namespaced or "*" in shared or name == "named" or (kind, name) == (NAMESPACE, "own")
    assert tracker.must_be_shared(wanted, kind, name, composition, options) != free
