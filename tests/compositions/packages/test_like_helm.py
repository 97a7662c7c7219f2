"""Charts with hooks, CRDs, subcharts and generated secrets, beside the real Helm."""

import json
import time

import pytest

from fleet.compositions.api import COMPOSITION, FORCE
from fleet.compositions.apply.hooks import SKIP
from fleet.compositions.helm_protocol import TAKEN_OVER
from fleet.compositions.runners.pod.manifest import POD
from fleet.kube.kinds import CONFIG_MAP, SECRET
from fleet.local.node.simulation import SIMULATE
from support.beside_helm import Comparison, Life, compare
from support.health import web
from support.jobs import JOB
from support.node import hollow_node, service_account
from support.packages import chart_files, write_files
from support.removals import PVC, volume_claim
from support.resources import custom, uid, waits_for
from support.sources import ChartRepository
from support.tenant import binding, config_map, ref
from support.waiting import eventually

LOGIN = """
{{- $old := lookup "v1" "Secret" .Release.Namespace "login" }}
{{- $password := $old | dig "data" "password" (randAlphaNum 20 | b64enc) }}
{{- if and .Release.IsUpgrade (not $old) }}{{ fail "an upgrade needs the password" }}{{ end }}
{apiVersion: v1, kind: Secret, metadata: {name: login}, data: {password: {{ $password }}}}
"""


def hook(name, events, weight="0", policy="", kind=JOB, fault="", **spec):
    marks = {"helm.sh/hook": events, "helm.sh/hook-weight": weight} | (
        {"helm.sh/hook-delete-policy": policy} if policy else {}
    )
    pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "none"}]}
    if kind is JOB:
        template = {"metadata": {"annotations": {SIMULATE: fault}}, "spec": pod}
        return custom(JOB, name, marks, spec={"backoffLimit": 0, "template": template} | spec)
    return custom(kind, name, marks, **({"spec": pod} if kind is POD else {"data": {"key": "value"}}))


def rich_chart(version, group):
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"lamps.{group}", "labels": {"from": version}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Lamp", "plural": "lamps"},
            "versions": [
                {
                    "name": "v1",
                    "served": True,
                    "storage": True,
                    "schema": {"openAPIV3Schema": {"type": "object"}},
                }
            ],
        },
    }
    everything = "pre-install, pre-upgrade,post-install,POST-UPGRADE"
    templates = {
        "login": LOGIN,
        "web": web(image=f"web:{version}"),
        "lamp": {"apiVersion": f"{group}/v1", "kind": "Lamp", "metadata": {"name": "lamp"}},
        "only": config_map(f"only-in-{version}", {"text": "{{ .Values.text }}"}),
        "kept": config_map("kept", None, {"helm.sh/resource-policy": "keep"}),
        "rights": hook("rights", everything, "-5", "before-hook-creation,hook-succeeded", CONFIG_MAP),
        "b": hook("b-migrate", "pre-install,pre-upgrade", ttlSecondsAfterFinished=0),
        "a": hook("a-check", "pre-upgrade,pre-rollback", "10", kind=POD),
        "c": hook("a-first", "pre-upgrade", "9"),
        "seed": hook("seed", "post-install", policy="hook-succeeded"),
        "twin": hook("seed", "post-rollback", policy="hook-succeeded"),
        "bye": hook("bye", "pre-delete,post-delete"),
        "test": hook("test", "test", kind=POD),
    }
    sub = chart_files({"a": config_map("sub", {"text": "{{ .Values.text }}"})}, name="sub")
    subchart = {f"charts/sub/{name}": content for name, content in sub.items()}
    return chart_files(templates, version) | subchart | {"crds/lamp.yaml": crd}


@pytest.fixture
async def repository(tenant, tmp_path):
    await service_account(tenant.client, tenant.namespace)
    async with ChartRepository(tmp_path, accepted=()).running() as repository:
        yield repository


@pytest.fixture
def life(tenant, repository):
    for version in ("1.0.0", "2.0.0"):
        repository.push(rich_chart(version, f"{tenant.namespace}.example.com"))
    return Life(
        "app", ("1.0.0", "2.0.0"), ({"text": "a", "sub": {"text": "b"}}, {"text": "c", "sub": {"text": "d"}})
    )


async def test_each_step_of_its_life_leaves_what_helm_leaves(tenant, packages, repository, life):
    async with hollow_node(tenant.client, tenant.namespace):
        found, steps = await compare(packages, repository, life)
    assert not found
    created = [name for verb, _, name in steps["upgrade"].hooks if verb == "create"]
    assert created == ["rights", "b-migrate", "a-first", "a-check", "rights"]
    left = {name.removesuffix(f".{tenant.namespace}.example.com") for *_, name in steps["delete"].objects}
    assert left == {"lamps", "kept", "a-first", "a-check", "bye"}


