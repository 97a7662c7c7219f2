"""One shard's connection to a remote cluster: it connects, probes, keeps an inventory, and comes back."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from fleet.engine.apply.applier import Applier
from fleet.engine.apply.cluster import TargetCluster
from fleet.engine.apply.liveness import Identity, Liveness
from fleet.engine.settings import Settings
from fleet.engine.tasks import end_tasks
from fleet.errors import UserError
from fleet.kube.client import Client
from fleet.kube.config import Cluster
from fleet.kube.errors import Forbidden, KubeError, Unauthorized, Unreachable


class Trouble(NamedTuple):
    reason: str
    message: str


class RemoteHost(Protocol):
    """What a connection needs of whoever uses it."""

    async def credentials(self) -> Cluster:
        """Raises UserError if there are none that can be used."""

    def accepts(self, identity: Identity) -> bool:
        """Whether that is the cluster that was meant. Call `RemoteCluster.review` if the answer changes."""

    def cluster_on(self, client: Client) -> TargetCluster: ...

    def changed(self) -> None:
        """Something that the connection shows may have changed."""

    def closing(self) -> None:
        """Its Applier is about to go."""


class RemoteCluster:
    def __init__(
        self,
        client: Client,
        settings: Settings,
        host: RemoteHost,
        turn: Callable[[], Awaitable[None]],
        *,
        identifies: bool,
    ) -> None:
        """`client` is that of the roots' cluster. `turn` paces the first lists of all remote clusters."""
        self.trouble: Trouble | None = None
        """Why it is away. A blip is none."""
        self.applier: Applier | None = None
        self._client, self._settings, self._host = client, settings, host
        self._turn, self._identifies = turn, identifies
        self._liveness: Liveness | None = None
        self._wanted = self._covered = frozenset[int]()
        self._reviewed = asyncio.Event()
        self._attempts: asyncio.Task[None] | None = None
        self._failing_since: float | None = None
        self._failures = 0

    @property
    def identity(self) -> Identity | None:
        """Of the cluster that answers now."""
        return self._liveness.identity if self._liveness and self._liveness.is_up else None

    @property
    def is_slow(self) -> bool:
        return self._liveness is not None and self._liveness.slow.is_slow

    def serves(self, partition: int) -> bool:
        return partition in self._covered and self.identity is not None

    def cover(self, wanted: frozenset[int]) -> None:
        """The partitions whose resources it is to watch. With none, it only probes."""
        if wanted != self._wanted:
            self._wanted = wanted
            self._covered &= wanted
            self.review()

    def review(self) -> None:
        self._reviewed.set()

    def reconnect(self) -> None:
        if self._attempts:
            self._attempts.cancel()

    async def run(self) -> None:
        while True:
            attempts = self._attempts = asyncio.create_task(self._keep_trying())
            try:
                await asyncio.wait([attempts])
            finally:
                await end_tasks([attempts])
            if not attempts.cancelled():
                attempts.result()

    async def _keep_trying(self) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            began = clock()
            try:
                cluster = await self._credentials()
                began = clock()
                async with self._client.beside(cluster) as client:
                    await self._follow(client)
            except (KubeError, UserError) as error:
                if self._failing_since is None:
                    self._failing_since = began
                lasts = clock() >= self._failing_since + self._settings.outage_seconds
                if lasts or isinstance(error, UserError):
                    self._note(_trouble(error))
            await self._back_off()

    async def _credentials(self) -> Cluster:
        """That the cluster which holds them is out of reach says nothing about this one."""
        while True:
            with suppress(Unreachable):
                return await self._host.credentials()
            await self._back_off()

    async def _back_off(self) -> None:
        self._failures += 1
        await asyncio.sleep(self._settings.reconnects.after(self._failures) * random.uniform(0.5, 1))

    def _note(self, trouble: Trouble) -> None:
        """One outage can fail in many words, and only another kind of failure is news."""
        is_same = self.trouble is not None and self.trouble.reason == trouble.reason == "Unreachable"
        if not is_same and trouble != self.trouble:
            self.trouble = trouble
            self._host.changed()

    async def _follow(self, client: Client) -> None:
        liveness = self._liveness = Liveness(client, self._settings, identifies=self._identifies)
        try:
            await liveness.probe()
            self._failing_since, self.trouble, self._failures = None, None, 0
            async with asyncio.TaskGroup() as group:
                group.create_task(self._serve(client, liveness))
                while True:
                    self._host.changed()
                    await liveness.probe()
        except ExceptionGroup as failures:
            self._failing_since = liveness.failing_since or asyncio.get_running_loop().time()
            raise failures.exceptions[0] from None
        finally:
            liveness.close()
            self._liveness = None

    async def _serve(self, client: Client, liveness: Liveness) -> None:
        def is_wanted() -> bool:
            self._reviewed.clear()
            return bool(self._wanted and liveness.identity and self._host.accepts(liveness.identity))

        while True:
            while not is_wanted():
                await self._reviewed.wait()
            await self._turn()
            cluster = self._host.cluster_on(client)
            cluster.liveness, held = liveness, frozenset[int]()
            async with cluster.watching():
                self.applier = Applier(cluster)
                try:
                    while is_wanted():
                        cluster.inventory.drop(held - self._wanted)
                        await cluster.inventory.gain(held := self._wanted)
                        self._covered = held if held is self._wanted else held & self._wanted
                        self._host.changed()
                        await self._reviewed.wait()
                finally:
                    self.applier, self._covered = None, frozenset()
                    self._host.closing()


def _trouble(error: KubeError | UserError) -> Trouble:
    if isinstance(error, UserError):
        return Trouble("InvalidCredentials", str(error))
    if isinstance(error, Unauthorized | Forbidden):
        return Trouble("Refused", f"it refuses the credentials: {error}")
    return Trouble("Unreachable", str(error))
