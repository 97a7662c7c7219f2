"""One composition. Most of it is read on demand, and again whenever something points to a change."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from time import monotonic

from fleet.compositions.api import COMPOSITION, Composition, parse
from fleet.compositions.brake.approval import losses
from fleet.compositions.clusters.lookup import connect_to
from fleet.compositions.target_name import target_of
from fleet.errors import UserError
from fleet.explain.findings import Finding
from fleet.explain.inquiry import ClusterReader, Inquiry
from fleet.explain.report import explain
from fleet.kube.access import advice
from fleet.kube.errors import KubeError
from fleet.kube.kinds import EVENT, Obj
from fleet.ui.cache import Access, FleetCache, Watched
from fleet.ui.detail.changes import last_changes
from fleet.ui.detail.events import event_of, latest_events
from fleet.ui.detail.inputs import read_inputs
from fleet.ui.detail.output import read_output
from fleet.ui.detail.resources import resource_tree
from fleet.ui.detail.secrets import Secrets, find_secrets
from fleet.ui.screens import held

REFRESH_SECONDS = 5
"""A Pod's state, or how long something has waited, changes without any event that the page watches."""
PAUSE_SECONDS = 0.5


class CompositionScreen:
    def __init__(
        self, cache: FleetCache, home: ClusterReader, target: ClusterReader, namespace: str, name: str
    ) -> None:
        self._cache, self._home, self._target = cache, home, target
        self._namespace, self._name = namespace, name
        self._detail: Obj | None = None
        self._events_seen = 0
        self._events = Watched(home.client, EVENT, event_of, self._event_changed, namespace=namespace)

    def show(self) -> Obj:
        if (entry := self._cache.get(self._namespace, self._name)) is None:
            access = self._cache.access_in(self._namespace)
            return {"access": Access.ABSENT if access is Access.OK else access}
        return {
            "access": Access.OK,
            "row": entry.row.shown(),
            "loss": held.describe(losses([entry.waiting])[0]) if entry.waiting else None,
            "detail": self._detail,
        }

    async def run(self) -> None:
        while self._cache.get(self._namespace, self._name) is None:
            await self._cache.changed.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._events.informer.run())
            while True:
                seen = self._signs()
                try:
                    self._detail = await self._look() or self._detail
                except KubeError as error:
                    self._detail = self._detail or {"problem": advice(error, self._home.client)}
                self._cache.touch()
                due = monotonic() + REFRESH_SECONDS
                await asyncio.sleep(PAUSE_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(due - monotonic()):
                        while self._signs() == seen:
                            await self._cache.changed.wait()

    def _signs(self) -> object:
        entry = self._cache.get(self._namespace, self._name)
        return entry and entry.version, self._events_seen

    def _event_changed(self) -> None:
        self._events_seen += 1
        self._cache.touch()

    async def _look(self) -> Obj | None:
        cache = self._cache
        if (obj := await self._home.client.find(COMPOSITION, self._namespace, self._name)) is None:
            return None
        composition = parse(obj, Composition)
        async with AsyncExitStack() as stack:
            inquiry = Inquiry(self._home, self._target, None, cache.fleet_namespace)
            there: Inquiry | None = inquiry
            if (cluster := target_of(composition)) and self._target is self._home:
                there = None
                with suppress(KubeError, UserError):
                    connection = connect_to(self._home.client, cluster, cache.fleet_namespace)
                    there = replace(
                        inquiry, target=ClusterReader(await stack.enter_async_context(connection))
                    )
            report, inputs, output = await asyncio.gather(
                explain(self._home, self._target, cache.leases, COMPOSITION, obj, cache.fleet_namespace),
                read_inputs(cache, self._home, composition),
                read_output(inquiry, composition),
            )
            secrets = await find_secrets(cache, there, composition, inputs, output)
            groups = await resource_tree(there, output, secrets)
        blank = secrets.redactor.blank
        nearby = () if cluster or self._target is not self._home else output.current
        return {
            "shard": report.shard,
            "partition": report.partition,
            "causes": _causes(report.causes, secrets),
            "inputs": [each.shown() for each in inputs],
            "env": [{"name": v.name, "value": blank(v.value)} for v in composition.spec.synthesis_env],
            "dependsOn": [
                {"namespace": each.namespace or self._namespace, "name": each.name}
                for each in composition.spec.depends_on
            ],
            "outputProblem": output.problem,
            "groups": groups,
            "changes": await last_changes(composition, output, secrets),
            "eventAccess": self._events.access,
            "events": latest_events(self._events.informer, composition.metadata, nearby, secrets),
        }


def _causes(findings: Sequence[Finding], secrets: Secrets) -> list[Obj]:
    return [
        {
            "cause": finding.cause,
            "message": secrets.redactor.blank(finding.message),
            "values": {path: secrets.value(value) for path, value in finding.values.items()},
            "because": _causes(finding.because, secrets),
        }
        for finding in findings
    ]
