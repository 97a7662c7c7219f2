"""The metrics that each controller has under its own name."""

from functools import cache
from typing import NamedTuple

from prometheus_client import Counter, Histogram

from fleet.engine.metrics import REGISTRY, SECONDS


class Metrics(NamedTuple):
    runs: Counter
    errors: Counter
    seconds: Histogram


@cache
def metrics_of(controller: str) -> Metrics:
    prefix = f"{controller.replace('-', '_')}_reconciliation"
    return Metrics(
        Counter(f"{prefix}s_total", "Reconciles, cleanups included.", registry=REGISTRY),
        Counter(f"{prefix}_errors_total", "Reconciles that ended in an error.", registry=REGISTRY),
        Histogram(f"{prefix}_duration_seconds", "Time taken by one.", buckets=SECONDS, registry=REGISTRY),
    )
