"""The settings of the pod runner."""

from dataclasses import dataclass, field

from fleet.kube.kinds import Obj

AUTO = "auto"
"""In place of an address: the one from which this machine reaches the API server."""


@dataclass(frozen=True, kw_only=True)
class PodOptions:
    namespace: str = "fleet-system"
    image: str = "fleet-reconciler"
    """Fleet's own, for the containers that run before and after the synthesizer."""
    pull_policy: str = ""
    """Of that image. Empty leaves it to Kubernetes."""
    address: str = "127.0.0.1"
    ports: range = range(1)
    """Shards that share a machine each take the first that is free. Zero is any."""
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Obj, ...] = ()
    affinity: Obj = field(default_factory=dict)
    service_account: str = ""
    keep_failed: float = 0
    """In seconds."""
    patience: float = 0.5
    """For how much of the timeout a Pod may be unschedulable, or fail to pull. Either can pass."""
    warm_silence: float = 10
    """In seconds. A warm Pod and its shard give each other up after it, before the shard's Lease runs out."""
    warm_lifetime: float = 3600
    """In seconds. An older warm Pod takes no further synthesis."""
