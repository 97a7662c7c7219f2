"""What the real Helm sees of the cluster."""

import base64
import json
import re

import pytest

from fleet.compositions.api import COMPOSITION, Composition, parse
from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.helm_protocol import RELEASE, Lookup
from fleet.compositions.inputs.lookups import Lookups
from fleet.compositions.inputs.tracker import SHARED_INPUT
from fleet.compositions.options import Options
from fleet.compositions.runners.interface import RunnerOptions
from fleet.compositions.runners.pod.options import PodOptions
from fleet.kube.discovery import Discovery
from fleet.kube.kinds import NAMESPACE, SECRET
from fleet.local.binaries import KUBERNETES
from support.node import running_node, service_account
from support.resources import secret
from support.tenant import binding, config_map, ref
from support.tools import path_with_tools
from support.waiting import eventually

DATABASE = """
{{- $old := lookup "v1" "Secret" .Release.Namespace "login" }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  password: {{ if $old }}{{ $old.data.password }}{{ else }}{{ randAlphaNum 20 | b64enc }}{{ end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: seen}
data:
  release: {{ .Release.Name }}
  upgrade: "{{ .Release.IsUpgrade }}"
  server: {{ .Capabilities.KubeVersion.Minor | quote }}
  kinds:
    {{ with .Capabilities.APIVersions }}{{ .Has "eno.azure.io/v1/Symphony" }} {{ .Has "a.b/v1" }}{{ end }}
  listed: "{{ len (lookup "v1" "Secret" .Release.Namespace "").items }}"
"""

LEAKY = """
{{- $value := (lookup "v1" "Secret" .Release.Namespace "other").data.key | b64dec }}
{{- if eq .Values.settings.data.key "fail" }}{{ fail $value }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {name: leaky, labels: {copy: "{{ $value }}!"}}
"""


@pytest.fixture
def install(tenant, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with_tools())

    async def install(template, **options):
        (tmp_path / "templates").mkdir()
        (tmp_path / "templates/all.yaml").write_text(template)
        (tmp_path / "Chart.yaml").write_text(
            json.dumps({"apiVersion": "v2", "name": "a", "version": "1.0.0"})
        )
        await tenant.put(config_map("settings"))
        await tenant.synthesizer(
            "app", command=["fleet", "synth", "helm", str(tmp_path)], refs=[ref("settings")]
        )
        await tenant.composition("app", bindings=[binding("settings")], **options)

    return install


async def test_a_generated_password_outlasts_the_next_synthesis_also_in_pods(tenant, install):
    await install(DATABASE, annotations={RELEASE: "chosen"})
    seen = {"release": "chosen", "server": KUBERNETES.split(".")[1], "kinds": "true false"}
    async with tenant.shard():
        await tenant.shows("seen", seen | {"upgrade": "false", "listed": "0"})
        await tenant.reaches("app")
    password = (await tenant.get("login", SECRET))["data"]

    await service_account(tenant.client, tenant.namespace)
    await tenant.patch("settings", {"metadata": {"labels": {"any": "change"}}})
    in_pods = {"runners": RunnerOptions("pod"), "pods": PodOptions(namespace=tenant.namespace)}
    async with tenant.shard(synthesis_timeout=120, **in_pods), running_node(tenant.client, tenant.namespace):

        async def upgraded():
            return (await tenant.get("seen"))["data"]["upgrade"] == "true"

        await eventually(upgraded)
        await tenant.reaches("app")
    assert (await tenant.get("login", SECRET))["data"] == password


async def test_no_error_shows_a_secret_that_was_looked_up(tenant, install, caplog):
    await tenant.put(secret("other", stringData={"key": "Hush_Value"}), SECRET)
    await install(LEAKY)
    async with tenant.shard():
        await tenant.reaches("app", "Reconciling", '"[redacted]!"')
        await tenant.patch("settings", {"data": {"key": "fail"}})
        await tenant.reaches("app", "SynthesisBackoff", "[redacted]")
    shown = json.dumps([await tenant.get("app", COMPOSITION), await tenant.events()]) + caplog.text
    assert "Hush" not in shown and base64.b64encode(b"Hush_V").decode() not in shown


async def test_a_lookup_reaches_what_a_binding_would_and_otherwise_fails(tenant):
    home, client = tenant.namespace, tenant.client
    composition = parse({"metadata": {"name": "app", "namespace": home}}, Composition)
    unwritten = secret("unwritten", data={"key": "dg=="})

    async def stored(kind, namespace, name):
        return unwritten if name == "unwritten" else None

    async def found(kind, namespace, name, reader=client, **options):
        lookups = Lookups(
            reader, Discovery(client), composition, Options(runners=RunnerOptions(), **options), stored
        )
        return [obj["metadata"]["name"] for obj in await lookups.answer(Lookup("v1", kind, namespace, name))]

    await client.create(NAMESPACE, {"metadata": {"name": f"{home}-open", "labels": {SHARED_INPUT: "true"}}})
    assert await found("Secret", home, "absent") == []
    assert await found("Secret", home, "unwritten") == ["unwritten"]
    assert await found("Secret", "default", "absent", shared_namespaces=("default",)) == []
    assert await found("Namespace", "", home) == [home]
    assert await found("Namespace", "", f"{home}-open") == [f"{home}-open"]
    assert home in await found("Namespace", "", "", shared_namespaces=("*",))
    for question, cause in {
        ("Secret", "default", "absent"): "does not open another namespace",
        ("Secret", "default", "unwritten"): "does not open another namespace",
        ("Secret", "", ""): "does not open the whole cluster",
        ("Namespace", "", ""): "does not open the whole cluster",
        ("Namespace", "", "default"): "lacks the label",
        ("Namespace", "", "absent"): "lacks the label",
        ("Secret", home, "../../default/secrets/a"): "lookup of a Secret failed",
        ("Secret", home, "absent", client.acting_as("nobody")): "403 Forbidden",
    }.items():
        with pytest.raises(SynthesisFailed, match=re.escape(cause)):
            await found(*question)
