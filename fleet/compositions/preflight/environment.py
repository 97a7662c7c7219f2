"""The env of the compositions controller, put together around a client that cannot write."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fleet.compositions.api import COMPOSITION, SYNTHESIZER, Composition, Synthesizer, parse
from fleet.compositions.cached_client import CachedClient
from fleet.compositions.clusters.targets import Targets
from fleet.compositions.context import Context
from fleet.compositions.controller import FIELD_MANAGER
from fleet.compositions.dependencies import Dependencies
from fleet.compositions.inputs.tracker import Inputs
from fleet.compositions.options import Options
from fleet.compositions.preflight.dry_run_client import DryRunClient
from fleet.compositions.runners.by_image import RunnerByImage
from fleet.compositions.slices.store import SliceStore
from fleet.compositions.status.writer import StatusWriter
from fleet.engine.apply.cluster import TargetCluster
from fleet.engine.apply.inventory import Inventory
from fleet.engine.apply.owner_claims import Claimant
from fleet.engine.apply.registry import TargetClusters
from fleet.engine.events import Events
from fleet.engine.informer import Informer, Source
from fleet.engine.limits import LimiterClient
from fleet.engine.manager import Engine
from fleet.engine.partitions import Key
from fleet.engine.tasks import end_tasks
from fleet.kube.client import Client
from fleet.kube.config import Cluster
from fleet.kube.kinds import Kind
from fleet.kube.meta import Meta


class DryRunEnv(NamedTuple):
    client: DryRunClient
    context: Context
    dependencies: Dependencies


def key_of(kind: Kind, meta: Meta) -> Key:
    return Key(kind.kind, meta.namespace, meta.name)


class _NoEvents(Events):
    def emit(self, kind: Kind, meta: Meta, reason: str, message: str, *, warning: bool = True) -> None:
        pass


class _NoInventory(Inventory):
    async def watches(self, kind: Kind) -> bool:
        return False


class _DryRunCluster(TargetCluster):
    """Keeps nothing of a resource, so that memory does not grow with their sizes."""

    def __init__(
        self, engine: Engine, options: Options, compositions: Informer[Composition], client: Client | None
    ) -> None:
        super().__init__(engine, FIELD_MANAGER, inventory=_NoInventory(engine), client=client)
        self.migrates = bool(options.migrating_field_managers)
        self._compositions = compositions

    async def exists(self, claimant: Claimant) -> bool:
        known = self._compositions.get(claimant.key.namespace, claimant.key.name)
        return (known is not None and known.metadata.uid == claimant.uid) or await super().exists(claimant)


@asynccontextmanager
async def dry_run_env(client: DryRunClient, cluster: Cluster, options: Options) -> AsyncIterator[DryRunEnv]:
    """An engine that holds no partition and runs no key, with all compositions in its cache."""
    async with (
        client.beside(options.remote) if options.remote else nullcontext(None) as remote,
        _running(client, remote, cluster, replace(options, remote=None)) as env,
    ):
        yield env


@asynccontextmanager
async def _running(
    client: DryRunClient, remote: Client | None, cluster: Cluster, options: Options
) -> AsyncIterator[DryRunEnv]:
    engine = Engine(client, (), LimiterClient(), cluster=cluster, namespace="")
    engine.events = _NoEvents(client)
    await engine.workqueue.close()

    def observe(old: Composition | None, new: Composition | None, _: Source) -> None:
        if either := new or old:
            dependencies.observe(key_of(COMPOSITION, either.metadata), old, new)

    scope = options.composition_namespace
    cache = Informer(client, COMPOSITION, lambda obj, _: parse(obj, Composition), observe, namespace=scope)
    stored = CachedClient(engine, engine.add(cache), Composition)
    cluster_on = partial(_DryRunCluster, engine, options, cache)
    clusters = engine.add(TargetClusters(engine, cluster_on(remote)))
    context = Context(
        engine=engine,
        options=options,
        compositions=stored,
        status=StatusWriter(stored),
        synthesizers=engine.add(
            Informer(client, SYNTHESIZER, lambda obj, _: parse(obj, Synthesizer), lambda *_: None)
        ),
        slices=SliceStore(engine, stored, options),
        inputs=Inputs(engine, options),
        runner=RunnerByImage(options.runners),
        targets=Targets(engine, options, clusters, cluster_on),
    )
    dependencies = Dependencies(context)

    tasks = [asyncio.create_task(engine.run()), asyncio.create_task(engine.gain(frozenset()))]
    try:
        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()
        yield DryRunEnv(client, context, dependencies)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        await end_tasks(tasks)
