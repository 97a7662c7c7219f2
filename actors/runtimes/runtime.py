"""What a driver needs of a runtime."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

from actors.coordinator.policy import CoordinatorPolicy
from actors.messages import Capacity, Message
from actors.settings import FleetSettings

Inbox: TypeAlias = Callable[[Message], None]


@dataclass(frozen=True)
class ActorSpec:
    """All that an actor is told when it starts."""

    name: str
    driver: str
    slot: int | None
    """None for the coordinator."""
    shards: int
    settings: FleetSettings
    policy: CoordinatorPolicy


class ActorHandle(Protocol):
    """A driver's handle on one actor."""

    def send(self, message: Message) -> None: ...

    def kill(self) -> None: ...

    async def wait(self) -> bool:
        """Returns when the actor is lost: True if its process is known to have exited."""


class Runtime(Protocol):
    @property
    def capacity(self) -> Capacity: ...

    def spawn(self, role: ActorSpec, inbox: Inbox) -> ActorHandle: ...

    async def watch(self) -> None:
        """Raises when the runtime can run no more actors."""


def socket_folder() -> Path:
    """A new folder that only this user can enter, with a path short enough for the Unix sockets in it."""
    short = len(os.fsencode(tempfile.gettempdir())) <= 12
    return Path(tempfile.mkdtemp(prefix="fleet-", dir=None if short else "/tmp"))
