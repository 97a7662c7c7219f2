"""What a preview finds out about a composition. Every text here is safe to show."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from fleet.kube.meta import Record


class DiffVerdict(StrEnum):
    """The gravest first."""

    UNKNOWN = "unknown"
    """The preview itself failed."""
    DELETES = "deletes"
    FAILS = "fails"
    CHANGES = "changes"
    SKIPPED = "skipped"
    """A rollout would pass it by."""
    UNCHANGED = "unchanged"
    UNSAMPLED = "unsampled"


class DiffAction(StrEnum):
    """The gravest first."""

    DELETE = "delete"
    RELEASE = "release"
    """The object stays, and is no longer kept in place."""
    CREATE = "create"
    UPDATE = "update"
    PATCH = "patch"
    HOOK = "hook"
    """A Helm hook is new, or changes."""
    IGNORE = "ignore"
    """The manifest changes, and the object is never updated."""


class Text(Record, frozen=True):
    text: str = ""
    varies: bool = False
    """It differs among the compositions of a group, and this is the example's."""


class Field(Record, frozen=True):
    """The values are JSON, and empty where the field is absent."""

    pattern: str
    """The path without the parts that may be one tenant's own."""
    path: Text
    old: Text
    new: Text


class Change(Record, frozen=True):
    action: DiffAction
    kind: str
    name: Text = Text()
    """Empty if the change stands for several, or has lost its details."""
    count: int = 1
    fields: tuple[Field, ...] = ()
    more_fields: bool = False


class DiffOutcome(Record, frozen=True):
    verdict: DiffVerdict
    changes: tuple[Change, ...] = ()
    cause: str = ""
    """The reason without the parts that may be one tenant's own."""
    reason: Text = Text()


class Members(Record, frozen=True):
    count: int
    names: tuple[str, ...] = ()
    """The first few, in order."""


class DiffGroup(Record, frozen=True):
    """Compositions that would change alike."""

    outcome: DiffOutcome
    example: str
    shares: dict[int, Members]
    """By partition, so that one which two shards have answered for counts once."""
    abridged: bool = False

    @property
    def count(self) -> int:
        return sum(share.count for share in self.shares.values())


def counted(changes: Iterable[Change]) -> tuple[Change, ...]:
    """One change for each action and kind."""
    counts: Counter[tuple[DiffAction, str]] = Counter()
    for change in changes:
        counts[change.action, change.kind] += change.count
    return tuple(Change(action, kind, count=count) for (action, kind), count in counts.items())