async def test_a_release_of_helms_is_taken_over_with_its_pods_and_its_password(
    tenant, packages, repository, life
):
    async def state():
        pods = await tenant.client.items(POD, namespace=tenant.namespace, labels="app=web")
        return pods and (list(map(uid, pods)), (await tenant.get("login", SECRET))["data"])

    comparison = Comparison(packages, repository, life)
    async with hollow_node(tenant.client, tenant.namespace):
        await comparison.install_with_helm()
        before, since = await eventually(state), time.time()
        async with packages.shard(cluster=tenant.audited()):
            await comparison.publish()
            assert await state() == before
            assert "seed" not in {each.name for each in await tenant.requests(since) if each.is_write}
            assert TAKEN_OVER in (await tenant.get("sh.helm.release.v1.app.v1", SECRET))["metadata"]["labels"]
            await tenant.delete("app")
            await tenant.gone("app", COMPOSITION)
            await comparison.publish()  # Helm's record is still there, and this is no upgrade.


async def test_with_the_shim_too_hooks_run_once_and_a_failed_one_holds_what_follows(
    tenant, packages, tmp_path
):
    async def runs():
        return [r.name for r in await tenant.requests(since) if (r.verb, r.resource) == ("create", "jobs")]

    async def synthesized_again(change):
        before = (await tenant.status("app"))["currentSynthesis"]["uuid"]
        await change(before)
        await eventually(lambda: _is_other(tenant, before))

    fault = "{{ .Values.settings.data.key }}"
    templates = {
        "page": config_map("page", {"key": fault}),
        "migrate": hook(
            "migrate", "pre-install,pre-upgrade", policy="hook-succeeded,hook-failed", fault=fault
        ),
        "data": volume_claim(
            "data", {"helm.sh/hook": "pre-install,pre-upgrade", "helm.sh/hook-weight": "-1"}
        ),
        "bye": hook("bye", "pre-delete", fault="crash"),
    }
    chart, since = write_files(tmp_path, chart_files(templates)), time.time()
    await service_account(tenant.client, tenant.namespace)
    await tenant.put(config_map("settings", {"key": ""}))
    await tenant.synthesizer("app", command=["fleet", "synth", "helm", str(chart)], refs=[ref("settings")])
    await tenant.composition("app", bindings=[binding("settings")])
    async with packages.shard(cluster=tenant.audited()):
        await waits_for(tenant, "app", "the pre-install hook is running")
        assert not await tenant.get("page")
    async with hollow_node(tenant.client, tenant.namespace), packages.shard(cluster=tenant.audited()):
        await tenant.reaches("app")
        claim = await tenant.get("data", PVC)
        await synthesized_again(
            lambda _: tenant.patch("settings", {"metadata": {"labels": {"any": "change"}}})
        )
        await tenant.reaches("app")
        assert await runs() == ["migrate"]

        await tenant.put(config_map("settings", {"key": "crash"}))
        await tenant.reaches("app", "Degraded", "migrate: the pre-upgrade hook has failed")
        await tenant.gone("migrate", JOB)
        assert (await tenant.get("page"))["data"] == {"key": ""} and await runs() == ["migrate"] * 2
        await synthesized_again(
            lambda uuid: tenant.patch("app", {"metadata": {"annotations": {FORCE: uuid}}}, COMPOSITION)
        )
        await tenant.reaches("app", "Degraded")
        assert await runs() == ["migrate"] * 3
        await tenant.put(config_map("settings", {"key": ""}))
        await tenant.reaches("app")
        assert uid(await tenant.get("data", PVC)) == uid(claim)

        await tenant.delete("app")
        await tenant.reaches("app", "Deleting", "bye: the pre-delete hook has failed")
        assert await tenant.get("page")
        await tenant.patch("app", {"metadata": {"annotations": {SKIP: "true"}}}, COMPOSITION)
        await tenant.gone("app", COMPOSITION)
        assert not await tenant.get("page")


async def _is_other(tenant, uuid):
    return (await tenant.status("app"))["currentSynthesis"]["uuid"] != uuid


async def test_the_same_revision_and_values_are_not_rendered_again_and_no_hook_deletes_a_strangers_object(
    tenant, packages, repository
):
    templates = {
        "page": config_map("page", {"random": "{{ randAlphaNum 9 }}", "text": "{{ .Values.text }}"}),
        "hook": hook("theirs", "post-upgrade", kind=CONFIG_MAP),
    }
    repository.push(chart_files(templates, values={"text": "", "replicaCount": 1}))
    source = {"helm": {"repository": repository.url, "chart": "app"}}
    given = {"refs": [ref("values")], "valuesFrom": ["values"], "allowedValues": ["text"]}
    await packages.publish({"source": source, "values": {"replicaCont": 2}} | given)
    theirs = await tenant.put(config_map("theirs"))
    await tenant.put(config_map("values", {"values.yaml": "text: a"}))
    await tenant.composition("app", bindings=[binding("values")])
    async with packages.shard():
        current = (await tenant.reaches("app"))["status"]["currentSynthesis"]
        assert "is it replicaCount?" in json.dumps(current["results"])
        page = await tenant.get("page")
        await tenant.put(config_map("values", {"values.yaml": "# a comment\ntext: a"}))
        await eventually(lambda: _is_other(tenant, current["uuid"]))
        assert "is it replicaCount?" in json.dumps(
            (await tenant.reaches("app"))["status"]["currentSynthesis"]
        )
        assert await tenant.get("page") == page
        await tenant.put(config_map("values", {"values.yaml": "text: b"}))
        await tenant.reaches("app", "NotReady", "exists, and is no hook of this composition")
        assert await tenant.get("theirs") == theirs
