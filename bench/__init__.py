"""The benchmark suites, one module each."""

from typing import Final

SUITES: Final = (
    "converge",
    "peers",
    "sets",
    "clusters",
    "outage",
    "latency",
    "growth",
    "idle",
    "flap",
    "restart",
    "fairness",
    "rollout",
    "waves",
    "failover",
    "scale",
    "pods",
    "heavy",
    "coordinator",
    "operator",
    "placement",
    "flux",
    "ui",
)
"""Each names a module of this package that defines `SUITE`, a `bench.suite.Suite`."""
