"""The benchmark suites, one module each."""

from typing import Final

SUITES: Final = (
    "converge",
    "peers",
    "sets",
    "clusters",
    "latency",
    "idle",
    "flap",
    "restart",
    "fairness",
    "rollout",
    "waves",
    "failover",
    "scale",
    "heavy",
    "coordinator",
    "operator",
    "placement",
    "flux",
)
"""Each names a module of this package that defines `SUITE`, a `bench.suite.Suite`."""
