"""Judges the health of a composition's resources, and keeps the verdicts that are not Healthy."""

from collections.abc import Iterable
from typing import Final

from fleet.compositions.apply.plan import Entry
from fleet.compositions.directives.annotations import Directives
from fleet.compositions.directives.readiness import judge
from fleet.compositions.slices.model import Identity
from fleet.engine.health import HEALTHY, Health, Verdict, health_of, is_claim, is_worse
from fleet.kube.client import Client
from fleet.kube.errors import KubeError
from fleet.kube.kinds import STORAGE_CLASS, Obj

MISSING: Final = Verdict(Health.PROGRESSING, "it is missing")


def verdict_on(directives: Directives, live: Obj, *, binds_at_first_use: bool = False) -> Verdict:
    if directives.health_check:
        return judge([directives.health_check], live)
    if directives.checks:
        return judge(directives.checks, live)
    return HEALTHY if directives.ignores_health else health_of(live, binds_at_first_use=binds_at_first_use)


class HealthChecks:
    """Outlives a synthesis, since a resource that the next one leaves unchanged is not looked at again."""

    def __init__(self) -> None:
        self._unhealthy: dict[tuple[Identity, bool], Verdict] = {}

    def __bool__(self) -> bool:
        return bool(self._unhealthy)

    def is_healthy(self, entry: Entry) -> bool:
        return not self._unhealthy or _subject(entry) not in self._unhealthy

    def record(self, entry: Entry, verdict: Verdict) -> None:
        if verdict.health is not Health.HEALTHY:
            self._unhealthy[_subject(entry)] = verdict
        elif self._unhealthy:
            self._unhealthy.pop(_subject(entry), None)

    async def check(self, entry: Entry, live: Obj, client: Client) -> bool:
        """False if the verdict lacks a fact that no event will bring, so that it is to be checked again."""
        directives = entry.resource.directives
        self.record(entry, verdict_on(directives, live))
        if self.is_healthy(entry) or not (is_claim(live) and (name := live["spec"].get("storageClassName"))):
            return True
        try:
            mode = (await client.get(STORAGE_CLASS, "", name)).get("volumeBindingMode")
        except KubeError:
            return False
        self.record(entry, verdict_on(directives, live, binds_at_first_use=mode == "WaitForFirstConsumer"))
        return True

    def worst(self, entries: Iterable[Entry]) -> tuple[Entry, Verdict] | None:
        """The first of the worst. Verdicts on resources that have left the output are dropped."""
        if not self._unhealthy:
            return None
        found = {e: v for e in entries if not e.resource.deleted and (v := self._unhealthy.get(_subject(e)))}
        self._unhealthy = {_subject(entry): verdict for entry, verdict in found.items()}
        worst = None
        for entry, verdict in found.items():
            if worst is None or is_worse(verdict.health, worst[1].health):
                worst = entry, verdict
        return worst


def _subject(entry: Entry) -> tuple[Identity, bool]:
    """A Patch of one of the composition's own resources has a verdict apart from that resource's."""
    return entry.target, entry.resource.patch
