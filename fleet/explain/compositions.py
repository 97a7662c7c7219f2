"""Explains a composition, with the compositions that it waits for, and a symphony by its compositions."""

from fleet.compositions.api import COMPOSITION, FINALIZER, SYMPHONY, Blocker, Composition, Symphony, parse
from fleet.compositions.status.phase import Phase, stored_phase
from fleet.engine.partitions import Key
from fleet.explain.clusters import explain_cluster, explain_on_target
from fleet.explain.findings import MOST_SHOWN, Cause, Finding, abridged
from fleet.explain.holds import braked, own_pauses
from fleet.explain.inquiry import Inquiry, held_by, if_readable
from fleet.explain.synthesis import explain_synthesis

MOST_COMPOSITIONS = 50
"""In one explanation. Dependencies can reach across a whole fleet."""

_BLOCKERS = {
    "DependencyNotFound": "which does not exist",
    "DependencyNotReady": "which is not ready",
    "NotInSharedNamespaces": "whose namespace is not among the --shared-namespaces",
}


async def explain_composition(inquiry: Inquiry, composition: Composition) -> list[Finding]:
    meta, synthesizer = composition.metadata, composition.spec.synthesizer.name
    inquiry.visited.add(meta.uid)
    pauses = await own_pauses(inquiry.home.client, COMPOSITION, meta, synthesizer)
    return [*pauses, *braked(composition), *await _hindrances(inquiry, composition)]


async def _hindrances(inquiry: Inquiry, composition: Composition) -> list[Finding]:
    meta, shown = composition.metadata, composition.status.simplified
    if cluster := await explain_cluster(inquiry, composition):
        return cluster
    blockers = await _blockers(inquiry, composition)
    if meta.deleting:
        foreign = held_by("it", meta, (name for name in meta.finalizers if name != FINALIZER))
        if blockers or FINALIZER not in meta.finalizers:
            return blockers + foreign
        refusal = [Finding(Cause.REFUSED, shown.error)] if shown and shown.error else []
        remaining = await explain_on_target(inquiry, composition)
        if refusal:
            remaining = [finding for finding in remaining if finding.cause is not Cause.PENDING]
        return [*refusal, *remaining, *foreign] or held_by("it", meta, [FINALIZER])
    synthesis = explain_synthesis(inquiry, composition, blocked=bool(blockers))
    return [
        *blockers,
        *await if_readable("its synthesizer", synthesis),
        *await explain_on_target(inquiry, composition),
    ]


async def _blockers(inquiry: Inquiry, composition: Composition) -> list[Finding]:
    status = composition.status.dependency_status
    if (
        status is None
        or not status.blocked
        or (status.reason == Phase.WAITING_ON_DEPENDENTS) != composition.metadata.deleting
    ):
        return []
    findings = []
    for blocker in status.blocked_by[:MOST_SHOWN]:
        key = Key(COMPOSITION.kind, blocker.namespace or composition.metadata.namespace, blocker.name)
        because = await if_readable(key, _follow(inquiry, key, blocker))
        if composition.metadata.deleting:
            findings.append(Finding(Cause.DEPENDENT, f"{key} depends on it, and must be gone first", because))
        else:
            cycle = "; the dependencies form a cycle" if status.reason == "CircularDependency" else ""
            why = _BLOCKERS.get(blocker.reason, f"which is {blocker.reason}")
            findings.append(Finding(Cause.DEPENDENCY, f"it depends on {key}, {why}{cycle}", because))
    return abridged(findings, len(status.blocked_by), "compositions")


async def _follow(inquiry: Inquiry, key: Key, blocker: Blocker) -> list[Finding]:
    if blocker.reason in ("DependencyNotFound", "NotInSharedNamespaces"):
        return []
    found = await inquiry.home.client.find(COMPOSITION, key.namespace, key.name)
    return await explain_once(inquiry, parse(found, Composition)) if found else []


async def explain_once(inquiry: Inquiry, composition: Composition) -> list[Finding]:
    if composition.metadata.uid in inquiry.visited or len(inquiry.visited) >= MOST_COMPOSITIONS:
        return []
    return await explain_composition(inquiry, composition)


def symphony_phase(symphony: Symphony) -> str:
    if symphony.metadata.deleting:
        return Phase.DELETING
    status = symphony.status
    if status.observed_generation != symphony.metadata.generation:
        return Phase.NOT_READY
    word = Phase.READY if status.ready else Phase.NOT_READY
    return next((condition.reason for condition in status.conditions if condition.type == "Ready"), word)


async def explain_symphony(inquiry: Inquiry, symphony: Symphony) -> list[Finding]:
    meta = symphony.metadata
    listed = await inquiry.home.client.items(COMPOSITION, namespace=meta.namespace)
    compositions = [
        composition
        for composition in (parse(obj, Composition) for obj in listed)
        if (owner := composition.metadata.controller(SYMPHONY.kind)) and owner.uid == meta.uid
    ]
    optional = {variation.synthesizer.name for variation in symphony.spec.variations if variation.optional}
    behind = [c for c in compositions if meta.deleting or stored_phase(c) != Phase.READY]
    behind.sort(key=lambda c: c.spec.synthesizer.name in optional)
    findings = []
    for composition in behind[:MOST_SHOWN]:
        aside = " (optional)" if composition.spec.synthesizer.name in optional and not meta.deleting else ""
        message = f"Composition {composition.metadata.name}{aside} is {stored_phase(composition)}"
        findings.append(Finding(Cause.VARIATION, message, await explain_once(inquiry, composition)))
    findings = abridged(findings, len(behind), "compositions")
    if meta.deleting:
        return findings + held_by("it", meta, (f for f in meta.finalizers if f != FINALIZER or not findings))
    wanted = dict.fromkeys(variation.synthesizer.name for variation in symphony.spec.variations)
    absent = [name for name in wanted if all(c.spec.synthesizer.name != name for c in compositions)]
    repeats = tuple(f"Composition {composition.metadata.name}: " for composition in behind)
    messages = (c.message for c in symphony.status.conditions if not c.message.startswith(repeats))
    problems = [Finding(Cause.CONDITION, message) for message in messages if message]
    lacking = [Finding(Cause.VARIATION, f"the variation {name!r} has no composition yet") for name in absent]
    return problems + abridged(lacking, len(lacking), "variations") + findings
