"""The flags that `fleet run`, `fleet dev` and `fleet demo` share."""

import os
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Literal

from actors.settings import FleetSettings
from actors.timing import LeaseTiming
from fleet.cli.controllers import ControllerFlags
from fleet.cli.flags import flag, host_and_port, seconds
from fleet.engine.controller import EngineController
from fleet.errors import UserError
from fleet.kube.config import Cluster

_flag = partial(flag, "Fleet")


@dataclass(frozen=True)
class RunFlags:
    controllers: ControllerFlags
    runtime: Annotated[Literal["ray", "process"], _flag("Run shards as Ray actors or as processes.")] = "ray"
    ray_address: Annotated[str | None, _flag("Join this Ray instead of starting one.", "ADDRESS")] = None
    shards: Annotated[str, _flag("From 1 to 1024 shards; auto follows the load.", "N|auto")] = "auto"
    max_shards: Annotated[int, _flag("The most that auto starts.", "N")] = FleetSettings.max_shards
    objects_per_shard: Annotated[int, _flag("The roots that auto gives a shard.", "N")] = (
        FleetSettings.objects_per_shard
    )
    clusters_per_shard: Annotated[int, _flag("The target clusters that auto gives a shard.", "N")] = (
        FleetSettings.clusters_per_shard
    )
    shrink_after: Annotated[str, _flag("How long auto waits before it drains a shard.", "DURATION")] = "5m"
    namespace: Annotated[str, _flag("Where the Leases are; created if missing.", "NAME")] = (
        FleetSettings.namespace
    )
    lease_duration: Annotated[str, _flag("When a silent shard is replaced.", "DURATION")] = "15s"
    listen: Annotated[
        str,
        _flag("For /metrics, /healthz and /readyz. Port 0 picks one; :8080 is every interface.", "HOST:PORT"),
    ] = "127.0.0.1:8080"
    qps: Annotated[float, _flag("Requests a second for the whole fleet; 0 is no limit.", "N")] = 0
    yield_to: Annotated[str | None, _flag("Write nothing while this Lease is live.", "NAMESPACE/NAME")] = None
    notify: Annotated[
        str | None,
        _flag("A Slack webhook for halts, held deletions and lost clusters. Prefer FLEET_NOTIFY.", "URL"),
    ] = field(default=None, repr=False)
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"],
        _flag("The least that is logged. Libraries log only warnings and errors.", case_sensitive=False),
    ] = "info"
    log_format: Annotated[
        Literal["text", "json"], _flag("How logs are written to standard error.", case_sensitive=False)
    ] = "text"

    def settings(self, cluster: Cluster) -> FleetSettings:
        lease_duration = seconds("--lease-duration", self.lease_duration)
        controllers = self.controllers.chosen(self.namespace, LeaseTiming(lease_duration).fence)
        if self.notify is not None:
            controllers.append(_notifications(self.notify, controllers))
        return FleetSettings(
            cluster=cluster,
            runtime=self.runtime,
            ray_address=self.ray_address or None,
            shards=_shards(self.shards),
            max_shards=self.max_shards,
            objects_per_shard=self.objects_per_shard,
            clusters_per_shard=self.clusters_per_shard,
            shrink_after=seconds("--shrink-after", self.shrink_after),
            namespace=self.namespace,
            lease_duration=lease_duration,
            listen=host_and_port("--listen", self.listen),
            qps=self.qps,
            yield_to=self.yield_to or None,
            log_level=self.log_level,
            log_format=self.log_format,
            controllers=controllers,
        )


def _notifications(url: str, controllers: list[EngineController]) -> EngineController:
    # Imported here, so that --help and a fleet without it do without them.
    from fleet.compositions.controller import Compositions
    from fleet.notifications.controller import Notifications
    from fleet.notifications.slack import Webhook

    os.environ.pop("FLEET_NOTIFY", None)  # Or Ray and credential plugins would inherit it.
    webhook = Webhook(url.strip().removeprefix("\ufeff"))
    for controller in controllers:
        if isinstance(controller, Compositions):
            return Notifications(webhook, controller.options)
    raise UserError("--notify needs compositions among the --controllers")


def _shards(text: str) -> int | None:
    if text.strip().lower() == "auto":
        return None
    try:
        return int(text)
    except ValueError:
        raise UserError(f"--shards must be a number or auto, not {text!r}") from None
