"""Eno's own examples, for the tests of each runner. They keep to the namespace `default`."""

from fleet.compositions.api import COMPOSITION, SYMPHONY
from fleet.kube.documents import read_objects
from fleet.kube.install import apply_all
from support.waiting import eventually

OUTPUT = {
    "some-config": {"someKey": "someVal"},
    "readiness-example": {"status": "Ready"},
    "patch-example": {"value": "Patched Value"},
    "configmap-from-synth-1": None,
    "configmap-from-synth-2": None,
}


async def examples_become_ready(tenant, upstream):
    """Applies every example unchanged, while a shard runs for `default`. Returns the compositions."""
    for path in sorted((upstream / "eno/examples").iterdir()):
        await apply_all(tenant.client, read_objects(path))

    async def symphony_is_ready():
        return (await tenant.get("basic-symphony-example", SYMPHONY)).get("status", {}).get("ready")

    await eventually(symphony_is_ready)
    made = await tenant.client.items(COMPOSITION, namespace=tenant.namespace)
    ready = [await tenant.reaches(composition["metadata"]["name"]) for composition in made]
    assert {name: (await tenant.get(name)).get("data") for name in OUTPUT} == OUTPUT
    return ready
