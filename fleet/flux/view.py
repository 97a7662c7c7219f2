"""All that placement knows of a cluster."""

from collections.abc import Callable
from typing import Any, TypeVar

from fleet.flux.census import Census, parse_home, parse_release
from fleet.flux.deployments import Deployments, parse_deployment
from fleet.flux.history import History
from fleet.flux.mirror import Mirror, Observer, Records
from fleet.flux.names import DEPLOYMENT, HELM_RELEASE, KEY_LABEL
from fleet.flux.options import Options
from fleet.flux.plan import Plan, make_plan
from fleet.kube.client import Client
from fleet.kube.kinds import NAMESPACE, Obj

T = TypeVar("T")


class View:
    def __init__(
        self, client: Client, options: Options, on_change: Callable[[], None] = lambda: None
    ) -> None:
        def records(parse: Callable[[Obj], T | None], observer: Observer[T]) -> Records[T]:
            def observe(path: str, old: T | None, new: T | None) -> None:
                observer(path, old, new)
                on_change()

            return Records(parse, observe)

        self.client = client
        self.options = options
        self.census = Census()
        self.deployments = Deployments()
        self.history = History(client, options)
        self.release_mirror = Mirror(
            client, HELM_RELEASE, records(parse_release, self.census.release_changed), labels=KEY_LABEL
        )
        self.home_mirror = Mirror(client, NAMESPACE, records(parse_home, self.census.home_changed))
        self.deployment_mirror = Mirror(
            client,
            DEPLOYMENT,
            records(parse_deployment, self.deployments.changed),
            namespace=options.namespace,
            metadata_only=False,
        )
        self.mirrors: list[Mirror[Any]] = [self.release_mirror, self.home_mirror, self.deployment_mirror]

    async def read(self) -> None:
        """Look once, instead of running the mirrors."""
        for mirror in self.mirrors:
            await mirror.read()
        await self.history.load()

    def plan(self, now: float) -> Plan:
        self.history.expire(now)
        return make_plan(self.census, self.deployments, self.history.moved, self.options, now)
