"""Explains what stands for many compositions: a Synthesizer, a Package, a set, a namespace or a cluster."""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from fleet.compositions.api import COMPOSITION, SYNTHESIZER, Composition, Synthesizer, parse
from fleet.compositions.clusters.api import IN_USE, TARGET_CLUSTER
from fleet.compositions.packages.api import PACKAGE
from fleet.compositions.pinning.pinned import pinned_in
from fleet.compositions.rollouts.freeze import FREEZE, freeze_of
from fleet.compositions.rollouts.set_members import seen_by, synthesizers_of
from fleet.compositions.set_member import SET, SYNTHESIZER_PREFIX
from fleet.compositions.sets.api import COMPOSITION_SET
from fleet.compositions.sets.counts import health_of
from fleet.compositions.status.phase import Phase, stored_phase
from fleet.compositions.synthesizer_version import Origin
from fleet.compositions.target_name import TARGET
from fleet.engine.partitions import Key
from fleet.explain.compositions import explain_once
from fleet.explain.findings import MOST_SHOWN, Cause, Explanation, Finding, abridged
from fleet.explain.holds import own_pauses
from fleet.explain.inquiry import Inquiry, held_by, if_readable
from fleet.explain.rollouts import explain_rollout, hold_findings
from fleet.kube.kinds import NAMESPACE, Kind, Obj
from fleet.kube.meta import Meta


@dataclass
class _Census:
    """A list is taken as a stream, since it can be the whole fleet."""

    counts: Counter[str] = field(default_factory=Counter)
    degraded: list[Composition] = field(default_factory=list)
    progressing: list[Composition] = field(default_factory=list)
    unready: int = 0

    def add(self, composition: Composition) -> None:
        self.counts[stored_phase(composition).value] += 1
        if (health := health_of(composition)) != "ready":
            self.unready += 1
            if len(few := self.degraded if health == "degraded" else self.progressing) < MOST_SHOWN:
                few.append(composition)


async def _members(
    inquiry: Inquiry,
    *,
    namespace: str = "",
    labels: str = "",
    belongs: Callable[[Composition], bool] = lambda _: True,
) -> Explanation:
    """The worst first."""
    census = _Census()

    def count(obj: Obj) -> None:
        if belongs(composition := parse(obj, Composition)):
            census.add(composition)

    async def listed() -> list[Finding]:
        await inquiry.home.client.list(COMPOSITION, count, namespace=namespace, labels=labels)
        return []

    if unreadable := await if_readable("its compositions", listed()):
        return Explanation(Phase.UNKNOWN, None, unreadable)
    findings = []
    for composition in [*census.degraded, *census.progressing][:MOST_SHOWN]:
        key = Key(COMPOSITION.kind, composition.metadata.namespace, composition.metadata.name)
        because = await if_readable(key, explain_once(inquiry, composition))
        findings.append(Finding(Cause.COMPOSITION, f"{key} is {stored_phase(composition)}", because))
    return Explanation(
        Phase.NOT_READY if census.unready else Phase.READY,
        not census.unready,
        abridged(findings, census.unready, "compositions"),
        dict(census.counts.most_common()),
    )


async def _synthesizer(inquiry: Inquiry, obj: Obj, meta: Meta) -> Explanation:
    live, behind = parse(obj, Synthesizer), 0

    def belongs(composition: Composition) -> bool:
        nonlocal behind
        if meta.name not in synthesizers_of(composition):
            return False
        current = seen_by(meta.name, composition).status.current_synthesis
        behind += bool(current and Origin.of(current).is_behind(live))
        return True

    is_of_set = pinned_in(live).owner.startswith(f"{COMPOSITION_SET.kind}/")
    labels = f"{SET}={meta.name.removeprefix(SYNTHESIZER_PREFIX)}" if is_of_set else ""
    members = await _members(inquiry, labels=labels, belongs=belongs)
    state, own = await explain_rollout(inquiry, live)
    if behind:
        total = sum((members.compositions or {}).values())
        own.append(Finding(Cause.ROLLOUT, f"{behind} of {total} compositions run an earlier generation"))
    return members.after(*_frozen(SYNTHESIZER, meta), *own, state=state)


async def _package(inquiry: Inquiry, obj: Obj, meta: Meta) -> Explanation:
    return _with_condition(await _pinned(inquiry, PACKAGE, meta, meta.name), obj, meta)


async def _set(inquiry: Inquiry, obj: Obj, meta: Meta) -> Explanation:
    pinned = await _pinned(inquiry, COMPOSITION_SET, meta, SYNTHESIZER_PREFIX + meta.name)
    status = obj.get("status", {})
    failures = [Finding(Cause.REFUSED, failure) for failure in status.get("failures", ())]
    failed = abridged(failures, status.get("failed", 0), "members that cannot be made or changed")
    return _with_condition(pinned.after(*failed), obj, meta)


