"""Each cause is staged under a real fleet, and the installed command is asked about it."""

import asyncio
import json
import subprocess

import pytest

from fleet.compositions.api import COMPOSITION, SYMPHONY
from fleet.compositions.crds import definitions
from fleet.engine.partitions import label_of, partition_of
from fleet.kube.install import apply_all
from fleet.kube.kinds import Kind
from support.fleet import COMMAND, Fleet, environment, fleet, refusal
from support.node import hollow_node, service_account
from support.tenant import Tenant, binding, config_map, eno, gated, ref
from support.waiting import eventually

ROLE = Kind("rbac.authorization.k8s.io", "v1", "Role", "roles")
ROLE_BINDING = Kind("rbac.authorization.k8s.io", "v1", "RoleBinding", "rolebindings")
PASSWORD = "aHVudGVyMi1odW50ZXIy"


@pytest.fixture
async def tenant(plane, client, namespace):
    await apply_all(client, definitions())
    return Tenant(plane, client, namespace)


def running(tenant, *flags):
    scope = ("--namespace", tenant.namespace, "--composition-namespace", tenant.namespace)
    basics = ("--runtime", "process", "--shards", "1", "--runner", "exec", "--synthesis-timeout", "5m")
    return Fleet("run", *basics, *scope, *flags, kubeconfig=tenant.plane.kubeconfig)


async def explain(tenant, subject, *flags, kubeconfig=None):
    env = {"KUBECONFIG": kubeconfig or tenant.plane.kubeconfig, "FLEET_NAMESPACE": tenant.namespace}
    result = await asyncio.to_thread(fleet, "explain", subject, "-n", tenant.namespace, *flags, env=env)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


async def names(tenant, subject, *chain, **options):
    """Waits until the first causes, each behind the one before, are these. Returns the last of them."""

    async def named():
        causes = json.loads(await explain(tenant, subject, "-o", "json", **options))["causes"]
        for cause in chain:
            assert causes and causes[0]["cause"] == cause, causes
            found, causes = causes[0], causes[0].get("because")
        return found

    return await eventually(named)


def stateful_set(name, annotations):
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "none"}]}}
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"replicas": 2, "selector": {"matchLabels": {"app": name}}, "template": pod},
    }


async def stage(tenant):
    secret = {"apiVersion": "v1", "kind": "Secret", "data": {"password": PASSWORD}}
    secret["metadata"] = {"name": "login", "annotations": eno(readiness="self.data.password == 'x'")}
    await tenant.synthesizer("needy", refs=[ref("a"), ref("b")])
    await tenant.composition("needy", bindings=[binding("a", "one"), binding("b", "absent")])
    await tenant.composition("skewed", "needy", bindings=[binding("a", "one"), binding("b", "two")])
    await tenant.put(config_map("one", annotations=eno(revision=1)))
    await tenant.put(config_map("two", annotations=eno(revision=2)))
    await tenant.composition("lost")
    await tenant.synthesizer("failing", command=["sh", "-c", "echo out of cheese >&2; exit 1"])
    await tenant.composition("failing")
    await tenant.emit("refused", [config_map("Not A Name")])
    await tenant.emit("login", [secret])
    await tenant.emit(
        "held", [config_map("held", None, eno(deletion_strategy="foreground"), finalizers=["a.example/b"])]
    )
    database = stateful_set("db", eno(readiness="self.status.readyReplicas == 2"))
    await tenant.synthesizer("db", [database, config_map("later", annotations=eno(readiness_group=1))])
    await tenant.synthesizer("web")
    db, web = ({"name": tenant.synthesizer_name(name)} for name in ("db", "web"))
    variations = [{"synthesizer": web, "dependsOn": [{"synthesizer": db["name"]}]}, {"synthesizer": db}]
    symphony = {"apiVersion": SYMPHONY.api_version, "kind": "Symphony", "metadata": {"name": "shop"}}
    await tenant.put(symphony | {"spec": {"variations": variations}}, SYMPHONY)


