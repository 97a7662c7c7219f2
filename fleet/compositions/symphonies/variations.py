"""What a symphony asks of its compositions, and what its status says of them."""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from graphlib import CycleError, TopologicalSorter
from hashlib import blake2b

from fleet.compositions.api import (
    Composition,
    CompositionSpec,
    Dependency,
    Symphony,
    SymphonyStatus,
    Synthesis,
    Variation,
)
from fleet.compositions.dependencies import REMOTE
from fleet.compositions.status.deletion_hold import REMOVED
from fleet.compositions.status.health import has_been_healthy, stored_health
from fleet.compositions.status.phase import Phase, with_ready
from fleet.compositions.target_name import TARGET
from fleet.engine import partitions

MEMBER = "fleet.reconciler/symphony"
"""On each composition that Fleet made for a symphony, whose uid it holds."""

_FLEETS_OWN = (partitions.LABEL, REMOTE, MEMBER, TARGET)


def by_synthesizer(symphony: Symphony) -> dict[str, Variation]:
    """Of two variations for one synthesizer, the first counts."""
    variations: dict[str, Variation] = {}
    for variation in symphony.spec.variations:
        variations.setdefault(variation.synthesizer.name, variation)
    return variations


def sort_out(
    members: Iterable[Composition], wanted: Container[str]
) -> tuple[dict[str, Composition], list[Composition]]:
    """The oldest composition of each wanted synthesizer, and the others that are yet to be deleted."""
    kept: dict[str, Composition] = {}
    spare = []
    for member in sorted(members, key=_seniority):
        name = member.spec.synthesizer.name
        if name in wanted and name not in kept:
            kept[name] = member
        elif not member.metadata.deleting:
            spare.append(member)
    return kept, spare


def have_worked(wanted: Iterable[str], existing: Mapping[str, Composition]) -> bool:
    """Whether every variation has been healthy. One that has not may be meant to replace a removed one."""

    def has_worked(member: Composition) -> bool:
        return any(map(has_been_healthy, (member.status.current_synthesis, member.status.previous_synthesis)))

    return all(name in existing and has_worked(existing[name]) for name in wanted)


def _seniority(composition: Composition) -> tuple[object, ...]:
    return composition.metadata.deleting, composition.metadata.creation_timestamp, composition.metadata.name


def name_for(symphony: Symphony, synthesizer: str) -> str:
    """Always the same, so that the server refuses the second one that a crash or a stale cache makes."""
    suffix = blake2b(f"{symphony.metadata.uid}/{synthesizer}".encode(), digest_size=5).hexdigest()
    return f"{synthesizer[:52].rstrip('.-') or 'composition'}-{suffix}"


def release_for(symphony: Symphony, synthesizer: str) -> str:
    """Unlike the composition's name it outlives the symphony, so a new one finds the old volumes.

    The digest tells `a-b` with `c` from `a` with `b-c`, and names apart that Helm's 53 characters cut alike.
    """
    name = symphony.metadata.name
    suffix = blake2b(f"{name}/{synthesizer}".encode(), digest_size=3).hexdigest()
    return f"{f'{name}-{synthesizer}'.replace('.', '-')[:46].rstrip('-')}-{suffix}"


def creation_order(variations: Mapping[str, Variation]) -> tuple[list[str], list[str]]:
    """The synthesizers with dependencies first; and apart from them, those in a cycle or behind one."""
    sorter = TopologicalSorter({n: [d.synthesizer for d in v.depends_on] for n, v in variations.items()})
    with suppress(CycleError):  # The sorter still yields all that no cycle blocks.
        sorter.prepare()
    order: list[str] = []
    while unblocked := sorter.get_ready():
        order += (name for name in unblocked if name in variations)
        sorter.done(*unblocked)
    return order, sorted(variations.keys() - order)


def spec_for(
    symphony: Symphony, variation: Variation, existing: Mapping[str, Composition]
) -> CompositionSpec:
    def resolve(synthesizer: str) -> Dependency:
        found = existing.get(synthesizer)
        name = found.metadata.name if found else name_for(symphony, synthesizer)
        return Dependency(name=name, namespace=symphony.metadata.namespace)

    bindings = {binding.key: binding for binding in (*symphony.spec.bindings, *variation.bindings)}
    own = {variable.name for variable in variation.synthesis_env}
    return CompositionSpec(
        synthesizer=variation.synthesizer,
        bindings=tuple(bindings.values()),
        synthesis_env=variation.synthesis_env
        + tuple(v for v in symphony.spec.synthesis_env if v.name not in own),
        depends_on=tuple(resolve(dependency.synthesizer) for dependency in variation.depends_on),
    )


