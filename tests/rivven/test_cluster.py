"""The operator on the real API server, beside the real StatefulSet controller."""

import asyncio
import subprocess
import time
from contextlib import suppress
from dataclasses import replace

import pytest
import yaml

from fleet.cli.controllers import ControllerFlags
from fleet.engine.controller import Need
from fleet.engine.metrics import REGISTRY
from fleet.kube import lease
from fleet.kube.errors import NotFound
from fleet.kube.install import apply_all
from fleet.kube.kinds import LEASE
from fleet.rivven import controller
from support import versions
from support.brokers import brokers
from support.fleet import Fleet, fleet
from support.node import hollow_node, service_account

API_VERSION = "rivven.hupe1980.github.io/v1alpha1"
KIND, SET, BUDGET = f"{API_VERSION}/RivvenCluster", "apps/v1/StatefulSet", "policy/v1/PodDisruptionBudget"
MAP, CLAIM = "v1/ConfigMap", "v1/PersistentVolumeClaim"
DELETE_VOLUMES = {"metadata": {"annotations": {"fleet.reconciler/keep-volumes": "false"}}}
MENDED = "example.com/mended-rivvend"
MANAGED_BY = "app.kubernetes.io/managed-by"


@pytest.fixture
def cluster(cluster):
    cluster.run(controller)
    return cluster


def rivven(name, namespace=None, **spec):
    metadata = {"name": name, "namespace": namespace}
    spec = {"replicas": 3} | spec
    return {"apiVersion": API_VERSION, "kind": "RivvenCluster", "metadata": metadata, "spec": spec}


