"""Gives roots their partition label and their finalizer."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from fleet.engine import partitions
from fleet.engine.informer import Informer, Source, typed
from fleet.engine.lost_namespaces import is_root_gone
from fleet.engine.partitions import Key
from fleet.engine.reconcile import DONE, PartitionedKind, Priority, Result, done, priority_of
from fleet.engine.workqueue import WorkQueue
from fleet.kube.client import Client
from fleet.kube.errors import NotFound
from fleet.kube.kinds import Obj
from fleet.kube.meta import Meta, Partial


def home(partitioned: PartitionedKind, meta: Meta, key: str = "", *, spread: bool) -> int:
    """The partition that a root belongs in. `key` is its own partition key, if it has one."""
    if key:
        return partitions.partition_of("", key)
    name = partitioned.spread_name(meta) if spread else meta.name
    return partitions.partition_of(meta.namespace, name, spread=spread)


def intake_patch(
    meta: Meta, partition: int, finalizer: str, labels: Mapping[str, str | None] = {}
) -> Obj | None:
    """The conditional merge patch that a root still needs, if any."""
    changes: Obj = {}
    wanted = {**labels, partitions.LABEL: partitions.label_of(partition)}
    if wrong := {name: value for name, value in wanted.items() if meta.labels.get(name) != value}:
        changes["labels"] = wrong
    if finalizer and finalizer not in meta.finalizers and not meta.deleting:
        changes["finalizers"] = [*meta.finalizers, finalizer]
    return {"metadata": {"resourceVersion": meta.resource_version, **changes}} if changes else None


async def run_intake(
    client: Client, kinds: Sequence[PartitionedKind], is_spread: Callable[[str], bool]
) -> None:
    """The duty that finds roots with a missing or invalid label. A shard corrects any other wrong label."""
    watched: dict[str, tuple[PartitionedKind, Informer[Partial]]] = {}

    async def admit(key: Key, _: Priority) -> Result:
        partitioned, cache = watched[key.kind]
        if root := cache.get(key.namespace, key.name):
            meta, labels = root.metadata, partitioned.own_labels(root)
            partition = home(
                partitioned, meta, partitioned.partition_key(root), spread=is_spread(key.namespace)
            )
            if patch := intake_patch(meta, partition, partitioned.finalizer, labels):
                try:
                    await client.patch(partitioned.kind, key.namespace, key.name, patch)
                    return done("wrote the partition label")
                except NotFound as error:
                    if not await is_root_gone(client, key, error):
                        raise
        return DONE

    def watch(partitioned: PartitionedKind) -> Informer[Partial]:
        kind = f"intake/{partitioned.kind.kind}"

        def observe(old: Partial | None, new: Partial | None, source: Source) -> None:
            if new:
                workqueue.enqueue(Key(kind, new.metadata.namespace, new.metadata.name), priority_of(source))

        cache = Informer(
            client,
            partitioned.kind,
            typed(Partial),
            observe,
            namespace=partitioned.namespace,
            labels=",".join(filter(None, (partitions.UNPARTITIONED, partitioned.labels))),
            metadata_only=True,
        )
        watched[kind] = (partitioned, cache)
        return cache

    workqueue = WorkQueue(admit)
    try:
        async with asyncio.TaskGroup() as group:
            for partitioned in kinds:
                group.create_task(watch(partitioned).run())
    finally:
        await workqueue.close()
