"""What would be done to each resource, if a new output took the place of the stored one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from fleet.compositions.api import ENO
from fleet.compositions.apply import patches
from fleet.compositions.diff.fields import Masker, differences
from fleet.compositions.diff.outcomes import Change, DiffAction, DiffOutcome, DiffVerdict, Text, counted
from fleet.compositions.directives.annotations import Handling, resolve, valid_settings
from fleet.compositions.slices.model import Identify, StoredResource, sendable
from fleet.engine.deletion import is_marked_to_stay
from fleet.kube.kinds import SECRET, Obj

MOST_CHANGES = 40
"""Further changes of one composition are only counted, by kind."""
MOST_FIELDS = 20


def compare(
    old: Sequence[StoredResource], new: Sequence[StoredResource], identify: Identify, masker: Masker
) -> Iterator[Change | None]:
    """One step for each resource, None if it stays as it is, so that the caller can pause between them."""
    settings = valid_settings(masker.composition.annotations)
    earlier = {(r.patch, r.directives.hook, identify(r)): r for r in old if r.name and not r.deleted}
    targets, kept, doomed = set(), set(), set()
    for resource in new:
        targets.add(target := identify(resource))
        kept.add(key := (resource.patch, resource.directives.hook, target))
        change = _written(earlier.get(key), resource, settings, masker)
        if change and change.action is DiffAction.DELETE:
            doomed.add(target)
        yield change
    for (patch, hook, target), resource in earlier.items():
        if (
            patch
            or (patch, hook, target) in kept
            or target in doomed
            or _handling(resource, settings).disabled
        ):
            yield None
        else:
            # A Patch that takes a resource's place keeps its object.
            stays = target in targets or is_marked_to_stay(resource.obj())
            yield _change(DiffAction.RELEASE if stays else DiffAction.DELETE, resource, masker)


def outcome_of(changes: Iterable[Change]) -> DiffOutcome:
    """In an order that names have no part in, so that the changes of two tenants line up."""
    ranks = {action: rank for rank, action in enumerate(DiffAction)}
    ordered = sorted(changes, key=lambda c: (ranks[c.action], c.kind, [f.pattern for f in c.fields]))
    if not ordered:
        return DiffOutcome(DiffVerdict.UNCHANGED)
    verdict = DiffVerdict.DELETES if ordered[0].action is DiffAction.DELETE else DiffVerdict.CHANGES
    return DiffOutcome(verdict, (*ordered[:MOST_CHANGES], *counted(ordered[MOST_CHANGES:])))


def _written(
    old: StoredResource | None, new: StoredResource, settings: Mapping[str, str], masker: Masker
) -> Change | None:
    if old and old.manifest == new.manifest:
        return None
    if new.directives.hook:
        return _change(DiffAction.HOOK, new, masker)
    handling = _handling(new, settings)
    if handling.disabled:
        was_kept = old and not (old.patch or _handling(old, settings).disabled)
        return _change(DiffAction.RELEASE, new, masker) if was_kept else None
    if old is None and not new.patch:
        return _change(DiffAction.CREATE, new, masker)
    before = _compared(old) if old else {"metadata": {}}
    found = differences(before, _compared(new), masker, secret=new.kind == SECRET.kind)
    if not (fields := tuple(islice(found, MOST_FIELDS + 1))):
        return None
    if new.patch and patches.deletes(new.obj()):
        return _change(DiffAction.DELETE, new, masker)
    action = (
        DiffAction.PATCH if new.patch else DiffAction.IGNORE if handling.create_only else DiffAction.UPDATE
    )
    return Change(action, new.kind, _name(new, masker), 1, fields[:MOST_FIELDS], len(fields) > MOST_FIELDS)


def _change(action: DiffAction, resource: StoredResource, masker: Masker) -> Change:
    return Change(action, resource.kind, _name(resource, masker))


def _name(resource: StoredResource, masker: Masker) -> Text:
    elsewhere = resource.namespace not in ("", masker.composition.namespace)
    return Text(masker.name(f"{resource.namespace}/{resource.name}" if elsewhere else resource.name))


def _handling(resource: StoredResource, settings: Mapping[str, str]) -> Handling:
    return resolve(resource.directives.settings, settings)


def _compared(resource: StoredResource) -> Obj:
    """As it is sent, but with the annotations that say how, and without what identifies it."""
    manifest = resource.obj()
    given = manifest["metadata"].get("annotations")
    obj = sendable(manifest)
    obj["metadata"].pop("name", None)
    obj["metadata"].pop("namespace", None)
    if isinstance(given, dict) and any(key.startswith(ENO) for key in given):
        obj["metadata"]["annotations"] = given
    if resource.patch:
        return {"metadata": obj["metadata"], "ops": obj["patch"].get("ops") or []}
    return obj
