"""A hub and two targets, each a real API server."""

import asyncio
import base64
import json
import os
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from bench.relay import relaying
from fleet.compositions.api import COMPOSITION, SYMPHONY
from fleet.compositions.clusters.api import TARGET_CLUSTER, home_of
from fleet.compositions.rollouts.controller import POLL_SECONDS
from fleet.compositions.rollouts.record import State
from fleet.compositions.sets.api import COMPOSITION_SET
from fleet.compositions.target_name import CLUSTER
from fleet.engine import partitions
from fleet.kube.errors import Conflict, NotFound
from fleet.kube.kinds import CONFIG_MAP, EVENT, NAMESPACE, SECRET
from fleet.kube.slow_requests import SLOW_SECONDS
from support.clusters import IMPATIENT, secret
from support.commands import said
from support.fleet import fleet, refusal
from support.guards import ACCOUNT, allow
from support.packages import chart_files, write_files
from support.relay import Relay
from support.shard import EVERYTHING, shard, tuned
from support.tenant import Tenant, compositions, config_map, idle, printing
from support.waiting import eventually
from support.waves import Waves, program

DATA = {"key": "value"}


@pytest.fixture
async def both(clusters):
    for short, far in zip("ab", clusters.far, strict=True):
        await clusters.add(short, far.plane.kubeconfig, labels={"ring": short})
    return clusters


async def command(tenant, *arguments, run=fleet):
    return await asyncio.to_thread(run, *arguments, env={"KUBECONFIG": tenant.plane.kubeconfig})


async def partition_of(tenant, name):
    return partitions.parse_label(
        (await tenant.get(name, COMPOSITION))["metadata"]["labels"][partitions.LABEL]
    )


async def warnings(clusters, short):
    fields = f"involvedObject.name={clusters.name(short)},type=Warning"
    return [event["reason"] for event in await clusters.client.items(EVENT, fields=fields)]


async def test_resources_reach_their_target_and_no_other(tenant, both):
    places = {"here": tenant, "a": both.far[0], "b": both.far[1]}
    async with both.shard():
        for name in places:
            items = [config_map(name), secret(name, password=b"hunter2")]
            await tenant.emit(name, items, annotations=None if name == "here" else both.on(name))
        for name, place in places.items():
            await tenant.reaches(name)
            assert [each for each in places.values() if await each.get(name)] == [place]
        assert await partition_of(tenant, "a") == home_of(both.name("a"))
        assert (await both.reaches("a"))["version"].startswith("v1.")

        there = "secret/a", "-n", tenant.namespace, "--cluster", both.name("a")
        assert f"belongs to Composition {tenant.namespace}/a, which is Ready" in await said(
            tenant.plane.kubeconfig, "explain", *there
        )

        stored = [each for each in await tenant.slices() if each["metadata"]["name"].startswith("a-")]
        manifests = [json.loads(entry["manifest"]) for each in stored for entry in each["spec"]["resources"]]
        assert len(manifests) == 2 and not any("kind" in each or "metadata" in each for each in manifests)
        assert "aHVudGVyMg" not in json.dumps(stored)

        await both.far[0].patch("a", {"data": {"key": "drift"}})
        await both.far[0].shows("a", DATA)
        await tenant.delete("a")
        await tenant.gone("a", COMPOSITION)
        assert not await both.far[0].get("a") and not await both.far[0].get("a", SECRET)
    for option in ("--for-eno", "--for-downgrade"):
        assert "have a TargetCluster" in await command(tenant, "release", option, "--dry-run", run=refusal)


