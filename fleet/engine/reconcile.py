"""The contract between the engine and a controller: a Reconciler, and the Result that it returns."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import IntEnum
from math import inf
from typing import Final, Generic, TypeVar

import msgspec

from fleet.engine.informer import Source
from fleet.engine.partitions import Key
from fleet.engine.store import Codec
from fleet.kube.kinds import Kind, Obj
from fleet.kube.meta import Meta, Partial

R = TypeVar("R", bound=Partial)


class Priority(IntEnum):
    URGENT = 0
    """The key holds something that others wait for, such as a permit."""
    FRESH = 1
    RESYNC = 2


def priority_of(source: Source) -> Priority:
    return Priority.RESYNC if source is Source.LIST else Priority.FRESH


class Result(msgspec.Struct, frozen=True, gc=False):
    """How a reconcile ended, unless it raised. `a | b` has the earlier timer and the reasons of both."""

    after: float = inf
    """The seconds after which the key is enqueued again, unless an event does that sooner."""
    priority: Priority = Priority.FRESH
    reasons: tuple[str, ...] = ()
    """What the reconcile did and waits for. They go to the debug log, so they quote no Secret."""

    def __or__(self, other: "Result") -> "Result":
        if other is DONE:
            return self
        first = other if (other.after, other.priority) < (self.after, self.priority) else self
        return Result(first.after, first.priority, self.reasons + other.reasons)

    def __str__(self) -> str:
        timer = "done" if self.after == inf else f"requeue after {max(self.after, 0):.1f} s"
        return "; ".join((*dict.fromkeys(filter(None, self.reasons)), timer))


DONE: Final = Result()


def done(reason: str) -> Result:
    """Set no timer: an event enqueues the key when there is more to do."""
    return Result(reasons=(reason,))


def requeue_after(seconds: float, reason: str, priority: Priority = Priority.FRESH) -> Result:
    return Result(seconds, priority, (reason,))


class PartitionedKind:
    """A kind whose objects get a partition label from intake."""

    kind: Kind
    finalizer: str = ""
    """The engine adds it to a root before the first reconcile, unless the root is being deleted."""
    namespace: str = ""
    labels: str = ""
    """With `namespace`, narrows the objects that are handled."""

    def spread_name(self, meta: Meta) -> str:
        """The name that places an object in a namespace that is spread over all partitions."""
        return meta.name

    def partition_key(self, obj: Partial) -> str:
        """What places an object in place of its namespace, if anything. Intake has only its metadata."""
        return ""

    async def read_partition_key(self, obj: Partial) -> str:
        """The same from the server, so that shards whose caches differ do not pass a root back and forth."""
        return self.partition_key(obj)

    def own_labels(self, obj: Partial) -> Mapping[str, str | None]:
        """Further labels that are kept right with the partition label. None stands for an absent one."""
        return {}


class Reconciler(PartitionedKind, ABC, Generic[R]):
    codec: Codec[R] | None = None
    is_pause_parent: bool = False
    """Whether a root of this kind is ever among the `pause_parents` of another."""
    optional: bool = False
    """Whether a partition is served while this kind cannot be listed. False if it records work in flight."""
    has_own_inventory: bool = False
    """Whether the resources of these roots are in an inventory of their own, which the others ignore."""
    cancels_on_pause: bool = True
    """If false, a pause does not cancel a reconcile, which must end by itself once a write raises Paused."""

    @abstractmethod
    def parse(self, obj: Obj) -> R: ...

    @abstractmethod
    async def reconcile(self, key: Key, root: R | None) -> Result:
        """Bring one root in order. Never runs twice at once for a key; an exception retries it with back-off.

        `root` is None when this shard does not hold it: it is gone, or it is another shard's.
        """

    def is_settled(self, root: R) -> bool:
        """Whether a root that has only now been labelled can wait behind fresh work, as in a take-over."""
        return False

    def pause_parents(self, root: R) -> tuple[Key, ...]:
        """The objects whose pause is also this root's, its namespace aside."""
        return ()

    def observe(self, key: Key, old: R | None, new: R | None) -> None:
        """Keep indexes in step with the cache. Runs for every change, before any reconcile sees it."""

    def key(self, meta: Meta) -> Key:
        return Key(self.kind.kind, sys.intern(meta.namespace), meta.name)
