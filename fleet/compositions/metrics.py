"""The controller's metrics, under the names that Eno's dashboards and alerts use."""

from prometheus_client import Counter, Histogram

from fleet.engine.metrics import REGISTRY, SECONDS

_SECONDS = sorted({*SECONDS, 0.05, 2, 120, 300, 600})
"""With every bound that Eno has, or an alert on a slow quantile could never fire."""

_ENO_RESULTS = {"error": "timeout", "interrupted": "superseded"}
"""Eno has no word for a synthesizer that fails: it cancels the run, and counts that as a timeout."""

SYNTHESES = Counter("eno_syntheses_total", "Syntheses dispatched.", registry=REGISTRY)
SYNTHESIS_RESULTS = Counter(
    "eno_synthesis_result_total", "Syntheses that ended.", ["synthesizer", "result"], registry=REGISTRY
)
SYNTHESIS_SECONDS = Histogram(
    "eno_synthesis_duration_seconds",
    "Time from a dispatch to its end.",
    ["synthesizer", "result"],
    buckets=_SECONDS,
    registry=REGISTRY,
)
_FAILURES = Counter(
    "fleet_synthesis_failures_total", "Syntheses that failed.", ["synthesizer", "reason"], registry=REGISTRY
)
SCHEDULING_SECONDS = Histogram(
    "eno_scheduling_latency_seconds", "Time taken to record a dispatch.", buckets=_SECONDS, registry=REGISTRY
)
RECONCILIATION_SECONDS = Histogram(
    "eno_reconciliation_duration_seconds", "Time spent on one resource.", buckets=_SECONDS, registry=REGISTRY
)
ACTIONS = Counter("eno_reconciliation_actions_total", "Writes to resources.", ["action"], registry=REGISTRY)


def count_synthesis(synthesizer: str, outcome: str, seconds: float) -> None:
    result = _ENO_RESULTS.get(outcome, outcome)
    SYNTHESIS_RESULTS.labels(synthesizer, result).inc()
    SYNTHESIS_SECONDS.labels(synthesizer, result).observe(seconds)
    if result == "timeout":
        _FAILURES.labels(synthesizer, outcome).inc()