def config_map(name, manager, **metadata):
    metadata |= {"name": name, "labels": {MANAGED_BY: manager}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


def status(cluster, name, namespace=None, **wanted):
    """Waits for a status of the present generation that has these fields."""

    def reached(obj):
        return (
            obj["status"].items() >= {"observedGeneration": obj["metadata"]["generation"], **wanted}.items()
        )

    return cluster.wait(KIND, name, reached, namespace=namespace)["status"]


def conditions(status):
    return {each["type"]: (each["status"], each["reason"], each["message"]) for each in status["conditions"]}


def children(cluster):
    found = [
        each
        for kind in controller.owns
        for each in cluster.list(kind, labels=f"{MANAGED_BY}=rivven-operator")
    ]
    return {f"{each['kind']} {each['metadata']['name']}": each for each in found}


def count(metric):
    return REGISTRY.get_sample_value(f"rivven_operator_{metric}")


async def test_the_phases_follow_the_pods(cluster, client):
    def reaches(phase, **wanted):
        return asyncio.to_thread(status, cluster, "c", phase=phase, **wanted)

    await service_account(client, cluster.namespace)
    async with (
        hollow_node(client, cluster.namespace, lambda pod: False) as node,
        brokers(client, cluster.namespace),
    ):
        cluster.apply(rivven("c"))
        provisioning = await reaches("Provisioning", replicas=3, brokerEndpoints=[])
        assert conditions(provisioning) == {
            "Ready": ("False", "ReplicasNotReady", "0/3 replicas ready"),
            "Available": ("False", "NoReplicasReady", ""),
        }
        node.ready_when(lambda pod: True)
        running = await reaches("Running")
        assert conditions(running) == {
            "Ready": ("True", "AllReplicasReady", "3/3 replicas ready"),
            "Available": ("True", "AtLeastOneReplicaReady", ""),
        }
        last = f"rivven-c-2.rivven-c-headless.{cluster.namespace}.svc.cluster.local:9092"
        assert running["brokerEndpoints"][2:] == [last] and running["leader"] == "rivven-c-0"

        old = cluster.get(SET, "rivven-c")["status"]["currentRevision"]
        node.ready_when(lambda pod: pod["metadata"]["labels"]["controller-revision-hash"] == old)
        cluster.apply(rivven("c", config={"compressionType": "zstd"}))
        await reaches("Updating", readyReplicas=2, updatedReplicas=1)
        node.ready_when(lambda pod: True)
        await reaches("Running", updatedReplicas=3)
        node.ready_when(lambda pod: pod["metadata"]["name"] != "rivven-c-1")
        await reaches("Degraded", readyReplicas=2)


async def test_ready_brokers_run_only_with_a_leader_and_a_voter_keeps_its_pod(cluster, client):
    def reaches(phase, **wanted):
        return asyncio.to_thread(status, cluster, "c", phase=phase, **wanted)

    await service_account(client, cluster.namespace)
    async with hollow_node(client, cluster.namespace), brokers(client, cluster.namespace) as raft:
        raft.electing = False
        cluster.apply(rivven("c", image=MENDED))
        leaderless = await reaches("Degraded", readyReplicas=3, message="the brokers have no leader")
        assert [each[:2] for each in conditions(leaderless).values()] == [("False", "NoLeader")] * 2
        assert "leader" not in leaderless
        assert (
            raft.members["c"]["rivven-c-2"]
            == f"http://rivven-c-2.rivven-c-headless.{cluster.namespace}.svc:9094"
        )

        cluster.apply(rivven("c", image=MENDED, imagePullPolicy="Sometimes"))
        assert conditions(await reaches("Failed"))["Available"][:2] == ("Unknown", "LeaderUnknown")

        cluster.apply(rivven("c", image=MENDED, replicas=2))
        assert "all 3 stay" in (await reaches("Degraded"))["message"]
        assert cluster.get(SET, "rivven-c")["spec"]["replicas"] == 3
        raft.electing = True
        await reaches("Running", replicas=2, leader="rivven-c-0")
        cluster.apply(rivven("c", image=MENDED))
        await reaches("Running", replicas=3)
        assert raft.posts == ["bootstrap", "change-membership", "add-learner", "change-membership"]


async def test_a_cluster_that_asks_for_tls_never_runs_in_plain_text(cluster, client):
    tls = {"replicas": 1, "tls": {"enabled": True, "certSecretName": "certificate"}}
    cluster.apply(rivven("published", **tls))
    assert conditions(status(cluster, "published", phase="Failed"))["Ready"][1] == "Unsupported"
    assert children(cluster) == {}

    await service_account(client, cluster.namespace)
    async with hollow_node(client, cluster.namespace):
        cluster.apply(rivven("c", image=MENDED, **tls))
        unseen = await asyncio.to_thread(status, cluster, "c", readyReplicas=1)
        assert (unseen["phase"], conditions(unseen)["Ready"][1]) == ("Degraded", "TlsUnverified")
        async with brokers(client, cluster.namespace) as running:
            running.built_with_tls = False
            failed = await asyncio.to_thread(status, cluster, "c", phase="Failed")
            assert conditions(failed)["Ready"][1] == "PlainText"
            running.built_with_tls = True
            cluster.apply(rivven("c", image=f"{MENDED}-with-tls", **tls))
            await asyncio.to_thread(status, cluster, "c", phase="Running")
            cluster.apply(rivven("c", **tls))
            await asyncio.to_thread(status, cluster, "c", phase="Failed", leader="rivven-c-0")


def test_what_the_spec_leaves_open_stays_as_it_runs(cluster):
    def runs():
        spec = cluster.wait(SET, "rivven-c", lambda obj: True)["spec"]
        return spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]

    cluster.apply(rivven("c", version="0.0.2"))
    status(cluster, "c")
    cluster.patch(KIND, "c", {"spec": {"version": None, "replicas": None}})
    status(cluster, "c")
    assert runs() == (3, "ghcr.io/hupe1980/rivvend:0.0.2")
    cluster.delete(SET, "rivven-c")
    assert runs() == (3, "ghcr.io/hupe1980/rivvend:0.0.2")


