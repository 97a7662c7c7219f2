"""The inputs of a composition, as they are now."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from fleet.compositions.api import Composition, Ref, RefResource
from fleet.explain.inquiry import ClusterReader
from fleet.kube.errors import KubeError
from fleet.kube.kinds import SECRET, Obj
from fleet.ui.cache import FleetCache


class Input(NamedTuple):
    ref: Ref
    namespace: str
    name: str
    state: str
    obj: Obj | None = None
    """Only its metadata, unless it is a Secret."""

    def shown(self) -> Obj:
        names = {"kind": self.ref.resource.kind, "namespace": self.namespace, "name": self.name}
        return {"key": self.ref.key, "optional": self.ref.optional, "state": self.state} | names


async def read_inputs(cache: FleetCache, home: ClusterReader, composition: Composition) -> list[Input]:
    """Without the right to read the Synthesizer, only the bindings are known, and not their kinds."""
    live = cache.synthesizers.informer.get("", composition.spec.synthesizer.name)
    refs = live.spec.refs if live else [Ref(key=each.key) for each in composition.spec.bindings]
    return await asyncio.gather(*(_read(home, composition, ref) for ref in refs))


async def _read(home: ClusterReader, composition: Composition, ref: Ref) -> Input:
    named = next((b.resource for b in reversed(composition.spec.bindings) if b.key == ref.key), ref.resource)
    known = Input(ref, named.namespace or composition.metadata.namespace, named.name, "unreadable")
    if not named.name:
        return known._replace(namespace="", state="unbound")
    with suppress(KubeError):
        if ref.resource != RefResource():
            kind = await home.discovery.find(f"{ref.resource.kind}.{ref.resource.group}".rstrip("."))
            known = known if kind.namespaced else known._replace(namespace="")
            obj = await home.client.find(kind, known.namespace, named.name, metadata_only=kind != SECRET)
            return known._replace(state="present" if obj else "missing", obj=obj)
    return known
