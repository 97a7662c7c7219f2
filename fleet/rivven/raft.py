"""Who leads, and how to make the brokers that the spec asks for Raft's voters. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class View:
    """What one broker says. Brokers are known by their ordinals."""

    voters: frozenset[int] = frozenset()
    leader: int | None = None


@dataclass(frozen=True)
class Step:
    """What to ask of one broker."""

    broker: int
    bootstrap: bool = False
    learners: frozenset[int] = frozenset()


def leader(views: Mapping[int, View]) -> int | None:
    """A leader that is cut off goes on calling itself one, so most of its voters must agree."""
    for ordinal, view in views.items():
        followers = [voter for voter in view.voters if voter in views and views[voter].leader == ordinal]
        if view.leader == ordinal and 2 * len(followers) > len(view.voters):
            return ordinal
    return None


def replicas_needed(desired: int, views: Mapping[int, View], started: int = 0) -> int:
    """A broker keeps its Pod while it may be a voter, or the others could lose their majority for good."""
    if (leading := leader(views)) is not None:
        voters = views[leading].voters
    elif all(ordinal >= desired for ordinal in views):
        voters = frozenset(range(started))  # They may be well, and only out of Fleet's reach.
    else:  # A broker that was voted out may never have heard of it.
        voters = frozenset().union(*(view.voters for ordinal, view in views.items() if ordinal < desired))
    return max(desired, max(voters, default=0) + 1)


def next_step(desired: int, views: Mapping[int, View]) -> Step | None:
    """Unless it is to bootstrap, the broker adds the learners and then makes all the desired its voters."""
    wanted = frozenset(range(desired))
    if not wanted <= views.keys():
        return None  # The silent one may hold a log, and as a new voter it would only raise the majority.
    if not any(view.voters for view in views.values()):
        return Step(0, bootstrap=True)
    if (leading := leader(views)) is None or views[leading].voters == wanted:
        return None
    return Step(leading, learners=wanted - views[leading].voters)