def test_children_come_in_order_and_go_when_they_are_switched_off(cluster):
    since = time.time()
    uid = cluster.apply(rivven("c", podDisruptionBudget={"maxUnavailable": "1"}))["metadata"]["uid"]
    status(cluster, "c", phase="Provisioning")
    order = [write.name for write in cluster.writes(since) if write.name.startswith("rivven-c")]
    assert order == [
        f"rivven-c{suffix}" for suffix in ("-config", "-headless", "", "-cluster", "-seed", "", "-pdb")
    ]
    made = children(cluster)
    for child in made.values():
        assert [(ref["uid"], ref["controller"]) for ref in child["metadata"]["ownerReferences"]] == [
            (uid, True)
        ]
        assert ("rivven-operator", "Apply") in [
            (f["manager"], f["operation"]) for f in child["metadata"]["managedFields"]
        ]
    assert made["PodDisruptionBudget rivven-c-pdb"]["spec"]["maxUnavailable"] == 1
    seeds = {"name": "RIVVEN_SEEDS", "value": f"{made['Service rivven-c-seed']['spec']['clusterIP']}:9093"}
    assert seeds in made["StatefulSet rivven-c"]["spec"]["template"]["spec"]["containers"][0]["env"]

    cluster.apply(rivven("c", replicas=5, storage={"size": "20Gi"}))
    assert "storage cannot change" in status(cluster, "c")["message"]
    changed = cluster.get(SET, "rivven-c")["spec"]
    assert changed["replicas"] == 5
    assert changed["volumeClaimTemplates"] == made["StatefulSet rivven-c"]["spec"]["volumeClaimTemplates"]
    assert children(cluster)["Secret rivven-c-cluster"] == made["Secret rivven-c-cluster"]

    cluster.apply(rivven("c", replicas=1, metrics={"enabled": False}, podDisruptionBudget={"enabled": False}))
    assert "storage" not in status(cluster, "c")["message"]
    left = children(cluster)
    assert sorted(left) == [
        "ConfigMap rivven-c-config",
        "Service rivven-c",
        "Service rivven-c-headless",
        "StatefulSet rivven-c",
    ]
    assert [port["name"] for port in left["Service rivven-c"]["spec"]["ports"]] == ["broker"]
    assert "replication factor is 1" in cluster.event("c", "SingleReplica")


async def test_the_published_examples_run_and_then_cause_no_write(cluster, client, upstream):
    for account in ("default", "rivven-broker"):
        await service_account(client, cluster.namespace, account)
    async with hollow_node(client, cluster.namespace), brokers(client, cluster.namespace):
        for file in ("cluster-basic.yaml", "cluster-production.yaml"):
            example = yaml.safe_load((upstream / "rivven" / file).read_text())
            name, replicas = example["metadata"]["name"], example["spec"]["replicas"]
            cluster.apply(rivven(name, **example["spec"]))
            await asyncio.to_thread(status, cluster, name, phase="Running", updatedReplicas=replicas)
        await asyncio.to_thread(check_the_published_examples, cluster)


def check_the_published_examples(cluster):
    assert len(children(cluster)) == 14
    ignored = cluster.event("production-cluster", "IgnoredFields")
    assert all(
        field in ignored for field in ("tls.certFile", "broker.ackTimeoutMs", "metrics.serviceMonitor")
    )
    pod = cluster.get("v1/Pod", "rivven-production-cluster-0")["spec"]
    env = {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}
    secrets = {
        volume["name"]: volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume
    }
    mounted = {
        mount["mountPath"]: secrets.get(mount["name"]) for mount in pod["containers"][0]["volumeMounts"]
    }
    assert (env["RIVVEN_TLS_ENABLED"], env["RIVVEN_TLS_VERIFY_CLIENT"]) == ("true", "true")
    assert {mounted[env[f"RIVVEN_TLS_{part}"].rpartition("/")[0]] for part in ("CERT", "KEY", "CA")} == {
        "rivven-tls"
    }
    assert pod["containers"][0]["readinessProbe"]["httpGet"]["scheme"] == "HTTPS"

    cluster.stop()
    since, before = time.time(), count("reconciliations_total")
    cluster.run(replace(controller, resync=0.02))
    cluster.until(lambda: count("reconciliations_total") > before + 50)
    assert cluster.writes(since) == []


