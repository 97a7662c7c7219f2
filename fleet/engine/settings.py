"""The engine's timings and sizes. No flag sets them; a test passes its own."""

from typing import NamedTuple

from fleet.engine.ratelimiter import Backoff


class Settings(NamedTuple):
    workers: int = 48
    workers_per_tenant: int = 12
    grace_seconds: float = 5
    """How long work may go on in a partition that is being handed over."""
    silence_seconds: float = 5
    """A list that brings nothing for so long holds up no partition. One that is merely long is waited for."""
    outage_seconds: float = 15
    """After a kind has been out of reach for so long, the roots that need it say so."""
    probe_seconds: float = 60
    """Between two probes of a remote cluster that nothing casts doubt on."""
    reconnects: Backoff = Backoff(0.5, 15)
    return_seconds: float = 0.02
    """Between the first lists of two remote clusters on one shard."""
    idle_seconds: float = 30
    """A kind that nothing has used for so long loses its watch, within as long again."""
    first_scan_seconds: float = 30
    scan_seconds: float = 600
    """Between two scans for abandoned resources and lost namespaces."""
    repairs: Backoff = Backoff(1, 300, free=4, reset_after=10)
    """Spaces out the repairs of a resource that another writer keeps changing."""
    unpacked_records: int = 192
    """How many records of an informer stay uncompressed: several times the reconciles that run at once."""


DEFAULTS = Settings()
