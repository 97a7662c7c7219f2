"""The settings of the compositions controller."""

from dataclasses import dataclass, field
from typing import Literal

from fleet.compositions.runners.interface import RunnerOptions
from fleet.compositions.runners.pod.options import PodOptions
from fleet.compositions.timing import Timing
from fleet.kube.config import Cluster


@dataclass(frozen=True, kw_only=True)
class Options:
    """Durations are in seconds."""

    runners: RunnerOptions
    namespace: str = "fleet-system"
    """The fleet's own, where its Leases are."""
    pods: PodOptions = field(default_factory=PodOptions)
    concurrency_limit: int = 10
    rollout_cooldown: float = 60
    synthesis_timeout: float = 30
    watchdog_threshold: float = 180
    shared_namespaces: tuple[str, ...] = ()
    fail_open: bool = False
    default_reconcile_interval: float = 300
    drift: Literal["watch", "interval"] = "watch"
    composition_namespace: str = ""
    composition_label_selector: str = ""
    remote: Cluster | None = None
    credential_plugins: tuple[str, ...] = ()
    """The commands that the Secret of a TargetCluster may run."""
    migrating_field_managers: tuple[str, ...] = ()
    deletion_brake: bool = True
    removal_deadline: float = 600
    """How long a removal waits for its replacement before it is held for approval. At 0, none waits."""
    health_delay: float = 5
    """How long a change of health must last to be written. Two such writes are over twice as far apart."""
    source_cache: str = ""
    """Where the sources of Packages are kept. By default in the folder for temporary files."""
    timing: Timing = field(default_factory=Timing)
    impersonate: str = ""
    """The name of the ServiceAccount that stands for the tenant in each namespace."""

    def user_for(self, namespace: str) -> str:
        """Whose rights a composition's inputs and resources are handled with. Empty for Fleet's own."""
        return self.impersonate and f"system:serviceaccount:{namespace}:{self.impersonate}"

    def may_refer(self, origin: str, namespace: str) -> bool:
        """Whether a composition in `origin` may name an object in `namespace`."""
        return namespace == origin or namespace in self.shared_namespaces or "*" in self.shared_namespaces
