"""The order in which the resources of a synthesis are applied, and the order in which they are deleted."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from fleet.compositions.api import ResourceState
from fleet.compositions.directives.annotations import resolve, valid_settings
from fleet.compositions.slices.history import Past, pasts_of
from fleet.compositions.slices.job_outcomes import FINISHED, JobOutcome, runs_in, was_created
from fleet.compositions.slices.model import Identify, Identity, Slice, StoredResource
from fleet.engine.apply.owner_claims import ApplyHistory
from fleet.engine.partitions import Key
from fleet.kube.meta import Meta

Slot = tuple[int, int]
"""Which slice, and where in it."""


@dataclass(slots=True, eq=False)
class Entry:
    """One resource of a synthesis."""

    slot: Slot
    resource: StoredResource
    target: Identity
    state: ResourceState
    recorded: ResourceState
    """What the slice says, where `state` may be ahead of it."""
    past: Past = Past.NOTHING
    run: JobOutcome | None = None
    """For a Job, what is known beyond its `state`."""
    replaced: bool = True
    """For a tombstone, whether what takes its place works."""
    after: list["Entry"] = field(default_factory=list)
    """What must be ready first: the CRD of its kind, and an earlier item with the same target."""
    successor: "Entry | None" = None
    """The next item with the same target, which takes over from this one."""
    namesakes: Collection[str] = ()
    """For a tombstone, the namespaces in which the output has its kind and name."""

    def __str__(self) -> str:
        return str(Key(*self.target[1:]))

    @property
    def is_unblocked(self) -> bool:
        return all(earlier.state.ready for earlier in self.after)

    @property
    def has_own_target(self) -> bool:
        """Whether no other item of the output writes the same object."""
        return self.successor is None and not any(earlier.successor is self for earlier in self.after)

    @property
    def group(self) -> int:
        return self.resource.directives.readiness_group


@dataclass(frozen=True, slots=True)
class Stage:
    entries: list[Entry]
    gates: list[Entry]
    """The next stage starts when these are done."""


def entries_of(slices: Sequence[Slice], identify: Identify) -> list[Entry]:
    pasts = iter(pasts_of(slices))
    return [
        Entry((number, index), each, identify(each), state, state, next(pasts), runs.get(each.digest))
        for number, (slice_, runs) in enumerate(zip(slices, map(runs_in, slices), strict=True))
        for index, (each, state) in enumerate(zip(slice_.resources, slice_.states, strict=True))
    ]


def by_target(slices: Sequence[Slice], identify: Identify) -> dict[Identity, Entry]:
    """The resources that a synthesis applied, or meant to."""
    entries = entries_of(slices, identify)
    return {e.target: e for e in entries if not (e.resource.patch or e.resource.deleted or e.resource.fault)}


def link(entries: Sequence[Entry]) -> None:
    """Fill in `after`, `successor` and `namesakes`, and count overtaken duplicates as done.

    No link points to a later group, so none can deadlock.
    """
    latest: dict[Identity, Entry] = {}
    crds = {e.resource.defines: e for e in entries if e.resource.defines and not e.resource.deleted}
    for entry in sorted(entries, key=lambda e: (e.group, e.resource.patch, e.slot)):
        if entry.resource.deleted:
            continue
        if earlier := latest.get(entry.target):
            earlier.successor = entry
            entry.after.append(earlier)
            _pass_over_duplicates(entry)
        latest[entry.target] = entry
        crd = crds.get((entry.target.group, entry.target.kind))
        if crd and crd is not entry and crd.group <= entry.group:
            entry.after.append(crd)
    if tombstones := [entry for entry in entries if entry.resource.deleted]:
        namespaces: defaultdict[Identity, set[str]] = defaultdict(set)
        for target in latest:
            namespaces[target._replace(namespace="")].add(target.namespace)
        for entry in tombstones:
            entry.namesakes = namespaces[entry.target._replace(namespace="")]


def _pass_over_duplicates(entry: Entry) -> None:
    """Eno applies one of several manifests for an object, and leaves the others pending for ever."""
    while entry.state.ready and not entry.resource.patch:
        earlier = next((each for each in entry.after if each.successor is entry), None)
        if earlier is None or earlier.state.ready or earlier.resource.patch:
            return
        earlier.state, entry = entry.state, earlier


def is_still_wanted(tombstone: Entry, *, namespaced: bool) -> bool:
    """An item can look removed when it is not: its identity is made before its kind's scope is known."""
    return tombstone.target.namespace in tombstone.namesakes if namespaced else bool(tombstone.namesakes)