async def test_a_tenant_reaches_no_cluster_that_does_not_admit_it(tenant, clusters):
    far = clusters.far[0]
    await clusters.add("a", far.plane.kubeconfig, tenants=None)
    await clusters.add("typo", far.plane.kubeconfig, tenants={"matchLabel": {"region": "eu"}})
    async with clusters.shard():
        for name in ("a", "typo", "absent"):
            await tenant.emit(name, [config_map(name)], annotations=clusters.on(name))
            await tenant.reaches(name, "InvalidCluster", "that admits this namespace")
        await tenant.emit("empty", [config_map("empty")], annotations={CLUSTER: ""})
        await tenant.reaches("empty", "InvalidCluster", "is not the name of a TargetCluster")
        await clusters.reaches("typo", "InvalidSpec", "matchLabel")
        assert await tenant.slices() == []

        await clusters.add("a", tenants={"matchLabels": {"region": "eu"}})
        await tenant.patch(tenant.namespace, {"metadata": {"labels": {"region": "eu"}}}, NAMESPACE)
        await tenant.reaches("a")
        await tenant.patch(tenant.namespace, {"metadata": {"labels": {"region": "us"}}}, NAMESPACE)
        await tenant.reaches("a", "InvalidCluster")
        assert await far.get("a")
        await tenant.delete("a")
        await tenant.gone("a", COMPOSITION)
        assert not await far.get("a")


async def test_a_tenant_has_the_rights_that_the_target_gives_its_identity(tenant, both):
    far = both.far[0]
    async with both.shard(impersonate=ACCOUNT):
        await tenant.emit("app", [config_map("made")], annotations=both.on("a"))
        await tenant.reaches("app", "Reconciling", f"system:serviceaccount:{tenant.namespace}:{ACCOUNT}")
        assert not await far.get("made")
        await allow(far)
        await far.shows("made", DATA)


async def test_a_frozen_target_holds_no_worker_of_its_tenant(tenant, both):
    """It is never found to be away, and its requests stay out for as long as the test lasts."""
    settings, names = tuned(workers_per_tenant=2, outage_seconds=600), [f"far-{n}" for n in range(6)]
    async with both.shard(settings=settings) as engine:
        for name in (*names, "near"):
            await tenant.emit(name, [config_map(name)], annotations=both.on("a" if name == "near" else "b"))
            await tenant.reaches(name)
        with frozen(both.far[1].plane):
            for name in names:
                await tenant.delete(name)
            await eventually(lambda: len(engine.workqueue.running) >= 6 and engine.workqueue.queue.busy == 0)
            await both.far[0].patch("near", {"data": {"key": "drift"}})
            await both.far[0].shows("near", DATA)
        for name in names:
            await tenant.gone(name, COMPOSITION)
            assert not await both.far[1].get(name)


async def test_a_slow_target_is_served_and_holds_no_worker(tenant, clusters, tmp_path):
    far, names, aside = clusters.far[0], {"one", "two", "three"}, set()
    async with (
        relaying(far.plane.kubeconfig, tmp_path, 1.5 * SLOW_SECONDS) as relay,
        clusters.shard(settings=tuned(workers_per_tenant=1)) as engine,
    ):
        await clusters.add("a", relay.kubeconfig)
        for name in names:
            await tenant.emit(name, [config_map(name)], annotations=clusters.on("a"))
        settled = [await tenant.reaches(name) for name in names]
        await idle(engine)
        engine.workqueue.on_step_aside.append(lambda key: aside.add(key.name))
        for name in names:
            await far.patch(name, {"data": {"key": "drift"}})
        for name in names:
            await far.shows(name, DATA)
        await idle(engine)
        assert aside >= names
        assert [await tenant.get(name, COMPOSITION) for name in names] == settled
        assert await warnings(clusters, "a") == []


async def test_a_changed_annotation_moves_nothing(tenant, both):
    async with both.shard():
        await tenant.emit("app", [config_map("made")], annotations=both.on("a"))
        await tenant.reaches("app")
        for annotations in (both.on("b"), None):
            await tenant.composition("app", annotations=annotations)
            await tenant.reaches("app", "InvalidCluster", f"set {CLUSTER} back to {both.name('a')}")
            await both.far[0].delete("made", CONFIG_MAP)
            await both.far[0].shows("made", DATA)
            assert not await both.far[1].get("made") and not await tenant.get("made")
        await tenant.composition("app", annotations=both.on("a"))
        await tenant.reaches("app")


