"""`fleet synth`, with the real Helm and Kustomize."""

import base64
import io
import json
import os

import pytest

from fleet.cli import main
from fleet.compositions.synthesis.resourcelist import resource_list
from fleet.errors import UserError
from fleet.kube.yamlstream import parse_yaml
from fleet.local import binaries, tools
from support.tenant import config_map

VALUES = """
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
data:
  values: {{ toJson .Values | quote }}
  cluster: {{ .Capabilities.KubeVersion }} {{ .Capabilities.APIVersions.Has "shop.example/v1" }}
"""


@pytest.fixture
def synth(monkeypatch, capfd):
    """Calls the command in this process. Gives its items, or its standard error if it failed."""
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, (tools.helm().parent, binaries.locate()))))
    monkeypatch.setenv("COMPOSITION_NAME", "shop")
    monkeypatch.setenv("COMPOSITION_NAMESPACE", "acme")

    def synth(*arguments, stdin=None, **inputs):
        given = resource_list(list(inputs.items()), []) if stdin is None else stdin
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(given)))
        status = main.load("synth").main(list(map(str, arguments)), standalone_mode=False)
        out, err = capfd.readouterr()
        assert bool(status) == (not out)
        return err if status else json.loads(out)["items"]

    return synth


def folder(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def chart(path, files):
    return folder(path, {"Chart.yaml": {"apiVersion": "v2", "name": "site", "version": "1.0.0"}} | files)


def values_file(text):
    return config_map("values", {"values.yaml": text})


def test_helm_takes_its_values_from_the_chart_then_files_then_inputs(synth, tmp_path):
    own = {"a": "chart", "deep": {"b": "chart", "c": "chart", "d": "chart"}}
    site = chart(
        tmp_path, {"templates/a.yaml": VALUES, "values.yaml": own, "more.yaml": {"deep": {"b": "file"}}}
    )
    encoded = base64.b64encode(b"deep: {d: second}").decode()
    (item,) = synth(
        *("helm", site, "--values", site / "more.yaml", "--kube-version=1.30.1"),
        *("--api-versions=shop.example/v1", "--values-from=one", "--values-from=two", "--values-from=absent"),
        one=values_file("\ufeffdeep:\r\n  c: overridden\r\n  d: first\r\n---\r\n---\r\ndeep: {c: first}"),
        two=values_file(encoded) | {"kind": "Secret"},
        plan=config_map("plan", {"text": "{{ fail }} a,b=c"}),
    )
    values = json.loads(item["data"]["values"])
    assert values.pop("plan")["data"] == {"text": "{{ fail }} a,b=c"}
    assert values == {"a": "chart", "deep": {"b": "file", "c": "first", "d": "second"}}
    assert item["metadata"] == {"name": "shop", "namespace": "acme"}
    assert item["data"]["cluster"] == "v1.30.1 true"


def test_a_tenants_variables_steer_neither_fleet_nor_helm(synth, tmp_path, monkeypatch):
    site = chart(tmp_path, {"templates/a.yaml": '{{ fail "on purpose" }}'})
    for name, value in {"FLEET_VALUES": "/nonexistent", "HELM_DEBUG": "true"}.items():
        monkeypatch.setenv(name, value)
    said = synth("helm", site)
    assert "on purpose" in said and "[debug]" not in said


def test_helm_gives_crds_and_lists_but_no_hooks_for_tests_or_deletion(synth, tmp_path):
    def hook(name):
        return config_map(name.split(",")[0], None, {"helm.sh/hook": name})

    files = {
        "crds/crd.yaml": {
            "apiVersion": "v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "crd"},
        },
        "templates/list.yaml": {"apiVersion": "v1", "kind": "List", "items": [config_map("listed")]},
        "templates/empty.yaml": "# nothing\n---\n",
    } | {
        f"templates/{n}.yaml": hook(name) for n, name in enumerate(["test", "pre-delete", "pre-install,test"])
    }
    items = synth("helm", chart(tmp_path, files), "--release=other", stdin=b"")
    assert sorted(item["metadata"]["name"] for item in items) == ["crd", "listed", "pre-install"]


@pytest.mark.parametrize("program", ["kubectl", "kustomize"])
def test_kustomize_gives_inputs_to_a_component_and_leaves_them_out(synth, tmp_path, monkeypatch, program):
    if program == "kustomize":
        monkeypatch.setenv("PATH", str(tools.conda_program("kustomize", "kustomize", "5.7.1").parent))
    replacement = {
        "source": {"name": "input-plan", "fieldPath": "data.key"},
        "targets": [{"select": {"name": "page"}, "fieldPaths": ["data.key"]}],
    }
    component = {"kind": "Component", "resources": ["../base"], "replacements": [replacement]}
    files = {
        "base/kustomization.yaml": {"resources": ["page.yaml"]},
        "base/page.yaml": config_map("page"),
        "site/kustomization.yml": {"apiVersion": "kustomize.config.k8s.io/v1alpha1"} | component,
    }
    root, plan = folder(tmp_path, files), config_map("page", {"key": "from the input"})
    assert synth("kustomize", root / "base", plan=plan) == [config_map("page")]
    assert synth("kustomize", root / "site", plan=plan) == [plan]
    assert "input-plan" in synth("kustomize", root / "site")


@pytest.mark.parametrize(
    ("arguments", "given", "advice"),
    [
        ("helm .", {"stdin": b"[1]"}, "standard input must be one ResourceList"),
        ("helm .", {"stdin": b"kind: ResourceList\nitems: [{}]"}, "annotated eno.azure.io/input-key"),
        ("helm . --values-from=a", {"a": config_map("a")}, "the input a has no values.yaml"),
        ("helm . --values-from=a", {"a": values_file("- 1")}, "must be one mapping"),
        ("helm . --values-from=a", {"a": values_file("a: [")}, "values.yaml of the input a: "),
        ("helm .", {}, "cannot run helm"),
        ("kustomize /nonexistent", {}, "not a folder with a kustomization.yaml"),
    ],
)
def test_a_mistake_names_its_cause(synth, monkeypatch, arguments, given, advice):
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(UserError, match=advice):
        synth(*arguments.split(), **given)


def test_a_crd_from_a_charts_crds_folder_is_marked_to_stay_and_a_templated_one_is_not(synth, tmp_path):
    def crd(name):
        kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        return json.dumps(kind | {"metadata": {"name": name}})

    items = synth(
        "helm", chart(tmp_path, {"crds/a.yaml": crd("folder"), "templates/b.yaml": crd("templated")})
    )
    assert {item["metadata"]["name"]: item["metadata"].get("annotations") for item in items} == {
        "folder": {"helm.sh/resource-policy": "keep"},
        "templated": None,
    }


ODD = "a\x7fb\x85c\x9f \u2028 d\ufeff\uffff\U0001f600\U0010f000"


def test_characters_that_yaml_rejects_or_folds_pass_through_helm(synth, tmp_path):
    template = json.dumps(config_map("a", {"input": "<1>", "file": "<2>"}))
    for number, value in enumerate((".Values.plan.data.key", ".Values.text"), 1):
        template = template.replace(f'"<{number}>"', f"{{{{ {value} | quote }}}}")
    (item,) = synth(
        *("helm", chart(tmp_path, {"templates/a.yaml": "---\n" + template}), "--values-from=file"),
        plan=config_map("plan", {"key": ODD}),
        file=values_file(json.dumps({"text": ODD})),
    )
    assert item["data"] == {"input": ODD, "file": ODD}


def test_characters_that_yaml_rejects_or_folds_pass_through_kustomize(synth, tmp_path):
    replacement = {
        "source": {"name": "input-plan", "fieldPath": "data.key"},
        "targets": [{"select": {"name": "page"}, "fieldPaths": ["data.key"]}],
    }
    component = {"kind": "Component", "resources": ["page.yaml"], "replacements": [replacement]}
    files = {
        "page.yaml": config_map("page"),
        "kustomization.yml": {"apiVersion": "kustomize.config.k8s.io/v1alpha1"} | component,
    }
    plan = config_map("page", {"key": ODD})
    assert synth("kustomize", folder(tmp_path, files), plan=plan) == [plan]


def test_a_synthesizer_may_read_its_input_as_yaml():
    (document,) = parse_yaml(resource_list([("plan", config_map("plan", {"key": ODD}))], []).decode())
    assert document["items"][0]["data"] == {"key": ODD}
