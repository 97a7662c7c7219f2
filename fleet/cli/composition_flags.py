"""The flags of the compositions controller."""

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from fleet.cli.flags import flag, names, namespace_name, seconds
from fleet.cli.pod_flags import PodFlags
from fleet.engine.controller import EngineController
from fleet.errors import UserError
from fleet.kube.config import Cluster
from fleet.kube.selectors import parse_selector

_flag = partial(flag, "Compositions")


@dataclass(frozen=True)
class CompositionFlags:
    runner: Annotated[
        Literal["pod", "exec"], _flag("Run synthesizers in a Pod, or on the shard's own machine.")
    ] = "pod"
    allow_python: Annotated[
        list[str] | None, _flag("Packages that python:// synthesizers may come from.", "PACKAGE,...")
    ] = None
    concurrency_limit: Annotated[int, _flag("Syntheses at once, in the whole fleet.", "N", min=1)] = 10
    rollout_cooldown: Annotated[
        str,
        _flag(
            "Time between two deferred syntheses, unless their Synthesizer sets its own waves.", "DURATION"
        ),
    ] = "1m"
    synthesis_timeout: Annotated[str, _flag("How long a synthesizer may run.", "DURATION")] = "30s"
    watchdog_threshold: Annotated[str, _flag("When a composition counts as stuck.", "DURATION")] = "3m"
    shared_namespaces: Annotated[
        list[str] | None,
        _flag(
            "Namespaces that any tenant may refer to; * lets tenants read each other's Secrets.", "NAME,..."
        ),
    ] = None
    fail_open: Annotated[
        bool, _flag("Count a resource as reconciled even if its write fails.", None, "--fail-open")
    ] = False
    default_reconcile_interval: Annotated[
        str, _flag("For resources that ask for the default interval; at least 1s.", "DURATION")
    ] = "5m"
    drift: Annotated[
        Literal["watch", "interval"], _flag("Repair drift when it happens, or only on the interval.")
    ] = "watch"
    composition_namespace: Annotated[str | None, _flag("Handle only this namespace.", "NAME")] = None
    composition_label_selector: Annotated[
        str | None, _flag("Handle only compositions that match.", "SELECTOR")
    ] = None
    remote_kubeconfig: Annotated[
        str | None, _flag("The cluster for compositions that name none.", "FILE")
    ] = None
    allow_credential_plugin: Annotated[
        list[str] | None, _flag("Commands that the Secret of a TargetCluster may run.", "COMMAND,...")
    ] = None
    migrating_field_managers: Annotated[
        list[str] | None, _flag("Field managers to take fields over from.", "NAME,...")
    ] = None
    deletion_brake: Annotated[
        bool,
        _flag("Hold a change that removes data or too much.", None, "--deletion-brake/--no-deletion-brake"),
    ] = True
    removal_deadline: Annotated[
        str, _flag("When a removal that waits for its replacement is held; 0 never waits.", "DURATION")
    ] = "10m"
    impersonate: Annotated[
        str | None, _flag("Act as this ServiceAccount of each composition's namespace.", "NAME")
    ] = None
    pods: PodFlags = field(default_factory=PodFlags)

    def controller(self, namespace: str, fence: float | None = None) -> EngineController:
        # Imported here, so that --help and a fleet of other controllers do without it.
        from fleet.compositions.controller import Compositions
        from fleet.compositions.options import Options
        from fleet.compositions.runners.interface import RunnerOptions

        runners = RunnerOptions(
            runner=self.runner,
            allow_python=names(self.allow_python),
            directory=str(Path.cwd()),
            home=Cluster().resolved().home or "",
        )
        scope = self.composition_namespace or ""
        return Compositions(
            Options(
                runners=runners,
                namespace=namespace,
                pods=self.pods.options(namespace, fence),
                concurrency_limit=self.concurrency_limit,
                rollout_cooldown=seconds("--rollout-cooldown", self.rollout_cooldown),
                synthesis_timeout=seconds("--synthesis-timeout", self.synthesis_timeout, least="1ms"),
                watchdog_threshold=seconds("--watchdog-threshold", self.watchdog_threshold),
                shared_namespaces=names(self.shared_namespaces),
                fail_open=self.fail_open,
                default_reconcile_interval=seconds(
                    "--default-reconcile-interval", self.default_reconcile_interval, least="1s"
                ),
                drift=self.drift,
                composition_namespace=scope and namespace_name("--composition-namespace", scope),
                composition_label_selector=_selector(self.composition_label_selector or ""),
                remote=Cluster(self.remote_kubeconfig).resolved() if self.remote_kubeconfig else None,
                credential_plugins=names(self.allow_credential_plugin),
                migrating_field_managers=names(self.migrating_field_managers),
                deletion_brake=self.deletion_brake,
                removal_deadline=seconds("--removal-deadline", self.removal_deadline),
                impersonate="" if self.impersonate is None else _account(self.impersonate),
            )
        )


def _account(text: str) -> str:
    """An empty name is refused too: it would mean Fleet's own rights for every tenant."""
    if len(text) > 253 or not re.fullmatch(
        r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*", text
    ):
        raise UserError(f"--impersonate must be the bare name of a ServiceAccount, not {text[:80]!r}")
    return text


def _selector(text: str) -> str:
    try:
        return str(parse_selector(text))
    except ValueError as error:
        raise UserError(f"--composition-label-selector: {error}") from None
