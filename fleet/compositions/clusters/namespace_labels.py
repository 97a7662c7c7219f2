"""The labels of all namespaces. They are watched from the first time that a selector needs them."""

import asyncio
import sys
from collections.abc import Callable, Mapping

from fleet.engine.index import Index
from fleet.engine.informer import Informer, Source
from fleet.engine.manager import Engine, Service
from fleet.engine.partitions import Key
from fleet.kube.kinds import NAMESPACE, Obj

_Record = tuple[str, dict[str, str]]


class NamespaceLabels:
    def __init__(self, engine: Engine, changed: Callable[[Key], None]) -> None:
        """`changed` is given each composition that has asked for labels that are now others."""
        self._changed = changed
        self._cache = Informer(engine.client, NAMESPACE, _parse, self._observe, metadata_only=True)
        self._askers: Index[str, Key] = Index()
        self._is_needed = asyncio.Event()
        engine.add(Service(self._run))

    @property
    def is_synced(self) -> bool:
        return self._cache.synced.is_set()

    def of(self, key: Key) -> Mapping[str, str] | None:
        """None while they are not known."""
        self._is_needed.set()
        self._askers.move(key, (), [key.namespace])
        record = self._cache.get("", key.namespace)
        return record[1] if record else None

    def forget(self, key: Key) -> None:
        self._askers.move(key, [key.namespace], ())

    async def _run(self) -> None:
        await self._is_needed.wait()
        await self._cache.run()

    def _observe(self, old: _Record | None, new: _Record | None, source: Source) -> None:
        if (either := new or old) and old != new:
            for key in self._askers[either[0]]:
                self._changed(key)


def _parse(obj: Obj, _: _Record | None) -> _Record:
    meta = obj["metadata"]
    return meta["name"], {sys.intern(k): sys.intern(v) for k, v in (meta.get("labels") or {}).items()}