INVALID = [
    ({"replicas": 0}, "replicas must be from 1 to 100, not 0"),
    ({"replicas": 101}, "replicas must be from 1 to 100, not 101"),
    ({"replicas": "three"}, "replicas: Expected `int`, got `str`"),
    ({"config": {"defaultPartitions": 1001}}, "config.defaultPartitions must be from 1 to 1000"),
    ({"replicas": 1, "config": {"defaultReplicationFactor": 2}}, "from 1 to replicas (1), not 2"),
    (
        {"config": {"logRetentionHours": 0, "logSegmentBytes": -1}},
        "not 0; config.logSegmentBytes must be positive",
    ),
    ({"config": {"maxMessageBytes": 0}}, "config.maxMessageBytes must be positive"),
    ({"config": {"raftElectionTimeoutMs": 299}}, "at least 3 times"),
    ({"tls": {"enabled": True}}, "needs tls.certSecretName"),
    ({"tls": {"enabled": True, "certSecretName": "s", "mtlsEnabled": True}}, "needs tls.caSecretName"),
    ({"tls": {"secretName": "s", "clientAuth": True}}, "needs tls.enabled"),
    ({"tls": {"secretName": "a", "certSecretName": "b"}}, "tls.secretName and tls.certSecretName disagree"),
    ({"tls": True}, "tls: Expected `object`"),
    ({"podDisruptionBudget": {"minAvailable": 1, "maxUnavailable": 1}}, "not both"),
    ({"pdb": {"minAvailable": "most"}}, "a number or a percentage"),
    ({"storage": {"size": "10GB"}}, "storage.size must be"),
    ({"metrics": {"port": 9092}}, "which the broker uses"),
    ({"livenessProbe": {"successThreshold": 2}}, "must be 1"),
    ({"podLabels": {"a b": "c"}}, "podLabels has an invalid label"),
    ({"env": [{"name": "A", "value": 1}]}, "env[0].value must be a string"),
]


def test_each_invalid_spec_gives_its_message_and_no_child(cluster):
    cases = {f"c{index}": case for index, case in enumerate(INVALID)} | {
        "x" * 70: ({}, "at most 45 characters")
    }
    for name, (spec, _) in cases.items():
        cluster.apply(rivven(name, **spec))
    for name, (_, message) in cases.items():
        failed = status(cluster, name, phase="Failed")
        assert message in failed["message"]
        assert conditions(failed)["Ready"][:2] == ("False", "InvalidSpec")
    assert children(cluster) == {}
    cluster.delete(KIND, "x" * 70)
    cluster.wait_gone(KIND, "x" * 70)

    cluster.apply(rivven("c0", image=MENDED))
    assert "message" not in status(cluster, "c0", phase="Provisioning")
    since = time.time()
    cluster.apply(rivven("c0", replicas=0, pdb={"enabled": False}))
    status(cluster, "c0", phase="Failed")
    assert [write for write in cluster.writes(since) if write.name.startswith("rivven-")] == []


@pytest.mark.parametrize(
    "spec",
    [
        pytest.param(
            {"tolerations": [{"operator": "Maybe"}]},
            marks=versions.since(34, "a StatefulSet's template checked"),
        ),
        {"affinity": {"nodeAffinity": 1}},
    ],
)
def test_what_the_server_rejects_is_in_the_status(cluster, spec):
    cluster.apply(rivven("c", **spec))
    failed = status(cluster, "c", phase="Failed")
    assert conditions(failed)["Ready"][1] == "Rejected" and next(iter(spec)) in failed["message"]


def test_a_foreign_object_stays_and_its_back_off_spares_a_namesake(cluster, namespace):
    foreign = cluster.apply(config_map("rivven-c-config", "helm"))
    errors = count("reconciliation_errors_total")
    cluster.apply(rivven("c"))
    failed = status(cluster, "c", phase="Failed")
    assert f"ConfigMap {cluster.namespace}/rivven-c-config is managed by helm" in failed["message"]
    assert cluster.get(MAP, "rivven-c-config") == foreign and children(cluster) == {}

    # Were a back-off shared, this one would wait, or its success would let the first one try again.
    cluster.delete(MAP, "rivven-c-config")
    cluster.apply(rivven("c", namespace))
    status(cluster, "c", namespace, phase="Provisioning")
    assert status(cluster, "c") == failed
    assert count("reconciliation_errors_total") == errors + 1
    cluster.apply(rivven("c", replicas=2))
    status(cluster, "c", phase="Provisioning")


def claim(name, instance):
    labels = {"app.kubernetes.io/name": "rivven", "app.kubernetes.io/instance": instance} if instance else {}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def live_claims(cluster):
    return {c["metadata"]["name"] for c in cluster.list(CLAIM) if "deletionTimestamp" not in c["metadata"]}