def same_spec(a: CompositionSpec, b: CompositionSpec, home: str) -> bool:
    """Order, and whether a dependency spells out its own namespace, are no reason for a new generation."""

    def essence(spec: CompositionSpec) -> tuple[object, ...]:
        dependencies = {(d.namespace or home, d.name) for d in spec.depends_on}
        return spec.synthesizer, set(spec.bindings), set(spec.synthesis_env), dependencies

    return essence(a) == essence(b)


def removals(variation: Variation, composition: Composition) -> dict[str, dict[str, None]]:
    changes = {
        field: {k: None for k, v in wanted if not v and k in have}
        for field, wanted, have in _maps(variation, composition)
    }
    return {field: keys for field, keys in changes.items() if keys}


def additions(variation: Variation, composition: Composition) -> dict[str, dict[str, str]]:
    changes = {
        field: {k: v for k, v in wanted if v and have.get(k) != v}
        for field, wanted, have in _maps(variation, composition)
    }
    return {field: values for field, values in changes.items() if values}


def _maps(
    variation: Variation, composition: Composition
) -> Iterable[tuple[str, list[tuple[str, str]], dict[str, str]]]:
    yield (
        "labels",
        [(k, v) for k, v in variation.labels.items() if k not in _FLEETS_OWN],
        composition.metadata.labels,
    )
    yield (
        "annotations",
        list((variation.annotations | {REMOVED: ""}).items()),
        composition.metadata.annotations,
    )


def summarize(
    symphony: Symphony, existing: Mapping[str, Composition], problem: str, now: datetime
) -> SymphonyStatus:
    """`problem` says why some variation could not be carried out."""
    variations = by_synthesizer(symphony)
    reached = {name: _present_synthesis(symphony, variations[name], existing) for name in variations}
    required = [reached[name] for name, variation in variations.items() if not variation.optional]

    def latest(stage: str, before: datetime | None) -> datetime | None:
        if not all(getattr(synthesis, stage) for synthesis in required):
            return None
        return max((getattr(synthesis, stage) for synthesis in required), default=before or now)

    old = symphony.status
    ready = latest("ready", old.ready)
    members = (existing[n] for n, variation in variations.items() if not variation.optional and n in existing)
    reason, message = _worst_health(members) or ("Ready" if ready else "NotReady", "")
    return SymphonyStatus(
        observed_generation=symphony.metadata.generation,
        synthesized=latest("synthesized", old.synthesized),
        reconciled=latest("reconciled", old.reconciled),
        ready=ready,
        conditions=with_ready(old.conditions, symphony.metadata, reason, problem or message, now),
    )


def _worst_health(members: Iterable[Composition]) -> tuple[str, str] | None:
    """The status of the first of the worst, and why. None if all are healthy."""
    troubles: dict[str, str] = {}
    for member in members:
        health, reason = stored_health(member.status.current_synthesis)
        if (shown := member.status.simplified) and shown.status == Phase.UNKNOWN:
            troubles.setdefault(Phase.UNKNOWN, f"Composition {member.metadata.name}: {shown.error}")
        troubles.setdefault(health, f"Composition {member.metadata.name}: {reason}")
    worst_first = (Phase.DEGRADED, Phase.UNKNOWN, Phase.PROGRESSING)
    return next(((phase.value, troubles[phase]) for phase in worst_first if phase in troubles), None)


def _present_synthesis(
    symphony: Symphony, variation: Variation, existing: Mapping[str, Composition]
) -> Synthesis:
    """An empty one unless the composition has a synthesis of what the variation now asks for."""
    composition = existing.get(variation.synthesizer.name)
    if composition is None or composition.metadata.deleting:
        return Synthesis()
    current = composition.status.current_synthesis or Synthesis()
    asked = same_spec(composition.spec, spec_for(symphony, variation, existing), symphony.metadata.namespace)
    return (
        current
        if asked and current.observed_composition_generation == composition.metadata.generation
        else Synthesis()
    )
