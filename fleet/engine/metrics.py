"""The metrics of one process. The driver sums the shards' and serves them as one."""

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram

REGISTRY = CollectorRegistry()

SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

_REQUESTS = Counter(
    "fleet_api_requests_total", "Requests to the API server.", ["verb", "kind", "code"], registry=REGISTRY
)
QUEUE_SECONDS = Histogram(
    "fleet_queue_wait_seconds", "Time from a change to its reconcile.", buckets=SECONDS, registry=REGISTRY
)
RECONCILE_SECONDS = Histogram(
    "fleet_reconcile_seconds", "Time taken by a reconcile.", ["kind"], buckets=SECONDS, registry=REGISTRY
)
RECONCILE_ERRORS = Counter(
    "fleet_reconcile_errors_total", "Reconciles that ended in an error.", ["kind"], registry=REGISTRY
)


_requests = cache(_REQUESTS.labels)  # Finding a series costs more than counting in it.


def count_request(verb: str, kind: str, code: int) -> None:
    _requests(verb, kind, code).inc()