def is_owned(patch: Entry) -> bool:
    """Whether the output also has the target of a Patch as a resource."""
    entry: Entry | None = patch
    while entry and (earlier := next((e for e in entry.after if e.successor is entry), None)):
        entry = earlier
    while entry and entry.resource.patch:
        entry = entry.successor
    return entry is not None


def is_last_manifest(entry: Entry) -> bool:
    """Whether only Patches follow it for the same target."""
    later = entry.successor
    while later and later.resource.patch:
        later = later.successor
    return later is None


def applying(entries: Iterable[Entry]) -> list[Stage]:
    """A tombstone holds up no group."""
    groups: defaultdict[int, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.group].append(entry)
    return [Stage(groups[n], [e for e in groups[n] if not e.resource.deleted]) for n in sorted(groups)]


def walk(stages: Iterable[Stage], is_done: Callable[[Entry], object]) -> Iterator[tuple[Stage, Stage | None]]:
    """Each stage, with the earlier one that holds it up. Gates are judged after the caller's turn at them."""
    blocker = None
    for stage in stages:
        yield stage, blocker
        if blocker is None and not all(map(is_done, stage.gates)):
            blocker = stage


def is_replacement_ready(entries: Iterable[Entry], is_healthy: Callable[[Entry], bool]) -> bool:
    """Whether all that has changed since the last output that was healthy is written, ready and healthy."""
    return all(
        entry.state.ready and not entry.state.reconciliation_error and is_healthy(entry)
        for entry in entries
        if not (entry.resource.deleted or Past.UNCHANGED in entry.past)
    )


def outlives_composition(resource: StoredResource, composition: Meta) -> bool:
    """As far as is known without the live object, which overrides depend on."""
    handling = resolve(valid_settings(resource.directives.settings), valid_settings(composition.annotations))
    return handling.disabled or handling.orphan


def staying(entries: Iterable[Entry], composition: Meta) -> set[Identity]:
    """The resources that are not to be deleted."""
    if composition.deleting:
        return {
            e.target for e in entries if e.resource.locked or outlives_composition(e.resource, composition)
        }
    return {entry.target for entry in entries if not entry.resource.deleted}


def deleting(entries: Iterable[Entry]) -> list[Stage]:
    groups: defaultdict[int | None, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.resource.directives.deletion_group].append(entry)
    at_once = Stage(groups.pop(None, []), [])
    return [at_once, *(Stage(groups[n], groups[n]) for n in sorted(groups, key=lambda n: n or 0))]


def is_superseded(entry: Entry, open_group: int | None) -> bool:
    """`open_group` is the highest group that has started, or None if all have."""
    later = entry.successor
    return later is not None and bool(entry.state.ready) and (open_group is None or later.group <= open_group)


def open_group(stages: Sequence[Stage]) -> int | None:
    blocked = (stage for stage in stages if not all(entry.state.ready for entry in stage.gates))
    return next((stage.entries[0].group for stage in blocked), None)


def was_written(entry: Entry, earlier: Entry | None) -> bool:
    """Whether the slices show that this composition has had the resource, and not only meant to."""
    if Past.UNWRITTEN in entry.past:
        return False
    return entry.recorded.reconciled or (earlier.state.reconciled if earlier else entry.resource.deleted)


def run_so_far(job: Entry, earlier: Entry | None) -> JobOutcome | None:
    """The previous synthesis may have come further after this one took over its runs."""
    same = [job, earlier] if earlier and earlier.resource.digest == job.resource.digest else [job]
    finished = next((entry.run for entry in same if entry.run in FINISHED), None)
    return finished or (
        JobOutcome.STARTED if any(entry.run or was_created(entry.state) for entry in same) else None
    )


def apply_history(entry: Entry, earlier: Entry | None) -> ApplyHistory:
    """`earlier` is the same resource in the previous synthesis."""
    if entry.state.reconciled:
        return ApplyHistory.SETTLED
    if earlier is None or not earlier.state.reconciled:
        return ApplyHistory.NEW
    return ApplyHistory.SETTLED if earlier.resource.digest == entry.resource.digest else ApplyHistory.CHANGED
