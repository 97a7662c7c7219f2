"""The fleet that the suites converge: compositions of three ConfigMaps each, and their synthesizer."""

import json
from collections.abc import Mapping

from fleet.kube.kinds import Obj

RESOURCES = 3
REPLICAS = 3
API_VERSION = "eno.azure.io/v1"
NAME = "fleet-bench"
"""Of the synthesizer and of the Leases' namespace, and the start of each tenant's."""
LABEL = "fleet.reconciler/bench"
"""On every composition and ConfigMap. A resource has its composition's name there."""
INPUT = "input"
FIRST_VALUE = "first"
FLAGS = ("--allow-python", __name__, "--runner", "exec", "--rollout-cooldown", "0")
"""What `fleet run` needs to run it."""


def synthesizer(*, inputs: bool = False, runner: str = "python", version: int = 1) -> Obj:
    function = {1: synthesize, 2: synthesize_again}[version].__name__
    spec: Obj = {"image": f"python://{__name__}:{function}"}
    if runner == "exec":
        spec = {"image": "none", "command": ["sh", "-c", _script(inputs, version)]}
    if inputs:
        spec["refs"] = [{"key": INPUT, "resource": {"version": "v1", "kind": "ConfigMap"}}]
    return {"apiVersion": API_VERSION, "kind": "Synthesizer", "metadata": {"name": NAME}, "spec": spec}


def _script(inputs: bool, version: int) -> str:
    items = resources("$COMPOSITION_NAMESPACE", "${COMPOSITION_NAME}", "$value", version)
    output = json.dumps({"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": items})
    value = """$(sed 's/.*"value":"\\([^"]*\\)".*/\\1/')""" if inputs else FIRST_VALUE
    quoted = output.replace('"', '\\"')
    return f'value={value}; echo "{quoted}"'


def namespace(name: str) -> Obj:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def tenant(index: int) -> str:
    return f"{NAME}-{index}"


def composition(index: int, tenants: int, name: str = "app", *, bound: bool = True) -> Obj:
    name = f"{name}-{index // tenants}"
    bindings = {"bindings": [{"key": INPUT, "resource": {"name": f"{name}-{INPUT}"}}]} if bound else {}
    return {
        "apiVersion": API_VERSION,
        "kind": "Composition",
        "metadata": {"namespace": tenant(index % tenants), "name": name, "labels": {LABEL: "composition"}},
        "spec": {"synthesizer": {"name": NAME}, **bindings},
    }


def input_of(namespace: str, name: str) -> Obj:
    return _config_map(namespace, f"{name}-{INPUT}", INPUT, {"value": FIRST_VALUE})


def resources(namespace: str, name: str, value: str = FIRST_VALUE, version: int = 1) -> list[Obj]:
    """The first shows the input and the synthesizer's version. The others never change."""
    constant = {"tenant": namespace, "value": "constant", "level": "info"}
    contents = [constant | {"value": value, "version": str(version)}, *[constant] * (RESOURCES - 1)]
    return [_config_map(namespace, f"{name}-{number}", name, data) for number, data in enumerate(contents)]


def _config_map(namespace: str, name: str, label: str, data: Mapping[str, str]) -> Obj:
    metadata = {"namespace": namespace, "name": name, "labels": {LABEL: label}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def synthesize(resource_list: Obj, env: Mapping[str, str], version: int = 1) -> list[Obj]:
    value = next((item["data"]["value"] for item in resource_list["items"]), FIRST_VALUE)
    return resources(env["COMPOSITION_NAMESPACE"], env["COMPOSITION_NAME"], value, version)


def synthesize_again(resource_list: Obj, env: Mapping[str, str]) -> list[Obj]:
    return synthesize(resource_list, env, 2)


def deployment(resource_list: Obj, env: Mapping[str, str]) -> list[Obj]:
    """A synthesizer of one Deployment, which has its composition's name."""
    name = env["COMPOSITION_NAME"]
    pod = {"metadata": {"labels": {LABEL: name}}, "spec": {"containers": [{"name": "app", "image": "none"}]}}
    spec = {"replicas": REPLICAS, "selector": {"matchLabels": {LABEL: name}}, "template": pod}
    metadata = {"namespace": env["COMPOSITION_NAMESPACE"], "name": name}
    return [{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}]
