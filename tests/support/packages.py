"""Packages, sets and charts for a test. They are cluster-scoped, so each is named after its tenant."""

import json
from contextlib import suppress

from fleet.compositions.api import SYNTHESIZER
from fleet.compositions.packages.api import PACKAGE, package_definition
from fleet.compositions.rollouts.record import read_record
from fleet.compositions.sets.api import COMPOSITION_SET, set_definition
from fleet.kube.errors import NotFound
from fleet.kube.install import apply_all
from support.waiting import eventually


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def chart_files(templates, version="1.0.0", values=None, name="app"):
    described = {
        "Chart.yaml": {"apiVersion": "v2", "name": name, "version": version},
        "values.yaml": values or {},
    }
    return described | {f"templates/{file}.yaml": text for file, text in templates.items()}


def manifest(kind, name, spec, **annotations):
    marks = {f"fleet.reconciler/{key.replace('_', '-')}": value for key, value in annotations.items()}
    metadata = {"name": name} | ({"annotations": marks} if marks else {})
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": spec}


class Packages:
    def __init__(self, tenant, cache):
        self.tenant, self.client, self.cache = tenant, tenant.client, str(cache)
        self.name = tenant.synthesizer_name("app")

    async def __aenter__(self):
        await apply_all(self.client, [package_definition(), set_definition()])
        return self

    async def __aexit__(self, *_):
        """Or the next test's shard would serve them."""
        for kind in (COMPOSITION_SET, PACKAGE, SYNTHESIZER):
            for obj in await self.client.items(kind, metadata_only=True):
                if self.tenant.namespace in (name := obj["metadata"]["name"]):
                    with suppress(NotFound):
                        await self.client.patch(kind, "", name, {"metadata": {"finalizers": None}})
                        await self.client.delete(kind, "", name)

    def shard(self, **options):
        return self.tenant.shard(**{"source_cache": self.cache, "health_delay": 0.1} | options)

    async def publish(self, spec, kind=PACKAGE, **annotations):
        return await self.client.apply(kind, manifest(kind, self.name, spec, **annotations), manager="test")

    async def reaches(self, reason="Ready", message="", kind=PACKAGE, **fields):
        """Waits until the status of the present spec says so. Returns it."""

        async def reached():
            obj = await self.client.get(kind, "", self.name)
            status = obj.get("status", {})
            assert status.get("observedGeneration") == obj["metadata"]["generation"], status
            (ready,) = status["conditions"]
            assert ready["reason"] == reason and message in ready.get("message", ""), status
            assert {key: status.get(key) for key in fields} == fields, status
            return status

        return await eventually(reached)

    async def rollout(self, state, name=None):
        """Waits for this state of the rollout of the Synthesizer's present spec."""

        async def reached():
            live = await self.client.get(SYNTHESIZER, "", name or self.name)
            stored = await read_record(self.client, "fleet-system", name or self.name)
            assert stored and stored.rollout.state == state, stored and stored.rollout
            rollout = stored.rollout
            assert (rollout.candidate or rollout.good).generation == live["metadata"]["generation"]
            return rollout

        return await eventually(reached)
