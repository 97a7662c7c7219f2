"""The clusters that a controller writes to: the one with its roots, and any remote ones."""

import asyncio
import logging

from fleet.engine.apply.applier import Applier
from fleet.engine.apply.cluster import TargetCluster
from fleet.engine.apply.remote import RemoteCluster
from fleet.engine.manager import Engine
from fleet.engine.tasks import periodically

log = logging.getLogger(__name__)

_ABANDONED = "fleet_abandoned_resources{manager}"


class TargetClusters:
    def __init__(self, engine: Engine, local: TargetCluster) -> None:
        self.local = Applier(local)
        self.remote: dict[str, RemoteCluster] = {}
        """Whoever puts one here runs it."""
        self._engine = engine
        self._cluster = local
        self._abandoned: set[str] = set()
        engine.tally(_ABANDONED)[local.manager] += 0  # So that the series exists before the first scan.

    async def run(self) -> None:
        settings = self._engine.settings
        async with self._cluster.watching():
            await periodically(self._report_abandoned, settings.first_scan_seconds, settings.scan_seconds)

    async def gain(self, wanted: frozenset[int]) -> None:
        await self._cluster.inventory.gain(wanted)

    def drop(self, lost: frozenset[int]) -> None:
        self._cluster.inventory.drop(lost)

    async def _report_abandoned(self) -> None:
        """Log, once each, the resources whose claimant is gone. They stay until some root adopts them."""
        abandoned = set()
        for applier in filter(None, (self.local, *(each.applier for each in self.remote.values()))):
            cluster = applier.cluster
            for index, (address, seen) in enumerate(cluster.inventory):
                if index % 250 == 0:
                    await asyncio.sleep(0)
                if not seen.claimant or seen.deleting or await cluster.exists(seen.claimant):
                    continue
                if seen is cluster.inventory.get(address):
                    abandoned.add(seen.uid)
                    if seen.uid not in self._abandoned:
                        where = f"{address} on {cluster.client.server}" if cluster.is_remote else address
                        log.warning("%s is claimed by %s, which no longer exists", where, seen.claimant.key)
        self._abandoned = abandoned
        self._engine.tally(_ABANDONED)[self._cluster.manager] = len(abandoned)
