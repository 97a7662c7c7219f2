"""Which resources a new output would remove, and whether that is too much."""

from collections import Counter
from collections.abc import Callable, Iterable
from hashlib import blake2b
from typing import NamedTuple

import orjson

from fleet.compositions.applying.directives import is_patch, resolve, valid_settings
from fleet.compositions.applying.patches import deletes
from fleet.compositions.brake.hold import Hold
from fleet.compositions.slices import Identity, Resource
from fleet.compositions.synthesis.items import Item
from fleet.engine.owned.writing import Refused
from fleet.engine.partitions import Key
from fleet.kube.kinds import CRD, NAMESPACE

LEAST = 10
PRECIOUS = frozenset({("", NAMESPACE.kind), (CRD.group, CRD.kind), ("", "PersistentVolumeClaim")})
"""What takes data along when it goes."""
LISTED = 200
KINDS_SHOWN = 5
NAME_LENGTH = 340
"""Enough for any name that the server accepts."""


class Removal(NamedTuple):
    targets: frozenset[Identity]
    total: int
    """How many resources the composition has before it."""

    @property
    def is_too_much(self) -> bool:
        count = len(self.targets)
        return (count >= LEAST and 2 * count > self.total) or any(map(_is_precious, self.targets))


def removal_of(
    old: Iterable[Resource], new: Iterable[Item], identify: Callable[[Resource | Item], Identity]
) -> Removal:
    """A tombstone or a deleting Patch among `old` was let through before, and does not count again."""
    had: set[Identity] = set()
    doomed: set[Identity] = set()
    for resource in old:
        if resource.patch and _is_deleting_patch(resource.manifest):
            doomed.add(identify(resource))
        elif resource.name and not (resource.patch or resource.deleted or _is_disabled(resource)):
            had.add(identify(resource))
    named: set[Identity] = set()
    patched_away: set[Identity] = set()
    for item in new:
        named.add(target := identify(item))
        if (target in had or _is_precious(target)) and _is_deleting_patch(item.manifest):
            patched_away.add(target)
    return Removal(frozenset((had - named) | (patched_away - doomed)), len(had))


def hold_for(removal: Removal, composition: str, synthesis: str) -> Hold:
    """`composition` is its uid, and `synthesis` the uuid of the current one."""
    targets = sorted(removal.targets, key=lambda target: (not _is_precious(target), target))
    code = blake2b(orjson.dumps([composition, synthesis, *map(list, targets)]), digest_size=8).hexdigest()
    kinds = Counter(target.kind for target in targets)
    counts = [f"{count} {kind}" for kind, count in kinds.items()][:KINDS_SHOWN]
    counts += ["..."] * (len(kinds) > KINDS_SHOWN)
    summary = (
        f"it would remove {len(targets)} of {max(removal.total, len(targets))} resources "
        f"({', '.join(counts)}), and waits for `fleet rollout approve`"
    )
    lines = [str(Key(*target[1:]))[:NAME_LENGTH] for target in targets[:LISTED]]
    lines += [f"and {len(targets) - LISTED} more"] * (len(targets) > LISTED)
    return Hold(code, summary, "\n".join(lines))


def _is_precious(target: Identity) -> bool:
    return (target.group, target.kind) in PRECIOUS


def _is_deleting_patch(manifest: str) -> bool:
    if "deletionTimestamp" not in manifest:
        return False
    try:
        return is_patch(obj := orjson.loads(manifest)) and deletes(obj)
    except Refused:
        return False  # It is never carried out.


def _is_disabled(resource: Resource) -> bool:
    """Fleet does not delete such a one. An override, or the composition's annotation, may change its mind."""
    directives = resource.directives
    return not directives.overrides and resolve(valid_settings(directives.settings), {}).disabled
