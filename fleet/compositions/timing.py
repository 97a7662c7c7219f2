"""The timings of the compositions controller, in seconds. No flag sets them; a test passes its own."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from fleet.engine.ratelimiter import Backoff


def utc_now() -> datetime:
    return datetime.now(UTC)


@dataclass(slots=True, kw_only=True)
class Timing:
    now: Callable[[], datetime] = utc_now
    """The clock that dates syntheses."""
    quick: float = 1
    """A synthesis that ends sooner, and would end with its shard, is never recorded as in flight."""
    overdue: float = 3
    """After so long a synthesis may hang, and its Synthesizer must make room for one that has no permit."""
    poll: float = 2
    """For a dependency or a symphony's composition of which this shard gets no events."""
    input_poll: float = 10
    """For an input that cannot be watched."""
    resource_retry: Backoff = Backoff(0.25, 60)
    resource_poll: Backoff = Backoff(1, 300)
    """For a resource that cannot be watched."""
    readiness_poll: Backoff = Backoff(0.5, 10)
    """For such a resource while it is not ready, or not healthy."""
    apply_pass: float = 1
    """After so long, and longer for every thousand resources, a composition gives its worker back."""
    apply_overtime: float = 10
    """A pass over a few resources may run over, or a slow server would be sent a status after each."""
    throttle_per_resource: float = 0.0002
    """A pass looks at every resource, whichever of them changed. So a large composition waits this long for
    each between two passes, and a stream of events takes the same small share of the shard at any size."""
    fetch: float = 120
    """For one visit to a Package's source."""
    source_retry: Backoff = Backoff(5, 300)
    set_removal: float = 10
    """So long a member that has left its set waits, for others that leave with it."""
    lost_slice_grace: float = 5
    """A synthesis that is younger than this is not repeated for a missing slice."""
