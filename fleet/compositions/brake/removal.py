"""Which resources a new output would remove, and whether that is too much."""

from collections import Counter
from collections.abc import Callable, Iterable
from enum import Enum, auto
from hashlib import blake2b
from typing import NamedTuple

import orjson

from fleet.compositions.apply.patches import deletes
from fleet.compositions.directives.annotations import is_patch, resolve, valid_settings
from fleet.compositions.helm_protocol import HOOK
from fleet.compositions.slices.items import Item, is_patch_manifest
from fleet.compositions.slices.model import Identity, StoredResource
from fleet.compositions.status.deletion_hold import FOR_KEY, DeletionHold
from fleet.engine.apply.applier import Refused
from fleet.engine.deletion import holds_data, is_marked_to_stay
from fleet.engine.partitions import Key

LEAST = 10
LISTED = 200
KINDS_SHOWN = 5
NAME_LENGTH = 340
"""Enough for any name that the server accepts."""


class Author(Enum):
    TENANT = auto()
    OTHER = auto()
    UNDO = auto()


class Removal(NamedTuple):
    targets: frozenset[Identity]
    total: int
    """How many resources the composition has before it."""
    left: int = 0
    """And after it."""
    data: frozenset[Identity] = frozenset()
    """The targets that take data along."""
    locked: frozenset[Identity] = frozenset()
    """Secrets whose stored values no key opens, so that only the live ones are left."""

    def is_too_much(self, author: Author) -> bool:
        if self.data or self.locked:
            return True
        count = len(self.targets)
        if author is Author.UNDO or not count:
            return False
        return (count >= LEAST and 2 * count > self.total) or (
            author is Author.OTHER and 2 * self.left < self.total
        )

    def only_locked(self) -> "Removal | None":
        return Removal(frozenset(), self.total, locked=self.locked) if self.locked else None


def removal_of(
    old: Iterable[StoredResource], new: Iterable[Item], identify: Callable[[StoredResource | Item], Identity]
) -> Removal:
    """A tombstone or a deleting Patch among `old` was let through before, and does not count again."""
    had: dict[Identity, StoredResource] = {}
    known: set[Identity] = set()
    doomed: set[Identity] = set()
    locked: set[Identity] = set()
    for resource in old:
        if resource.locked and (resource.patch or resource.deleted):
            locked.add(identify(resource))
        if resource.patch and _is_deleting_patch(resource.manifest):
            doomed.add(identify(resource))
        elif resource.name and not (resource.patch or resource.deleted):
            known.add(target := identify(resource))
            if not _is_disabled(resource):
                had[target] = resource
    named: set[Identity] = set()
    added: set[Identity] = set()
    patched_away: set[Identity] = set()
    for item in new:
        named.add(target := identify(item))
        if (target in had or holds_data(*target[:2])) and _is_deleting_patch(item.manifest):
            patched_away.add(target)
        elif target not in known and not (is_patch_manifest(item.manifest) or HOOK in item.manifest):
            added.add(target)
    dropped = {target: had[target].obj() for target in had.keys() - named}
    targets = {t for t, obj in dropped.items() if not is_marked_to_stay(obj)} | (patched_away - doomed)
    return Removal(
        frozenset(targets),
        len(had),
        len(had) - len(dropped) - len(had.keys() & patched_away - doomed) + len(added),
        frozenset(t for t in targets if holds_data(*t[:2]) or _deletes_its_claims(dropped.get(t))),
        frozenset(target for target, resource in had.items() if resource.locked) | (locked & named),
    )


def code_for(composition: str, occasion: str, targets: Iterable[tuple[str, ...]]) -> str:
    """`composition` is its uid."""
    return blake2b(orjson.dumps([composition, occasion, *map(list, targets)]), digest_size=8).hexdigest()


def hold_for(removal: Removal, composition: str, synthesis: str, circumstance: str = "") -> DeletionHold:
    """`composition` is its uid, and `synthesis` the uuid of the current one."""
    everything = sorted(removal.targets | removal.locked, key=lambda t: (not holds_data(*t[:2]), t))
    targets = [target for target in everything if target in removal.targets]
    kinds = Counter(target.kind for target in targets)
    counts = [f"{count} {kind}" for kind, count in kinds.items()][:KINDS_SHOWN]
    counts += ["..."] * (len(kinds) > KINDS_SHOWN)
    deeds = []
    if targets or not removal.locked:
        share = f"{len(targets)} of {max(removal.total, len(targets))} resources"
        deeds.append(f"remove {share} ({', '.join(counts) or 'none is known'})")
    if locked := len(removal.locked):
        deeds.append(f"overwrite or delete {locked} Secret{'s' * (locked > 1)} {FOR_KEY}")
    summary = f"it would {' and '.join(deeds)}{circumstance}, and waits for `fleet rollout approve`"
    lines = [str(Key(*target[1:]))[:NAME_LENGTH] for target in everything[:LISTED]]
    lines += [f"and {len(everything) - LISTED} more"] * (len(everything) > LISTED)
    return DeletionHold(code_for(composition, synthesis, everything), summary, "\n".join(lines))


def _deletes_its_claims(obj: object) -> bool:
    match obj:
        case {
            "kind": "StatefulSet",
            "spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}},
        }:
            return True
    return False


def _is_deleting_patch(manifest: str) -> bool:
    if "deletionTimestamp" not in manifest:
        return False
    try:
        return is_patch(obj := orjson.loads(manifest)) and deletes(obj)
    except Refused:
        return False  # It is never carried out.


def _is_disabled(resource: StoredResource) -> bool:
    """Fleet does not delete such a one. An override, or the composition's annotation, may change its mind."""
    directives = resource.directives
    return not directives.overrides and resolve(valid_settings(directives.settings), {}).disabled
