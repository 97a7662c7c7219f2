"""What `managedFields` says about who else has a hand in an object."""

from collections.abc import Collection, Iterator
from typing import Any

import orjson

from fleet.kube.kinds import SECRET, Obj

_MIGRATING = ("f:spec", "f:data", "f:binaryData", "f:stringData")
_MIGRATING_METADATA = ("f:labels", "f:annotations")


def _entries(live: Obj) -> list[Obj]:
    entries: list[Obj] = live["metadata"].get("managedFields") or []
    return entries


def is_of(entry: Obj, manager: str) -> bool:
    """Whether the entry is the manager's, or that of a program whose name starts with its own."""
    return f"{entry.get('manager')}-".startswith(f"{manager}-")


def written_by(live: Obj, manager: str) -> bool:
    return any(is_of(entry, manager) for entry in _entries(live))


def was_kept_by(live: Obj, manager: str, predecessors: Collection[str]) -> bool:
    """Whether one of them has had the object for its own. What the manager only patched does not count."""
    return any(
        entry.get("manager") in predecessors
        or (is_of(entry, manager) and (entry["manager"], entry.get("operation")) != (manager, "Update"))
        for entry in _entries(live)
    )


def has_several_writers(live: Obj) -> bool:
    """Its status aside."""
    entries = _entries(live)
    return (
        len(entries) > 1 and len({e.get("manager") for e in entries if e.get("subresource") != "status"}) > 1
    )


def last_writer(live: Obj, manager: str) -> str:
    others = [e for e in _entries(live) if e.get("manager") != manager and e.get("subresource") != "status"]
    return str(max(others, key=lambda entry: entry.get("time", ""))["manager"]) if others else ""


def leftovers(previous: Obj, manifest: Obj, live: Obj) -> list[Obj]:
    """The JSON patch that removes the fields that left the manifest, but that another manager holds on to."""
    held: Obj = {}
    for entry in _entries(live):
        _union(held, entry.get("fieldsV1") or {})
    if (live.get("apiVersion"), live.get("kind")) == (SECRET.api_version, SECRET.kind):
        # A key that was applied as `stringData` has no manager, so no apply removes it.
        _union(held, {"f:data": {f"f:{key}": {} for key in live.get("data") or ()}})
    return [{"op": "remove", "path": path} for path in _departed(previous, manifest, live, held, "")]


def _departed(old: Any, new: Any, live: Any, held: Obj, path: str) -> Iterator[str]:
    for step, before, after, below in _children(old, new, live, held):
        where = f"{path}/{str(step).replace('~', '~0').replace('/', '~1')}"
        has_parts = any(name.startswith(("f:", "k:", "v:")) for name in below)
        if after is None and (isinstance(step, int) or not has_parts):
            yield where
        else:
            yield from _departed(before, after, live[step], below, where)


def _children(old: Any, new: Any, live: Any, held: Obj) -> Iterator[tuple[str | int, Any, Any, Obj]]:
    """The parts of `live` that were in `old` and have a manager. List items come last first, for removal."""
    if isinstance(old, dict) and isinstance(live, dict):
        for name, before in old.items():
            if before is not None and name in live and f"f:{name}" in held:
                yield name, before, new.get(name) if isinstance(new, dict) else None, held[f"f:{name}"]
    elif isinstance(old, list) and isinstance(live, list):
        keys = [(orjson.loads(name[2:]), below) for name, below in held.items() if name.startswith("k:")]
        members = [orjson.loads(name[2:]) for name in held if name.startswith("v:")]
        for index in reversed(range(len(live))):
            if (value := live[index]) in members and value in old:
                yield index, value, value if isinstance(new, list) and value in new else None, {}
            for key, below in keys:
                if _item([live[index]], key) and (before := _item(old, key)):
                    yield index, before, _item(new, key), below
                    break


def _item(items: Any, key: Obj) -> Obj | None:
    """A manifest may leave out a part of the key that has a default, such as a port's protocol."""
    for item in items if isinstance(items, list) else ():
        given = isinstance(item, dict) and key.keys() & item.keys()
        if given and all(item[name] == key[name] for name in given):
            return dict(item)
    return None


def migrated(live: Obj, manager: str, predecessors: Collection[str]) -> list[Obj] | None:
    """`managedFields` with the predecessors' fields given to `manager`; None if they hold none."""
    entries: list[Obj] = orjson.loads(orjson.dumps(_entries(live)))
    taken: Obj = {}
    for entry in entries:
        if entry.get("manager") in predecessors and entry.get("subresource") != "status":
            fields = entry.get("fieldsV1") or {}
            _union(taken, {name: fields.pop(name) for name in _MIGRATING if name in fields})
            metadata = fields.pop("f:metadata", {})
            if moved := {name: metadata.pop(name) for name in _MIGRATING_METADATA if name in metadata}:
                _union(taken, {"f:metadata": moved})
            if metadata:
                fields["f:metadata"] = metadata
    if not taken:
        return None
    ours = next((e for e in entries if e.get("manager") == manager and e.get("operation") == "Apply"), None)
    if ours is None:
        ours = {"manager": manager, "operation": "Apply", "apiVersion": live["apiVersion"]}
        entries.append(ours)
    ours["fieldsType"] = "FieldsV1"
    _union(ours.setdefault("fieldsV1", {}), taken)
    return [entry for entry in entries if entry.get("fieldsV1")]


def _union(into: Obj, fields: Obj) -> None:
    for name, below in fields.items():
        _union(into.setdefault(name, {}), below)