async def test_each_form_of_secret_works_and_a_rotation_rewrites_nothing(tenant, clusters, tmp_path):
    far = clusters.far[0]
    config = json.loads(far.plane.kubeconfig.read_text())
    server, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    tls = {"caData": server["certificate-authority-data"]}
    identity = {"certData": user["client-certificate-data"], "keyData": user["client-key-data"]}
    issuer = tmp_path / "issuer"
    pem = {"clientCertificateData": "client-certificate-data", "clientKeyData": "client-key-data"}
    status = {field: base64.b64decode(user[key]).decode() for field, key in pem.items()}
    issuer.write_text(f"#!/bin/sh\ncat <<'END'\n{json.dumps({'status': status})}\nEND\n")
    issuer.chmod(0o700)

    def argo(**fields):
        return {"server": server["server"].encode(), "config": json.dumps(fields).encode()}

    forms = [{key: far.plane.kubeconfig.read_bytes()} for key in ("value", "value.yaml", "kubeconfig")]
    forms.append(argo(tlsClientConfig=tls | identity))
    forms.append(argo(tlsClientConfig=tls, execProviderConfig={"command": str(issuer)}))
    await clusters.add("a")
    async with clusters.shard(credential_plugins=(str(issuer),)):
        await tenant.emit("app", [config_map("made")], annotations=clusters.on("a"))
        await clusters.reaches("a", "InvalidCredentials", "does not exist")
        await tenant.reaches("app", "Unknown", "its cluster is away")
        assert not await tenant.get("made")
        versions = set()
        for form in forms:
            await clusters.store("a", **form)
            await tenant.reaches("app")
            versions.add((await far.get("made"))["metadata"]["resourceVersion"])
            await clusters.store("a", nothing=b"")
            await tenant.reaches("app", "Unknown")
        assert len(versions) == 1

        await clusters.store("a", **argo(tlsClientConfig=tls, bearerToken="revoked"))
        assert "127.0.0.1" not in str(await clusters.reaches("a", "Refused"))
        await clusters.store("a", **forms[0])
        before = await tenant.reaches("app")
        await clusters.store("a", value=far.plane.kubeconfig_for("next", ["system:masters"]).read_bytes())
        await far.patch("made", {"data": {"key": "drift"}})
        await far.shows("made", DATA)
        assert await tenant.get("app", COMPOSITION) == before


async def test_a_tls_error_names_the_secret(tenant, clusters):
    own, other = (far.plane.kubeconfig.read_text() for far in clusters.far)

    def field(text, section, key):
        return json.loads(text)[f"{section}s"][0][section][key]

    authority, key = ("cluster", "certificate-authority-data"), ("user", "client-key-data")
    mistakes = {
        "garbled": (authority, base64.b64encode(b"hunter2").decode(), "InvalidCredentials", "not a PEM"),
        "mismatched": (key, field(other, *key), "InvalidCredentials", "not a matching"),
        "untrusted": (authority, field(other, *authority), "Unreachable", "certificate is not trusted"),
    }
    for short, (place, wrong, *_) in mistakes.items():
        await clusters.store(short, value=own.replace(field(own, *place), wrong).encode())
        await clusters.add(short)
    async with clusters.shard():
        for short, (_, wrong, reason, cause) in mistakes.items():
            message = (await clusters.reaches(short, reason, cause))["conditions"][0]["message"]
            assert f"the Secret {tenant.namespace}/{short}" in message
            assert wrong not in message and "hunter2" not in message


@contextmanager
def killed(plane):
    plane.stop_apiserver()
    try:
        yield
    finally:
        plane.start_apiserver()


