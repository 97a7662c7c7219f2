"""The controller's metrics, under the names that Eno's dashboards and alerts use."""

from prometheus_client import Counter, Histogram

from fleet.engine.metrics import REGISTRY, SECONDS

SYNTHESES = Counter("eno_syntheses_total", "Syntheses dispatched.", registry=REGISTRY)
SYNTHESIS_RESULTS = Counter(
    "eno_synthesis_result_total", "Syntheses that ended.", ["synthesizer", "result"], registry=REGISTRY
)
SYNTHESIS_SECONDS = Histogram(
    "eno_synthesis_duration_seconds",
    "Time from a dispatch to its end.",
    ["synthesizer", "result"],
    buckets=SECONDS,
    registry=REGISTRY,
)
SCHEDULING_SECONDS = Histogram(
    "eno_scheduling_latency_seconds", "Time taken to record a dispatch.", buckets=SECONDS, registry=REGISTRY
)
RECONCILIATION_SECONDS = Histogram(
    "eno_reconciliation_duration_seconds", "Time spent on one resource.", buckets=SECONDS, registry=REGISTRY
)
ACTIONS = Counter("eno_reconciliation_actions_total", "Writes to resources.", ["action"], registry=REGISTRY)