async def _pinned(inquiry: Inquiry, kind: Kind, meta: Meta, name: str) -> Explanation:
    """By the Synthesizer that it keeps."""
    explanation = Explanation(Phase.NOT_READY, False, [])

    async def look() -> list[Finding]:
        nonlocal explanation
        obj = await inquiry.home.client.find(SYNTHESIZER, "", name)
        if obj is None or pinned_in(parse(obj, Synthesizer)).owner != f"{kind.kind}/{meta.name}":
            return [Finding(Cause.MISSING_SYNTHESIZER, f"it has no Synthesizer {name} of its own yet")]
        own = msgspec.convert(obj["metadata"], Meta)
        explanation = await _synthesizer(inquiry, obj, own)
        is_passed_on = await own_pauses(inquiry.home.client, kind, meta)
        return [] if is_passed_on else await own_pauses(inquiry.home.client, SYNTHESIZER, own)

    found = await if_readable("its Synthesizer", look())
    if any(finding.cause is Cause.UNREADABLE for finding in found):
        return Explanation(Phase.UNKNOWN, None, found)
    return explanation.after(*found)


async def _namespace(inquiry: Inquiry, obj: Obj, meta: Meta) -> Explanation:
    members = await _members(inquiry, namespace=meta.name)
    conditions = obj.get("status", {}).get("conditions", ()) if meta.deleting else ()
    remaining = [Finding(Cause.FINALIZER, c.get("message", "")) for c in conditions if c["status"] == "True"]
    return members.after(*_frozen(NAMESPACE, meta), *remaining)


async def _cluster(inquiry: Inquiry, obj: Obj, meta: Meta) -> Explanation:
    members = await _members(inquiry, labels=f"{TARGET}={meta.name}")
    if IN_USE in meta.finalizers and meta.deleting:
        using = f"`kubectl get compositions -A -l {TARGET}={meta.name}` lists them"
        members = members.after(Finding(Cause.DEPENDENT, f"its compositions must be gone first; {using}"))
    if (condition := _ready_condition(obj)) and condition.get("status") != "True":
        # Each composition would only say the same again.
        own = [finding for finding in members.causes if finding.cause is Cause.DEPENDENT]
        away = Finding(Cause.CLUSTER, condition.get("message") or condition["reason"])
        return members._replace(causes=own).after(away, state=condition["reason"])
    return _with_condition(members, obj, meta)


def _ready_condition(obj: Obj) -> Obj | None:
    return next((c for c in obj.get("status", {}).get("conditions", ()) if c.get("type") == "Ready"), None)


def _with_condition(explanation: Explanation, obj: Obj, meta: Meta) -> Explanation:
    """The state of a rollout says more than the condition does, and so stays."""
    condition = _ready_condition(obj)
    if condition is None or condition.get("observedGeneration", 0) < meta.generation:
        late = Finding(Cause.PENDING, f"its status does not show generation {meta.generation} yet")
        return explanation.after(late, state="Pending")
    if condition.get("status") == "True":
        return explanation
    reason, message = condition.get("reason", ""), condition.get("message", "")
    is_new = message and all(message != finding.message for finding in explanation.causes)
    said = [Finding(Cause.CONDITION, f"its status is {reason}: {message}")] if is_new else []
    is_general = explanation.state in (Phase.READY, Phase.NOT_READY, Phase.UNKNOWN)
    return explanation.after(*said, state=reason if is_general else explanation.state)


def _frozen(kind: Kind, meta: Meta) -> list[Finding]:
    subject = str(Key(kind.kind, "", meta.name))
    return hold_findings(freeze_of(subject, meta.annotations.get(FREEZE), datetime.now(UTC)))


_BY_KIND: dict[str, Callable[[Inquiry, Obj, Meta], Awaitable[Explanation]]] = {
    SYNTHESIZER.resource: _synthesizer,
    PACKAGE.resource: _package,
    COMPOSITION_SET.resource: _set,
    NAMESPACE.resource: _namespace,
    TARGET_CLUSTER.resource: _cluster,
}


def is_group(kind: Kind) -> bool:
    return kind.resource in _BY_KIND


async def explain_group(inquiry: Inquiry, kind: Kind, obj: Obj, meta: Meta) -> Explanation:
    explanation = await _BY_KIND[kind.resource](inquiry, obj, meta)
    if meta.deleting:
        explanation = explanation.after(*held_by("it", meta, meta.finalizers), state=Phase.DELETING)
    return explanation
