"""`fleet render` with Packages and sets."""

import json
from pathlib import Path

from fleet.compositions.packages.api import PACKAGE
from fleet.compositions.sets.api import COMPOSITION_SET
from support.fleet import fleet, refusal
from support.packages import chart_files, manifest, write_files
from support.tenant import config_map
from support.tools import path_with_tools

ROOT = Path(__file__).parents[2]
TEMPLATE = {
    "spec": {"synthesizer": {"name": "app"}, "synthesisEnv": [{"name": "A", "value": "${item.name}"}]}
}
SET = manifest(COMPOSITION_SET, "app", {"namespaces": {}, "list": [{"name": "x"}], "template": TEMPLATE})


def rendered(*arguments):
    done = fleet("render", "-o", "json", *arguments, env={"PATH": path_with_tools()})
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout)


def test_the_readmes_example_is_the_file_that_it_names_and_renders():
    example = ROOT / "examples/package.yaml"
    lines = [line for line in example.read_text().splitlines(keepends=True) if not line.startswith("#")]
    assert "".join(lines) in (ROOT / "README.md").read_text()
    assert rendered("-f", example)["items"][0]["data"] == {"text": "Hello, acme"}


def test_a_local_folder_stands_in_for_the_source_and_a_misspelt_field_is_refused(tmp_path):
    source = {"helm": {"repository": "https://example.invalid", "chart": "app"}}
    package = manifest(PACKAGE, "app", {"source": source, "values": {"text": "${env.A}"}})
    page = config_map("{{ .Release.Name }}", {"text": "{{ .Values.text }} in {{ .Release.Namespace }}"})
    chart = write_files(tmp_path / "chart", chart_files({"page": page}))
    files = write_files(tmp_path / "files", {"package.json": package, "set.json": SET})
    (item,) = rendered("-f", files, "--source", chart, "-n", "shop")["items"]
    assert (item["metadata"]["name"], item["data"]) == ("app-x", {"text": "x in shop"})
    package["spec"]["valuesfrom"] = []
    write_files(files, {"package.json": package})
    assert refusal("render", "-f", files).endswith("Package app: there is no field spec.valuesfrom")


def test_a_misspelt_field_of_a_composition_is_told(tmp_path):
    (file := tmp_path / "hello.yaml").write_text(
        (ROOT / "examples/hello.yaml").read_text() + "  binding: []\n"
    )
    assert rendered("-f", file)["results"] == [
        {"message": "Composition hello has no field spec.binding", "severity": "warning"}
    ]
