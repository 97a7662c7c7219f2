"""What a driver is asked to run, and how."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, Literal

from fleet.engine.controller import EngineController
from fleet.engine.partitions import COUNT
from fleet.errors import UserError
from fleet.kube.config import Cluster

_NAMESPACE: Final = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_NAME: Final = r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?"


@dataclass(frozen=True, kw_only=True)
class FleetSettings:
    cluster: Cluster = field(default_factory=Cluster)
    controllers: Sequence[EngineController] = ()
    runtime: Literal["ray", "process"] = "ray"
    ray_address: str | None = None
    """An existing Ray cluster. Without one, the Ray runtime starts a private Ray."""
    shards: int | None = None
    """None lets the coordinator choose."""
    max_shards: int = 64
    objects_per_shard: int = 5000
    clusters_per_shard: int = 250
    """With an automatic count: how many roots a shard should carry."""
    shrink_after: float = 300.0
    """With an automatic count: for how many seconds fewer shards must do before any is drained."""
    namespace: str = "fleet-system"
    lease_duration: float = 15.0
    listen: tuple[str, int] = ("127.0.0.1", 8080)
    qps: float = 0.0
    """Requests a second for all shards together. Zero is no limit."""
    yield_to: str | None = None
    """NAMESPACE/NAME of another controller's Lease. Nothing is written while it is live."""
    log_level: str = "info"
    log_format: str = "text"

    def __post_init__(self) -> None:
        rules = [
            (self.runtime in ("ray", "process"), "--runtime must be ray or process"),
            (self.runtime == "ray" or not self.ray_address, "--ray-address needs --runtime ray"),
            (self.shards is None or 1 <= self.shards <= COUNT, f"--shards must be auto, or 1 to {COUNT}"),
            (1 <= self.max_shards <= COUNT, f"--max-shards must be 1 to {COUNT}"),
            (self.objects_per_shard >= 1, "--objects-per-shard must be at least 1"),
            (self.clusters_per_shard >= 1, "--clusters-per-shard must be at least 1"),
            (self.shrink_after >= 0, "--shrink-after must not be negative"),
            (1 <= self.lease_duration <= 3600, "--lease-duration must be between 1s and 1h"),
            (0 <= self.qps < float("inf"), "--qps must be a number that is not negative"),
            (
                re.fullmatch(_NAMESPACE, self.namespace),
                f"--namespace must be up to 63 lower-case letters, digits and '-', not {self.namespace!r}",
            ),
            (
                not self.yield_to or re.fullmatch(f"{_NAMESPACE}/{_NAME}", self.yield_to),
                f"--yield-to must name a Lease as NAMESPACE/NAME, not {self.yield_to!r}",
            ),
        ]
        for kept, message in rules:
            if not kept:
                raise UserError(message)

    @property
    def limits(self) -> dict[str, int]:
        return {name: size for controller in self.controllers for name, size in controller.limits().items()}

    @property
    def paces(self) -> dict[str, float]:
        return {name: gap for controller in self.controllers for name, gap in controller.paces().items()}
