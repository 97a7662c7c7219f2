"""The life of an actor's process, whichever runtime started it.

Each role imports its own parts: a shard has no use for numpy, nor the coordinator for the engine.
"""

import ctypes
import gc
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from actors.environment import ActorEnvironment
from actors.identity import this_process
from actors.messages import DRIVER, Message, MessageSender, Scrape, Snapshot, Started
from actors.runtimes.runtime import ActorSpec
from fleet import logs
from fleet.errors import UserError
from fleet.kube.client import Client, connect
from fleet.kube.lease import Leases

log = logging.getLogger(__name__)

Receiver: TypeAlias = Callable[[Message], Message | None]

_M_MMAP_THRESHOLD = -3


class ActorProcess:
    def __init__(self, role: ActorSpec, sender: MessageSender) -> None:
        self.receive: Receiver = lambda message: None
        """Takes a message, and returns the reply if there is one."""
        self._role = role
        self._sender = sender
        # Its name in the User-Agent lets an audit log say which shard made a request.
        self._connect = partial(connect, role.settings.cluster, agent=f"fleet/{role.name}")

    async def run(self) -> None:
        """Never raises: a failure is logged, and the driver starts a replacement."""
        gc.set_threshold(10_000)  # Neither the imports nor a reconcile leave many cycles.
        role, settings = self._role, self._role.settings
        title = "coordinator" if role.slot is None else f"shard-{role.slot}"
        logs.configure(settings.log_level, settings.log_format, title)
        try:
            await (self._coordinate() if role.slot is None else self._serve())
        except UserError as error:
            log.error("%s", error)
        except Exception:
            log.exception("failed")

    async def _coordinate(self) -> None:
        # Or numpy starts a thread for each core, and they spin for a while. Placement uses none of them.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        from actors.coordinator.shell import CoordinatorShell

        role = self._role
        async with self._connect() as client:
            shell = CoordinatorShell(
                role.name, role.driver, role.policy, self._sender, self._environment(client)
            )
            self._open(shell.receive)
            await shell.run()

    async def _serve(self) -> None:
        from fleet.engine.metrics import count_request

        # The Leases have a connection of their own, which no backlog of other requests can delay.
        async with self._connect(observe=count_request) as client:
            await self._run_shard(self._environment(client))

    async def _run_shard(self, env: ActorEnvironment) -> None:
        from actors.shard.shell import ShardShell
        from fleet.engine.limits import LimiterClient
        from fleet.engine.manager import Engine
        from fleet.engine.metrics import REGISTRY, count_request

        role, settings = self._role, self._role.settings
        limiter = LimiterClient(role.policy.paces)
        shell = ShardShell(
            role.name, role.driver, role.policy.timing, role.policy.limits, limiter, self._sender, env
        )

        def receive(message: Message) -> Message | None:
            if isinstance(message, Scrape):
                return Snapshot(list(REGISTRY.collect()))
            shell.receive(message)
            return None

        async with self._connect(observe=count_request, gate=shell.gate, coalesce=True) as client:

            def share_qps(shards: int) -> None:
                client.qps = settings.qps / shards

            share_qps(role.shards)
            shell.on_shards = share_qps
            engine = Engine(
                client, settings.controllers, limiter, cluster=settings.cluster, namespace=settings.namespace
            )
            engine.on_restore = shell.restored
            gc.freeze()  # What is loaded now lives as long as the shard.
            _map_large_buffers()
            self._open(receive)
            await shell.run(engine)

    def _environment(self, client: Client) -> ActorEnvironment:
        role = self._role
        return ActorEnvironment(Leases(client, role.settings.namespace, role.policy.timing.request))

    def _open(self, receive: Receiver) -> None:
        self.receive = receive
        self._sender.send(DRIVER, Started(this_process()))


def _map_large_buffers() -> None:
    """uvloop gives each TLS connection 256 KiB, and uses little of it. On the heap, all would be resident."""
    with suppress(AttributeError):  # Only glibc has the option, or needs it.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 256 * 1024)
