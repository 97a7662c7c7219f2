"""The benchmark suites, one module each."""

from typing import Final

SUITES: Final = (
    "converge",
    "failover",
    "flux",
    "placement",
)
"""Each names a module of this package that defines `SUITE`, a `bench.suite.Suite`."""
