"""Tells when the Secret of a TargetCluster changes. There is one watch for each namespace that has any."""

import asyncio
from collections import Counter
from collections.abc import Callable

from fleet.engine.index import Index
from fleet.engine.informer import Informer, Name, Source, name_of
from fleet.engine.tasks import end_tasks
from fleet.kube.client import Client
from fleet.kube.kinds import SECRET


class SecretWatch:
    def __init__(self, client: Client, changed: Callable[[str], None]) -> None:
        """`changed` is given the cluster's name. A first list counts, as it may be later than a read."""
        self._client, self._changed = client, changed
        self._secrets: dict[str, Name] = {}
        self._clusters: Index[Name, str] = Index()
        self._counts: Counter[str] = Counter()
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def follow(self, cluster: str, secret: Name | None) -> None:
        if (before := self._secrets.pop(cluster, None)) is not None:
            self._clusters.move(cluster, [before], ())
            self._counts[before[0]] -= 1
        if secret:
            self._secrets[cluster] = secret
            self._clusters.move(cluster, (), [secret])
            self._counts[namespace := secret[0]] += 1
            if namespace not in self._tasks:
                self._tasks[namespace] = asyncio.create_task(self._informer(namespace).run())
        if before and not self._counts[before[0]]:
            del self._counts[before[0]]
            self._tasks.pop(before[0]).cancel()

    async def close(self) -> None:
        await end_tasks(list(self._tasks.values()))

    def _informer(self, namespace: str) -> Informer[Name]:
        return Informer(
            self._client,
            SECRET,
            lambda obj, _: name_of(obj),
            self._observe,
            namespace=namespace,
            metadata_only=True,
        )

    def _observe(self, old: Name | None, new: Name | None, source: Source) -> None:
        if secret := new or old:
            for cluster in self._clusters[secret]:
                self._changed(cluster)