async def test_what_is_in_the_way_is_named(tenant):
    await service_account(tenant.client, tenant.namespace)
    await stage(tenant)
    with running(tenant) as run:
        async with hollow_node(
            tenant.client, tenant.namespace, lambda pod: pod["metadata"]["name"] == "db-0"
        ):
            await run.ready()
            await tenant.reaches("held")
            await tenant.delete("held")
            await eventually(
                lambda: _shows(
                    tenant, "symphony/shop", "Pod db-1 is not ready", "self.status.readyReplicas = 1"
                )
            )
        text = await explain(tenant, "symphony/shop")
        (shard,) = run.status()["shards"]
        partition = label_of(partition_of(tenant.namespace, "shop"))
        assert f"It is in partition {partition}, which {shard['name']} owns." in text
        assert "which is not ready" in text and "1 resource waits for readiness group 0" in text
        assert text.count("Pod db-1") == 1

        found = await names(tenant, "composition/needy", "MissingInput")
        assert (
            found["message"] == f"the input 'b' is missing: there is no ConfigMap {tenant.namespace}/absent"
        )
        found = await names(tenant, "Composition/skewed", "MismatchedInputs")
        assert found["values"].items() >= {"revision of a": "1", "revision of b": "2"}.items()
        await names(tenant, "compositions.eno.azure.io/lost", "MissingSynthesizer")
        assert "out of cheese" in (await names(tenant, "composition/failing", "SynthesisFailed"))["message"]
        assert "RFC 1123" in (await names(tenant, "composition/refused", "Refused"))["message"]
        assert "a.example/b" in (await names(tenant, "composition/held", "Finalizer"))["message"]
        found = await names(tenant, "composition/login", "Readiness")
        assert found["values"] == {"self.data.password": "(hidden)"}

        await names(tenant, f"synthesizer/{tenant.synthesizer_name('refused')}", "Composition", "Refused")

        await tenant.emit("base", [])
        await tenant.composition("user", "base", dependsOn=[{"name": "base"}, {"name": "login"}])
        await names(tenant, "composition/user", "Dependency", "Readiness")
        await tenant.delete("base")
        await names(tenant, "composition/base", "Dependent")

        errors = await eventually(lambda: run.status()["errors"])
        assert {"error": "MissingInputs: b", "count": 1} in errors
        assert "out of cheese" not in run.get("/metrics")[1]
        assert await run.stop() == 0
    await names(tenant, "composition/needy", "NoFleet")


async def _shows(tenant, subject, *texts):
    shown = await explain(tenant, subject)
    assert all(text in shown for text in texts), shown
    return True


async def test_a_wait_for_a_slot_or_a_permit_is_named_and_shown_in_the_status(tenant, tmp_path):
    await tenant.synthesizer("app")
    apps = ["a", "b", "c"]
    for name in apps:
        await tenant.composition(name, "app")
    with running(tenant, "--concurrency-limit", "1", "--rollout-cooldown", "1h") as run:
        await run.ready()
        for name in apps:
            await tenant.reaches(name)
        assert (await explain(tenant, "composition/a")).count("\n") == 2

        command = [COMMAND, "status", "--watch", "-o", "json", "--namespace", tenant.namespace]
        env = environment({"KUBECONFIG": tenant.plane.kubeconfig})
        watching = await asyncio.create_subprocess_exec(*command, env=env, stdout=subprocess.PIPE)
        try:
            assert json.loads(await watching.stdout.readline())["rollouts"] == []
            await tenant.synthesizer("app", [config_map("new")])
            name = tenant.synthesizer_name("app")
            rollout = {"synthesizer": name, "updated": 1, "total": 3, "seconds_left": 7200}
            while json.loads(await watching.stdout.readline())["rollouts"] != [rollout]:
                pass
        finally:
            watching.terminate()
            await watching.wait()
        waiting = [
            n
            for n in apps
            if (await tenant.status(n))["currentSynthesis"]["observedSynthesizerGeneration"] == 1
        ]

        async def first_causes():
            """The present wave has one of them. Which, their uids decide."""
            told = [await explain(tenant, f"composition/{n}", "-o", "json") for n in waiting]
            causes = {each["cause"]: each["message"] for each in (json.loads(t)["causes"][0] for t in told)}
            assert causes.keys() == {"Slot", "Rollout"}
            return causes

        assert "one is given every 1h" in (await eventually(first_causes))["Slot"]

        await tenant.synthesizer("slow", command=gated([], tmp_path / "gate"))
        await tenant.composition("slow")
        await names(tenant, "composition/slow", "Synthesizing")
        await tenant.composition("next", "slow")
        assert "1 of 1 are in use" in (await names(tenant, "composition/next", "Permit"))["message"]


async def test_someone_who_may_read_only_compositions_is_told_what_was_not_seen(tenant):
    await tenant.composition("app")
    rbac = {"apiVersion": ROLE.api_version, "metadata": {"name": "reader"}}
    rule = {"apiGroups": [COMPOSITION.group], "resources": [COMPOSITION.plural], "verbs": ["get"]}
    await tenant.put(rbac | {"kind": "Role", "rules": [rule]}, ROLE)
    grant = {"roleRef": {"kind": "Role", "name": "reader"}, "subjects": [{"kind": "User", "name": "reader"}]}
    await tenant.put(rbac | {"kind": "RoleBinding"} | grant, ROLE_BINDING)
    text = await explain(tenant, "composition/app", kubeconfig=tenant.plane.kubeconfig_for("reader", []))
    assert "Leases may not be read" in text and "cannot look at its synthesizer" in text


@pytest.mark.parametrize(
    ("subject", "advice"),
    [
        ("web", "KIND/NAME"),
        ("nonsense/web", "no kind 'nonsense'"),
        ("composition/a?b", "no Composition default/a?b"),
    ],
)
async def test_a_wrong_name_is_one_line(tenant, subject, advice):
    assert advice in refusal("explain", subject, "--kubeconfig", tenant.plane.kubeconfig)
