"""The controller that serves Eno's API.

What only a shard runs is imported where it is used: the driver loads this module too.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from fleet.compositions.api import COMPOSITION, SLICE, SYMPHONY, SYNTHESIZER
from fleet.compositions.clusters.api import TARGET_CLUSTER, cluster_definition
from fleet.compositions.crds import definitions
from fleet.compositions.options import Options
from fleet.compositions.packages.api import PACKAGE, package_definition
from fleet.compositions.runners.pod.manifest import POD
from fleet.compositions.sets.api import COMPOSITION_SET, set_definition
from fleet.compositions.tallies import ROLLOUT, SYNTHESES
from fleet.engine.controller import EngineController, Need
from fleet.kube.client import Client
from fleet.kube.discovery import API_SERVICE
from fleet.kube.kinds import CONFIG_MAP, CRD, EVENT, NAMESPACE, SECRET, STORAGE_CLASS, Kind, Obj

if TYPE_CHECKING:
    from fleet.compositions.runners.by_image import RunnerByImage
    from fleet.engine.apply.cluster import TargetCluster
    from fleet.engine.manager import Engine

FIELD_MANAGER = "eno"
"""Eno's own, so that a take-over leaves no field with a manager that is gone."""

_SERVICE_ACCOUNT = Kind("", "v1", "ServiceAccount", "serviceaccounts")
_READ = ("get", "list", "watch")


@dataclass(frozen=True)
class Compositions(EngineController):
    options: Options

    def install(self, engine: "Engine") -> None:
        from fleet.compositions.brake import check as brake
        from fleet.compositions.clusters.controller import ClusterController
        from fleet.compositions.clusters.targets import Targets
        from fleet.compositions.diff.server import DiffServer
        from fleet.compositions.packages.controller import PackageController
        from fleet.compositions.packages.runner import PackageRunner
        from fleet.compositions.packages.sources.cache import SourceCache
        from fleet.compositions.reconciler import CompositionReconciler
        from fleet.compositions.runners.by_image import RunnerByImage
        from fleet.compositions.runners.pod.runner import PodRunner
        from fleet.compositions.sets.controller import SetController
        from fleet.compositions.symphonies.reconciler import SymphonyReconciler
        from fleet.engine.apply.registry import TargetClusters
        from fleet.engine.manager import Duty, Service
        from fleet.engine.metadata import MetadataInformer

        in_pods = self.options.runners.runner == "pod"
        pods = PodRunner(engine, self.options.pods, self.options.synthesis_timeout) if in_pods else None
        sources = SourceCache(engine.client, self.options)
        runners = RunnerByImage(self.options.runners, pods, PackageRunner(self.options.runners, sources))
        engine.add(Service(partial(_close_at_end, runners)))
        cluster_on = partial(self._cluster_on, engine)
        clusters = engine.add(TargetClusters(engine, cluster_on(None)))
        targets = engine.add(Targets(engine, self.options, clusters, cluster_on))
        engine.add(Service(ClusterController(engine, self.options, targets).run))
        compositions = CompositionReconciler(engine, self.options, runners, targets)
        if pods:
            compositions.context.synthesizers.handlers.append(pods.warm.observe)
        symphonies = SymphonyReconciler(compositions.context)
        compositions.observers.append(symphonies.observe_composition)
        compositions.observers.append(partial(brake.count_holds, engine.holds))
        compositions.observers.append(partial(brake.sum_holds, engine.tally))
        engine.holds.declare(brake.CAUSE)
        engine.pauses.follow(engine.add(MetadataInformer(engine.client, SYNTHESIZER)))
        engine.add(Duty(PackageController(compositions.context, sources).run))
        engine.add(Duty(SetController(compositions.context).run))
        engine.add(Service(DiffServer(compositions.context).run))

    def _cluster_on(self, engine: "Engine", client: Client | None) -> "TargetCluster":
        from fleet.compositions.apply.job_watch import InventoryWithJobs
        from fleet.engine.apply.cluster import TargetCluster

        cluster = TargetCluster(engine, FIELD_MANAGER, inventory=InventoryWithJobs(engine), client=client)
        cluster.migrates = bool(self.options.migrating_field_managers)
        return cluster

    def crds(self) -> Sequence[Obj]:
        return [*definitions(), package_definition(), set_definition(), cluster_definition()]

    def needs(self) -> Sequence[Need]:
        scope = self.options.composition_namespace
        return [
            Need(SYNTHESIZER, _READ),
            Need(COMPOSITION, (*_READ, "create", "patch", "delete"), namespace=scope),
            Need(COMPOSITION, ("list", "watch")),
            Need(SLICE, (*_READ, "create", "patch", "delete"), namespace=scope),
            Need(SYMPHONY, (*_READ, "patch"), namespace=scope),
            *(Need(kind, ("update",), "status", scope) for kind in (COMPOSITION, SLICE, SYMPHONY)),
            Need(NAMESPACE, _READ),
            Need(CRD, _READ),
            Need(API_SERVICE, ("list",)),
            Need(STORAGE_CLASS, ("get",)),
            Need(EVENT, ("create",), namespace=scope),
            Need(CONFIG_MAP, (*_READ, "create", "update", "delete"), namespace=self.options.namespace),
            Need(SECRET, (*_READ, "create"), namespace=self.options.namespace),
            Need(PACKAGE, _READ, if_served=PACKAGE),
            Need(COMPOSITION_SET, (*_READ, "patch"), if_served=COMPOSITION_SET),
            *(Need(kind, ("update",), "status", if_served=kind) for kind in (PACKAGE, COMPOSITION_SET)),
            *(Need(SYNTHESIZER, ("create", "patch"), if_served=kind) for kind in (PACKAGE, COMPOSITION_SET)),
            Need(SYNTHESIZER, ("delete",), if_served=COMPOSITION_SET),
            Need(TARGET_CLUSTER, (*_READ, "patch"), if_served=TARGET_CLUSTER),
            Need(TARGET_CLUSTER, ("update",), "status", if_served=TARGET_CLUSTER),
            *self._pod_needs(),
            *self._identity_needs(),
        ]

    def _identity_needs(self) -> Sequence[Need]:
        name, scope = self.options.impersonate, self.options.composition_namespace
        return [Need(_SERVICE_ACCOUNT, ("impersonate",), namespace=scope, name=name)] if name else ()

    def _pod_needs(self) -> Sequence[Need]:
        if self.options.runners.runner != "pod":
            return ()
        pods = self.options.pods
        verbs = ("list", "watch", "create", "delete", *(["patch"] if pods.keep_failed else []))
        return Need(POD, verbs, namespace=pods.namespace), Need(SECRET, ("create",), namespace=pods.namespace)

    def limits(self) -> Mapping[str, int]:
        return {SYNTHESES: self.options.concurrency_limit}

    def paces(self) -> Mapping[str, float]:
        return {ROLLOUT: self.options.rollout_cooldown}


async def _close_at_end(runners: "RunnerByImage") -> None:
    from fleet.compositions.synthesis.parser_worker import close_parsers

    try:
        await asyncio.Future()
    finally:
        await close_parsers()
        await runners.close()