@contextmanager
def frozen(plane):
    os.kill(plane.apiserver_pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(plane.apiserver_pid, signal.SIGCONT)


@pytest.mark.parametrize("outage", [killed, frozen])
async def test_nothing_is_forgotten_while_a_target_is_away(tenant, both, outage):
    far, audited = both.far[1], tenant.audited()
    async with both.shard(cluster=audited) as engine:
        for name, short in {"near": "a", "kept": "b", "changed": "b", "deleted": "b"}.items():
            await tenant.emit(name, [config_map(name)], annotations=both.on(short))
            await tenant.reaches(name)
        await idle(engine)
    since = time.time()
    async with both.shard(cluster=audited) as engine:
        await eventually(lambda: sum(engine.clusters) == 2)
        await far.patch("kept", {"data": {"key": "drift"}})
        await far.shows("kept", DATA)
        with outage(far.plane):
            await tenant.synthesizer("changed", [config_map("changed", {"key": "new"})])
            await tenant.delete("deleted")
            await both.reaches("b", "Unreachable")
            await tenant.reaches("kept", "Unknown", "its cluster is away")
            await tenant.reaches("deleted", "Deleting", "its cluster is away")

            own = frozenset([home_of(both.name("b"))])
            await engine.drop(own)
            await engine.gain(own)
            await both.far[0].patch("near", {"data": {"key": "drift"}})
            await both.far[0].shows("near", DATA)
            await eventually(lambda: engine.tally("fleet_target_clusters{status}")["Unreachable"] == 1)
            await idle(engine)
            writes = [r for r in await tenant.requests(since) if r.verb in ("update", "patch")]
            assert len([r for r in writes if r.name.startswith("kept")]) == 1
        await far.shows("changed", {"key": "new"})
        await tenant.gone("deleted", COMPOSITION)
        await tenant.reaches("kept")
        assert not await far.get("deleted")
        assert await warnings(both, "b") == ["Unreachable"]


async def test_a_shard_that_is_killed_during_an_outage_forgets_nothing(tenant, clusters, tmp_path):
    far, names = clusters.far[0], ("kept", "changed", "deleted")
    async with Relay(far.plane, tmp_path) as relay:
        await clusters.add("a", Path(relay.cluster.kubeconfig))
        async with clusters.shard():
            for name in names:
                await tenant.emit(name, [config_map(name)], annotations=clusters.on("a"))
            for name in names:
                await tenant.reaches(name)
            untouched = await far.get("kept")
            relay.go_down()
            await tenant.delete("deleted")
            await clusters.reaches("a", "Unreachable")
            await eventually(lambda: warnings(clusters, "a"))
            await tenant.reaches("deleted", "Deleting", "its cluster is away")
            told = await tenant.reaches("kept", "Unknown")
            await tenant.synthesizer("changed", [config_map("changed", {"key": "new"})])
        async with clusters.shard() as engine:
            await tenant.emit("late", [config_map("late")], annotations=clusters.on("a"))
            await tenant.reaches("late", "Unknown", "its cluster is away")
            await idle(engine)
            assert await tenant.get("kept", COMPOSITION) == told
            assert await tenant.get("deleted", COMPOSITION) and await far.get("deleted")

            relay.come_back()
            await far.shows("changed", {"key": "new"})
            await far.shows("late", DATA)
            await tenant.gone("deleted", COMPOSITION)
            await tenant.reaches("kept")
            assert not await far.get("deleted") and await far.get("kept") == untouched
            assert await warnings(clusters, "a") == ["Unreachable"]


async def remove_by_force(place):
    """Its objects stay behind."""

    async def is_gone():
        if namespace := await place.get(place.namespace, NAMESPACE):
            with suppress(Conflict, NotFound):
                await place.client.replace(NAMESPACE, namespace | {"spec": {}}, subresource="finalize")
        return namespace is None

    await place.delete(place.namespace, NAMESPACE)
    await eventually(is_gone)


async def test_a_namespace_that_is_removed_by_force_on_either_side(tenant, clusters):
    """The hub's takes the labels along by which the cluster admitted it."""
    name = f"{tenant.namespace}-forced"
    own, far = (Tenant(each.plane, each.client, name) for each in (tenant, clusters.far[1]))
    for place in (own, far):
        await clusters.add_namespace(place)
    await clusters.add(
        "b", far.plane.kubeconfig, tenants={"matchLabels": {"kubernetes.io/metadata.name": name}}
    )
    async with own.shard(health_delay=0.1):
        await own.emit("app", [config_map("made")], annotations=clusters.on("b"))
        await own.reaches("app")
        await remove_by_force(far)
        await far.delete("made", CONFIG_MAP)
        await own.reaches("app", "Progressing", f'namespaces "{name}" not found')
        assert "deletionTimestamp" not in (await own.get(name, NAMESPACE))["metadata"]
        await clusters.add_namespace(far)
        await far.shows("made", DATA)

    await own.delete("app")
    await remove_by_force(own)
    async with own.shard():
        await own.gone("app", COMPOSITION)
    assert not await far.get("made")
    assert "deletionTimestamp" not in (await far.get(name, NAMESPACE))["metadata"]


async def test_a_rebuilt_cluster_gets_nothing_until_someone_confirms_it(tenant, both):
    far = both.far[1]
    async with both.shard() as engine:
        await tenant.emit("app", [config_map("made")], annotations=both.on("b"))
        await tenant.reaches("app")
        assert "nothing to confirm" in await command(
            tenant, "cluster", "confirm", both.name("b"), run=refusal
        )
        far.plane.stop_apiserver()
        far.plane.prefix += "-rebuilt"
        far.plane.start_apiserver()
        await both.add_namespace(far)
        await both.reaches("b", "Rebuilt", "fleet cluster confirm")
        await tenant.reaches("app", "Unknown")
        await idle(engine)
        assert not await far.get("made")
        explained = await command(tenant, "explain", "composition/app", "-n", tenant.namespace)
        assert "is Rebuilt" in explained.stdout, explained

        assert (await command(tenant, "cluster", "confirm", both.name("b"))).returncode == 0
        await far.shows("made", DATA)
        await tenant.reaches("app")


async def test_a_cluster_is_added_listed_and_removed(tenant, clusters):
    far, name = clusters.far[0], clusters.name("a")

    def run(*arguments, **options):
        return command(tenant, "cluster", *arguments, "--namespace", tenant.namespace, **options)

    options = ("--name", name, "--tenants", "*", "--labels", "ring=canary")
    added = await run("add", "fleet", "--target-kubeconfig", far.plane.kubeconfig, *options)
    assert added.returncode == 0, added.stderr
    async with clusters.shard():
        await tenant.emit("app", [config_map("made")], annotations=clusters.on("a"))
        await tenant.reaches("app")
        (row,) = json.loads((await run("list", "-o", "json")).stdout)
        assert (row["name"], row["status"], row["compositions"]["ready"]) == (name, "Ready", 1)
        assert "has 1 composition;" in await run("remove", name, run=refusal)

        await tenant.delete(name, TARGET_CLUSTER)
        await tenant.emit("late", [config_map("late")], annotations=clusters.on("a"))
        await tenant.reaches("late", "InvalidCluster", "is being deleted")
        assert await tenant.get(name, TARGET_CLUSTER)

        assert (await run("remove", name, "--abandon")).returncode == 0
        await tenant.reaches("app", "InvalidCluster")
        await tenant.delete("app")
        await tenant.gone("app", COMPOSITION)
        assert await far.get("made") and not await tenant.get(f"cluster-{name}", SECRET)
        bindings = await far.client.request("GET", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings")
        assert name not in str(bindings)


async def test_a_cluster_that_is_deleted_goes_with_its_last_composition(tenant, both):
    async with both.shard():
        await tenant.emit("app", [config_map("made")], annotations=both.on("a"))
        await tenant.reaches("app")
        await both.reaches("b")
        for short in "ab":
            await tenant.delete(both.name(short), TARGET_CLUSTER)
        await tenant.gone(both.name("b"), TARGET_CLUSTER)
        assert await tenant.get(both.name("a"), TARGET_CLUSTER)
        await tenant.delete("app")
        await tenant.gone(both.name("a"), TARGET_CLUSTER)
        assert not await both.far[0].get("made")


async def test_shards_share_the_clusters_and_dependencies_reach_across_them(tenant, both):
    far, home = both.far[0], frozenset([home_of(both.name("a"))])
    own = partitions.partition_of(tenant.namespace, "")

    def holding(held):
        controller = compositions(composition_namespace=tenant.namespace, timing=tenant.timing)
        return shard(tenant.plane.cluster, controller, holding=held, settings=IMPATIENT)

    async with holding(home), holding(EVERYTHING - home):
        await tenant.emit("second", [config_map("second")], dependsOn=[{"name": "first"}])
        await tenant.reaches("second", "WaitingOnDependencies")
        await tenant.emit("first", [config_map("first")], annotations=both.on("a"))
        await tenant.reaches("second")

        await both.add("a", spread=True)

        async def has_moved():
            labels = (await far.get("first"))["metadata"]["labels"]
            return await partition_of(tenant, "first") == own == int(labels[partitions.LABEL], 16)

        await eventually(has_moved)
        await far.patch("first", {"data": {"key": "drift"}})
        await far.shows("first", DATA)
        await both.add("a")

        await tenant.synthesizer("part", [config_map("part")])
        variation = {"synthesizer": {"name": tenant.synthesizer_name("part")}, "annotations": both.on("a")}
        symphony = {"apiVersion": SYMPHONY.api_version, "kind": SYMPHONY.kind, "metadata": {"name": "all"}}
        await tenant.put(symphony | {"spec": {"variations": [variation]}}, SYMPHONY)
        await far.shows("part", DATA)
        await tenant.delete("first")
        await tenant.reaches("first", "WaitingOnDependents")


async def test_a_set_has_a_member_for_each_cluster_and_item(tenant, both, packages):
    env = [{"name": "OWN", "value": "${cluster.metadata.labels.ring}-${item.name}"}]
    template = {
        "metadata": {"namespace": tenant.namespace},
        "spec": {"synthesizer": {"name": packages.name}, "synthesisEnv": env},
    }
    selector = {"matchExpressions": [{"key": "ring", "operator": "Exists"}]}
    async with both.shard():
        await packages.publish({"resources": [config_map("${env.OWN}")]})
        spec = {"clusters": selector, "list": [{"name": "x"}], "template": template}
        await packages.publish(spec, COMPOSITION_SET)
        await packages.reaches(kind=COMPOSITION_SET, members=2, ready=2)
        assert [bool(await each.get("a-x")) for each in (tenant, *both.far)] == [False, True, False]
        assert await tenant.get(f"{packages.name}-{both.name('b')}-x", COMPOSITION)

        await both.add("c", both.far[0].plane.kubeconfig, labels={"ring": "c"})
        await both.far[0].shows("c-x", DATA)
        await both.add("b")
        await both.far[1].gone("b-x")
        await packages.reaches(kind=COMPOSITION_SET, members=2, ready=2, leaving=0)


async def test_a_chart_looks_things_up_on_its_target(tenant, both, packages, tmp_path):
    found = '{{ (lookup "v1" "ConfigMap" .Release.Namespace "seed").data.key }}'
    chart = write_files(
        tmp_path / "chart",
        chart_files({"a.yaml": json.dumps(config_map("copy", {"key": "@"})).replace("@", found)}),
    )
    await tenant.put(config_map("seed", {"key": "hub"}))
    await both.far[0].put(config_map("seed", {"key": "target"}))
    async with both.shard():
        await tenant.synthesizer("app", command=["fleet", "synth", "helm", str(chart)])
        await tenant.composition("app", annotations=both.on("a"))
        await both.far[0].shows("copy", {"key": "target"})


async def test_a_bad_version_stops_at_the_canary_ring_and_undoes_itself(tenant, both):
    waves = Waves(tenant.client, tenant.synthesizer_name("app"), "fleet-system", tenant.namespace)
    settings = {"rollout": "ring=a,100%", "rollout_on_failure": "undo"}

    async def versions():
        found = [await far.client.items(CONFIG_MAP, namespace=tenant.namespace) for far in both.far]
        return [{each["data"].get("version") for each in items} - {None} for items in found]

    async with both.shard():
        await waves.publish(program("good"), **settings)
        for number, short in enumerate("aabbbb"):
            await tenant.composition(f"c{number}", "app", annotations=both.on(short))
        await waves.all_ready()
        await eventually(lambda: _is_proven(waves))
        stable = await both.far[1].client.items(CONFIG_MAP, namespace=tenant.namespace)

        await waves.publish(program("bad", "false"), **settings, rollout_deadline="2s")
        assert "2 of 2 not ready" in (await waves.told("RolloutUndone"))[0]
        await waves.state(State.COMPLETE)
        await eventually(lambda: _are(versions, [{"good"}, {"good"}]))
        assert await both.far[1].client.items(CONFIG_MAP, namespace=tenant.namespace) == stable

        await both.store("b", nothing=b"")
        await tenant.reaches("c5", "Unknown")
        await waves.publish(program("next"), rollout="ring=b,100%")
        assert "every composition in the ring" in (await waves.state(State.WAITING)).waiting
        assert await versions() == [{"good"}, {"good"}]
        await waves.publish(program("last"), rollout="ring=a,100%")
        await eventually(lambda: _are(versions, [{"last"}, {"good"}]))
        await waves.state(State.COMPLETE)
        await both.add("b", both.far[1].plane.kubeconfig)
        await eventually(lambda: _are(versions, [{"last"}, {"last"}]))


async def test_a_wave_passes_over_a_composition_with_an_invalid_cluster(tenant, both):
    waves = Waves(tenant.client, tenant.synthesizer_name("app"), "fleet-system", tenant.namespace)
    settings = {"rollout": "ring=a,100%", "rollout_on_failure": "undo"}
    places = {"canary": "a", "barred": "c", "moved": "a", "stable": "b"}

    async def versions():
        return {
            name: (await both.far[short == "b"].get(name))["data"]["version"]
            for name, short in places.items()
        }

    await both.add("c", both.far[0].plane.kubeconfig, labels={"ring": "a"})
    async with both.shard() as engine:
        await waves.publish(program("old"), **settings)
        for name, short in places.items():
            await tenant.composition(name, "app", annotations=both.on(short))
        await waves.all_ready()
        await eventually(lambda: _is_proven(waves))
        await both.add("c", labels={"ring": "a"}, tenants=None)
        await tenant.composition("moved", "app", annotations=both.on("b"))
        await tenant.composition("nowhere", "app", annotations=both.on("absent"), labels={"ring": "a"})
        for name in ("barred", "moved", "nowhere"):
            await tenant.reaches(name, "InvalidCluster")

        await waves.publish(program("new"), **settings)
        assert (await waves.state(State.COMPLETE)).good.generation == 2
        await idle(engine)
        assert await versions() == {"canary": "new", "barred": "old", "moved": "old", "stable": "new"}

        await both.add("c", labels={"ring": "a"})
        await tenant.composition("moved", "app", annotations=both.on("a"))
        await eventually(lambda: _are(versions, dict.fromkeys(places, "new")))


async def test_a_change_that_only_waits_for_an_approval_does_not_undo_itself(tenant, clusters):
    waves = Waves(tenant.client, tenant.synthesizer_name("app"), "fleet-system", tenant.namespace)
    settings = {"rollout": "1,100%", "rollout_on_failure": "undo"}
    async with tenant.shard() as engine:
        items = [config_map(name) for name in "abc"]
        await waves.publish({"image": "none", "command": printing(items)}, **settings)
        await tenant.composition("app")
        await waves.all_ready()
        await eventually(lambda: _is_proven(waves))
        await waves.publish({"image": "none", "command": printing(items[:1])}, **settings)
        await waves.told("RolloutHalted")
        await idle(engine)
        await asyncio.sleep(10 * POLL_SECONDS)
        assert (await waves.state(State.HALTED)).candidate.generation == 2


async def _is_proven(waves):
    record = await waves.record()
    return record and record.good and not record.good.unproven


async def _are(read, expected):
    assert await read() == expected
    return True