def test_deleting_a_cluster_removes_its_own_claims_if_it_asks_and_no_one_elses(cluster):
    strangers = {"data-rivven-a-7": None, "data-rivven-a-8": "b", "backup": "a", "data-rivven-a-1-0": "a"}
    for name, instance in (strangers | {"data-rivven-theirs-0": "theirs"}).items():
        cluster.apply(claim(name, instance))
    labels = {"app": "theirs"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "any"}]}}
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
    cluster.apply(
        config_map("rivven-theirs", "helm") | {"apiVersion": "apps/v1", "kind": "StatefulSet", "spec": spec}
    )
    for name in ("a", "kept", "theirs"):
        cluster.apply(rivven(name, replicas=2))
    for name in ("a", "theirs"):
        cluster.patch(KIND, name, DELETE_VOLUMES)
    for name in ("a", "kept"):
        status(cluster, name, replicas=2)
    status(cluster, "theirs", phase="Failed")
    cluster.apply(rivven("a", replicas=1))
    status(cluster, "a", replicas=1)
    before, own = live_claims(cluster), {"data-rivven-a-0", "data-rivven-a-1"}
    assert own | {"data-rivven-kept-1"} < before

    for name in ("a", "kept", "theirs"):
        cluster.delete(KIND, name)
        cluster.wait_gone(KIND, name)
    assert live_claims(cluster) == before - own
    assert cluster.get(SET, "rivven-theirs")


def rules(needs):
    return [
        {
            "apiGroups": [n.kind.group],
            "resources": [f"{n.kind.plural}/{n.subresource}".strip("/")],
            "verbs": n.verbs,
        }
        for n in needs
    ]


async def test_it_runs_in_one_namespace_with_only_the_rights_that_it_names(cluster, plane, client, namespace):
    cluster.stop()
    home, rbac = cluster.namespace, "rbac.authorization.k8s.io"
    await apply_all(client, yaml.safe_load_all(fleet("crds", "--controllers", "rivven").stdout))
    needs = ControllerFlags("rivven", rivven_namespace=home).chosen()[0].needs()

    def grant(kind, needs):
        base = {"apiVersion": f"{rbac}/v1", "metadata": {"name": home}}
        cluster.apply(base | {"kind": kind, "rules": rules(needs)})
        reference = {"apiGroup": rbac, "kind": kind, "name": home}
        cluster.apply(
            base
            | {"kind": f"{kind}Binding", "roleRef": reference, "subjects": [{"kind": "User", "name": home}]}
        )

    local = [Need(LEASE, lease.VERBS), *(need for need in needs if need.namespace)]
    grant("ClusterRole", [need for need in needs if not need.namespace])
    grant("Role", local)
    flags = ("--runtime", "process", "--shards", 1, "--namespace", home, "--rivven-namespace", home)
    with Fleet("run", "--controllers", "rivven", *flags, kubeconfig=plane.kubeconfig_for(home)) as running:
        elsewhere = cluster.apply(rivven("c", namespace))
        await running.ready()
        cluster.apply(rivven("c"))
        status(cluster, "c", phase="Provisioning", replicas=3)
        assert "rivven_operator_reconciliation_duration_seconds_count" in running.get("/metrics")[1]

        grant("Role", [need for need in local if need.kind.kind != "PersistentVolumeClaim"])
        cluster.until(lambda: not may_list_claims(plane, home))
        cluster.patch(KIND, "c", DELETE_VOLUMES)
        cluster.delete(KIND, "c")
        assert "forbidden" in cluster.event("c", "CleanupFailed")
        assert cluster.get(KIND, "c")["metadata"]["finalizers"] == [
            "rivven.hupe1980.github.io/cluster-finalizer"
        ]
        grant("Role", local)
        cluster.until(lambda: may_list_claims(plane, home))
        with suppress(NotFound):  # A change in one of its children may have earned it a try already.
            cluster.patch(KIND, "c", {"metadata": {"annotations": {"try": "now"}}})
        cluster.wait_gone(KIND, "c")
    assert live_claims(cluster) == set()
    assert cluster.get(KIND, "c", namespace=namespace) == elsewhere


def may_list_claims(plane, user):
    command = [plane.kubectl, "--kubeconfig", plane.kubeconfig, "auth", "can-i", "list", "pvc", "-n", user]
    return subprocess.run([*command, "--as", user], capture_output=True).returncode == 0
