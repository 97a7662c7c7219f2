"""What the parts of the compositions controller share within one shard."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from fleet.compositions.api import Composition, Synthesizer
from fleet.compositions.cached_client import CachedClient
from fleet.compositions.clusters.targets import Targets
from fleet.compositions.inputs.lookups import Lookups
from fleet.compositions.inputs.tracker import Inputs
from fleet.compositions.options import Options
from fleet.compositions.release import Release
from fleet.compositions.runners.interface import Runner
from fleet.compositions.slices.model import Identity, sendable
from fleet.compositions.slices.store import SliceStore
from fleet.compositions.status.writer import StatusWriter
from fleet.compositions.tallies import SYNTHESES
from fleet.engine.apply.applier import Applier
from fleet.engine.apply.cluster import TargetCluster
from fleet.engine.informer import Informer
from fleet.engine.limits import Limit
from fleet.engine.manager import Engine
from fleet.kube.kinds import Kind, Obj, group_of
from fleet.kube.meta import Meta


class Named(Protocol):
    @property
    def api_version(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def name(self) -> str: ...


@dataclass(frozen=True, slots=True)
class Context:
    engine: Engine
    options: Options
    compositions: CachedClient[Composition]
    status: StatusWriter
    synthesizers: Informer[Synthesizer]
    slices: SliceStore
    inputs: Inputs
    runner: Runner
    targets: Targets
    in_force: Callable[[Composition], Synthesizer | None] | None = None
    """Where rollouts are known, it finds the version that produced a composition's output."""
    is_undo: Callable[[Synthesizer], bool] = lambda version: False
    """Whether to run that version takes a rollout in waves back."""
    changed_since_gain: Callable[[Meta], bool] = lambda composition: False
    """Whether this state was written after the shard gained its partition."""

    @property
    def permits(self) -> Limit:
        return self.engine.limiter.limit(SYNTHESES)

    def producer(self, composition: Composition) -> Synthesizer | None:
        """Its refs say which of the current synthesis's inputs were Secrets."""
        if self.in_force:
            return self.in_force(composition)
        return self.synthesizers.get("", composition.spec.synthesizer.name)

    def applier_for(self, composition: Meta) -> Applier:
        """With the rights that the composition's resources are read and written with. Raises ClusterAway."""
        applier, user = self.targets.applier(composition), self.options.user_for(composition.namespace)
        return applier.acting_as(user) if user else applier

    def cluster_of(self, composition: Meta) -> TargetCluster:
        """With Fleet's own rights. Raises ClusterAway."""
        return self.targets.applier(composition).cluster

    async def secrets(self, composition: Composition) -> list[Obj]:
        """Those that the current synthesis read. Raises NotAllowed if they cannot be had any more."""
        looked_up_in = self.applier_for(composition.metadata).cluster.client
        return await self.inputs.secrets(composition, self.producer(composition), looked_up_in)

    def release(self, composition: Composition) -> Release:
        meta, cluster = composition.metadata, self.applier_for(composition.metadata).cluster
        slices = partial(self.slices.peek, meta, composition.status.current_synthesis)

        async def stored(kind: Kind, namespace: str, name: str) -> Obj | None:
            wanted = Identity(kind.group, kind.kind, namespace, name)
            for slice_ in await slices():
                for each in slice_.resources:
                    is_applied = not (each.deleted or each.patch or each.fault or each.directives.hook)
                    if is_applied and self.identify(meta, each) == wanted:
                        return sendable(each.obj())
            return None

        lookups = Lookups(cluster.client, cluster.discovery, composition, self.options, stored)
        return Release(cluster.client, lookups, composition, slices)

    def identify(self, composition: Meta, item: Named) -> Identity:
        """A kind that discovery has not shown yet is taken for namespaced."""
        applier = self.targets.applier_if_any(composition)
        kind = applier.cluster.discovery.cached(item.api_version, item.kind) if applier else None
        namespace = item.namespace or composition.namespace if kind is None or kind.namespaced else ""
        return Identity(group_of(item.api_version), item.kind, namespace, item.name)

    def identifier(self, composition: Meta) -> Callable[[Named], Identity]:
        return partial(self.identify, composition)
