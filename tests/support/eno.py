"""Leaves objects as Eno's controller, executor and reconciler do, under their own field managers."""

import copy
import json
import uuid

from fleet.compositions.api import COMPOSITION, SLICE, SYMPHONY
from fleet.kube.discovery import Discovery
from support.tenant import printing

FINALIZER = "eno.azure.io/cleanup"
THEN = "2025-03-04T05:06:07Z"


def deployment(name, image="web:1", **metadata):
    """With values that the server normalises, and the empty fields that Go's types print."""
    container = {"name": "web", "image": image, "resources": {"requests": {"cpu": "0.5"}}}
    template = {
        "metadata": {"labels": {"app": name}, "creationTimestamp": None},
        "spec": {"containers": [container]},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "creationTimestamp": None} | metadata,
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template, "strategy": {}},
        "status": {},
    }


def secret(name, **texts):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": texts}


def controlled_by(owner):
    names = {key: owner[key] for key in ("apiVersion", "kind")}
    names |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return [names | {"controller": True, "blockOwnerDeletion": True}]


class Eno:
    def __init__(self, tenant, runs):
        """Each run of one of its synthesizers adds the composition's name to the file `runs`."""
        self.tenant, self.client, self.namespace = tenant, tenant.client, tenant.namespace
        self._discovery = Discovery(self.client)
        self._runs = runs
        runs.touch()

    def runs(self):
        return sorted(self._runs.read_text().split())

    async def synthesizer(self, name, items, **spec):
        counting = ["sh", "-c", 'echo "$COMPOSITION_NAME" >> "$0"; exec "$@"', str(self._runs)]
        return await self.tenant.synthesizer(name, command=counting + printing(items), **spec)

    async def leave(
        self, name, items, *, refs=(), inputs=None, stale=(), applied=True, metadata=None, **spec
    ):
        """A synthesized composition. `inputs` are objects by key; `stale` are pending tombstones."""
        items, stale = [[await self._placed(item) for item in group] for group in (items, stale)]
        synthesizer = await self.synthesizer(name, items, refs=list(refs))
        epoch = {"annotations": {"eno.azure.io/global-synthesizer-epoch": "5f1c"}}
        composition = await self._create(
            COMPOSITION,
            epoch | (metadata or {"name": name}),
            {"synthesizer": {"name": synthesizer["metadata"]["name"]}} | spec,
        )
        for item in (*stale, *(items if applied else ())):
            await self.apply(item)
        slice_ = await self.slice(composition, items, stale, applied)
        revisions = [_revision(key, obj) for key, obj in (inputs or {}).items()]
        done = applied and not stale
        synthesis = {
            "uuid": str(uuid.uuid4()),
            "observedCompositionGeneration": 1,
            "observedSynthesizerGeneration": synthesizer["metadata"]["generation"],
            "attempts": 1,
            "resourceSlices": [{"name": slice_["metadata"]["name"]}],
            "inputRevisions": revisions,
        }
        synthesis |= dict.fromkeys(
            ("initialized", "synthesized", "reconciled", "ready")[: 4 if done else 2], THEN
        )
        status = {"currentSynthesis": synthesis, "inputRevisions": revisions}
        return await self.status(
            composition, status | {"simplified": {"status": "Ready" if done else "Reconciling"}}
        )

    async def symphony(self, name, variations):
        """`variations` has the items of each synthesizer. Returns the symphony and its compositions."""
        spec = {
            "variations": [{"synthesizer": {"name": self.tenant.synthesizer_name(n)}} for n in variations]
        }
        symphony = await self._create(SYMPHONY, {"name": name}, spec)
        owned = {"ownerReferences": controlled_by(symphony)}
        members = [
            await self.leave(n, items, metadata={"generateName": f"{n}-"} | owned)
            for n, items in variations.items()
        ]
        times = dict.fromkeys(("synthesized", "reconciled", "ready"), THEN)
        return await self.status(symphony, times | {"observedGeneration": 1}), members

    async def slice(self, composition, items, stale=(), applied=True):
        entries = [{"manifest": _marshal(item)} for item in items]
        entries += [{"manifest": _marshal(item), "deleted": True} for item in stale]
        metadata = {
            "generateName": f"{composition['metadata']['name']}-",
            "ownerReferences": controlled_by(composition),
        }
        # Eno writes the uuid of the synthesis before here, so a first one has none.
        slice_ = await self._create(SLICE, metadata, {"resources": entries}, "eno-executor")
        states = [{"reconciled": True, "ready": THEN} for _ in items] + [{} for _ in stale]
        return await self.status(slice_, {"resources": states}, "eno-reconciler") if applied else slice_

    async def status(self, obj, status, manager="eno-controller"):
        kind, name = await self._kind(obj), obj["metadata"]["name"]
        return await self.tenant.patch(name, {"status": status}, kind, subresource="status", manager=manager)

    async def apply(self, item, *, dry_run=False):
        item = await self._placed(item)
        meta = item["metadata"]
        if item["kind"] == "Patch":
            kind = await self._kind(item["patch"])
            return await self.tenant.patch(meta["name"], item["patch"]["ops"], kind, manager="eno-reconciler")
        annotations = meta.pop("annotations", {})
        if kept := {key: value for key, value in annotations.items() if not key.startswith("eno.azure.io/")}:
            meta["annotations"] = kept
        item.pop("status", None)
        meta.pop("creationTimestamp", None)
        if annotations.keys() & {"eno.azure.io/disable-updates", "eno.azure.io/replace"}:
            return await self.client.create(await self._kind(item), item, manager="eno-reconciler")
        return await self.client.apply(await self._kind(item), item, manager="eno", dry_run=dry_run)

    async def _placed(self, item):
        """Eno needs a namespace in each manifest."""
        item = copy.deepcopy(item)
        if (await self._kind(item.get("patch", item))).namespaced:
            item["metadata"].setdefault("namespace", self.namespace)
        return item

    async def _kind(self, obj):
        return await self._discovery.kind(obj["apiVersion"], obj["kind"])

    async def _create(self, kind, metadata, spec, manager="eno-controller"):
        metadata = {"namespace": self.namespace, "finalizers": [FINALIZER]} | metadata
        obj = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": spec}
        return await self.client.create(kind, obj, manager=manager)


def _marshal(item):
    return json.dumps(item, sort_keys=True, separators=(",", ":")) + "\n"


def _revision(key, obj):
    revision = {"key": key, "resourceVersion": obj["metadata"]["resourceVersion"]}
    number = int(obj["metadata"].get("annotations", {}).get("eno.azure.io/revision", 0))
    return revision | ({"revision": number} if number else {})
