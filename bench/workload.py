"""The fleet that the suites converge: compositions of three ConfigMaps each, and their synthesizer."""

from collections.abc import Mapping

from fleet.kube.kinds import Obj

RESOURCES = 3
API_VERSION = "eno.azure.io/v1"
SYNTHESIZER: Obj = {
    "apiVersion": API_VERSION,
    "kind": "Synthesizer",
    "metadata": {"name": "bench"},
    "spec": {"image": f"python://{__name__}:synthesize"},
}
FLAGS = ("--allow-python", __name__, "--runner", "exec", "--rollout-cooldown", "0")
"""What `fleet run` needs to run it."""


def tenant(index: int) -> Obj:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"tenant-{index}"}}


def composition(index: int, tenants: int, name: str = "app") -> Obj:
    return {
        "apiVersion": API_VERSION,
        "kind": "Composition",
        "metadata": {"namespace": f"tenant-{index % tenants}", "name": f"{name}-{index // tenants}"},
        "spec": {"synthesizer": {"name": SYNTHESIZER["metadata"]["name"]}},
    }


def resources(namespace: str, name: str) -> list[Obj]:
    return [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": namespace, "name": f"{name}-{number}", "labels": {"app": name}},
            "data": {"tenant": namespace, "replicas": "3", "level": "info"},
        }
        for number in range(RESOURCES)
    ]


def synthesize(resource_list: Obj, env: Mapping[str, str]) -> list[Obj]:
    return resources(env["COMPOSITION_NAMESPACE"], env["COMPOSITION_NAME"])
