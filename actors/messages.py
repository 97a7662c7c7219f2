"""What the driver, the coordinator and the shards say to each other.

A message states the sender's present state, not a change. So it can be lost, late or repeated: the
receiver keeps the one with the highest sequence number, and the next one repairs any loss.
"""

from typing import TYPE_CHECKING, Final, Protocol, TypeAlias

from msgspec import Struct

from actors.identity import Process
from actors.leases import Figures, Tallies
from fleet.engine.limits import Bid, Grants, Usage

if TYPE_CHECKING:  # The coordinator keeps no metrics.
    from prometheus_client import Metric

DRIVER: Final = "driver"
"""The address of an actor's own driver. Every other address is an actor's name."""


class Load(Struct, frozen=True, eq=False):
    """Of each synced partition: its roots, and its seconds of work in the last `elapsed`."""

    partitions: list[int]
    objects: list[int]
    seconds: list[float]
    elapsed: float
    clusters: list[int]
    """The target clusters that it talks to."""


class ShardReport(Struct, frozen=True, kw_only=True):
    """From a shard to the coordinator, which replies with its orders."""

    shard: str
    epoch: int
    sequence: int
    revision: int
    """Of the last orders that arrived."""
    held: frozenset[int]
    """Every partition that the shard's Lease records, or may come to record by a write under way."""
    synced: frozenset[int]
    limits: dict[str, Usage] = {}
    paces: dict[str, Bid] = {}
    tallies: Tallies = {}
    load: Load | None = None


class Orders(Struct, frozen=True, kw_only=True):
    """From the coordinator to a shard."""

    coordinator: str
    epoch: int
    sequence: int
    revision: int
    """Changes when the coordinator needs to hear that these orders have arrived."""
    partitions: frozenset[int] | None
    """None, until the coordinator has heard from the shard, means to carry on."""
    shards: int
    grants: dict[str, Grants] = {}
    slots: dict[str, int] = {}
    totals: Tallies = {}


class RunningShard(Struct, frozen=True):
    """A running shard. A slot outlives its shards; a name does not."""

    slot: int
    process: Process


class Capacity(Struct, frozen=True):
    """How many shards have a core to themselves, and how many fit at all."""

    cores: int
    shards: int


class Roster(Struct, frozen=True):
    """From the driver to the coordinator."""

    sequence: int
    running: dict[str, RunningShard]
    exited: frozenset[str]
    """Shards whose process is known to have exited. Of any other that is not running, nothing is known."""
    shards: int
    capacity: Capacity


class Heartbeat(Struct, frozen=True):
    """The coordinator's reply to a roster. It shows that it is not frozen."""

    roster: int


class ShardFigures(Struct, frozen=True):
    slot: int
    partitions: int
    objects: int
    load: float


class Summary(Struct, frozen=True):
    """From the coordinator to the driver."""

    sequence: int
    figures: Figures
    shards: tuple[ShardFigures, ...]
    dismissed: frozenset[str]
    """Shards that the driver should end."""
    moves: int
    """Partitions that changed hands under this coordinator."""


class Started(Struct, frozen=True):
    """An actor's first words to the driver."""

    process: Process


class Restored(Struct, frozen=True):
    """From a shard to the driver: the API server no longer has a state that it once showed."""


class Stop(Struct, frozen=True):
    """From the driver to a shard: finish your work, release your Lease and exit."""


class Scrape(Struct, frozen=True):
    """From the driver to a shard, which replies with a snapshot."""


class Snapshot(Struct, frozen=True):
    metrics: list["Metric"]


Message: TypeAlias = (
    ShardReport | Orders | Roster | Heartbeat | Summary | Started | Restored | Stop | Scrape | Snapshot
)


class MessageSender(Protocol):
    def send(self, to: str, message: Message) -> None:
        """Never blocks, and promises nothing."""
