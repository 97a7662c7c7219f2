"""Who a changed CompositionSet would add, change and remove. The caller works it out, with its rights."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Final

import msgspec

from fleet.compositions.api import COMPOSITION, SYNTHESIZER, Composition, parse
from fleet.compositions.cel.templates import TemplateError
from fleet.compositions.clusters.api import TARGET_CLUSTER, parse_cluster
from fleet.compositions.set_member import LEAVING, SET, STAMP, Stamp, stamp_on
from fleet.compositions.sets.api import COMPOSITION_SET, CompositionSet
from fleet.compositions.sets.changes import patch_for
from fleet.compositions.sets.counts import is_too_many
from fleet.compositions.sets.members import MemberId, namespace_record
from fleet.compositions.sets.template import SetVersion, Wanted
from fleet.errors import UserError
from fleet.kube.client import Client
from fleet.kube.kinds import NAMESPACE, Obj
from fleet.kube.meta import Meta
from fleet.kube.schema import parse_strictly

_PHRASES: Final = {
    "removed": "would be removed",
    "fails": "would fail",
    "changed": "would change",
    "added": "would be added",
    "unchanged": "would not change",
}
_SHOWN_NAMES, _SHOWN_GROUPS = 3, 10

_Outcome = tuple[str, str, dict[str, tuple[str, str]]]
"""The verdict, its reason, and the old and the new value of each field that changes."""


def is_set(obj: Obj) -> bool:
    return (obj["apiVersion"], obj["kind"]) == (COMPOSITION_SET.api_version, COMPOSITION_SET.kind)


def version_of(obj: Obj) -> SetVersion:
    try:
        return SetVersion(obj["metadata"]["name"], parse_strictly(obj, CompositionSet).spec)
    except UserError as error:
        raise UserError(f"CompositionSet {obj['metadata']['name']}: {error}") from None


async def diff_set(client: Client, version: SetVersion, coming: Iterable[str] = ()) -> Obj:
    """As `-o json` prints it. `coming` names the synthesizers that are applied with it."""
    stored = await client.items(SYNTHESIZER, metadata_only=True)
    known = {*coming, *(each["metadata"]["name"] for each in stored)}
    found = await client.items(NAMESPACE, metadata_only=True)
    namespaces = {meta.name: meta for meta in map(namespace_record, found)}
    listed_clusters = await client.items(TARGET_CLUSTER) if version.has_clusters else []
    clusters = {each.metadata.name: each.metadata for each in map(parse_cluster, listed_clusters)}
    compositions: list[Composition] = []
    await client.list(
        COMPOSITION,
        lambda obj: compositions.append(parse(obj | {"status": {}}, Composition)),
        not_older_than=None,
    )
    groups: defaultdict[tuple[object, ...], list[tuple[str, _Outcome]]] = defaultdict(list)
    for name, outcome in sorted(
        _outcomes(version, namespaces, clusters, compositions, known), key=lambda each: each[0]
    ):
        groups[list(_PHRASES).index(outcome[0]), outcome[1], *outcome[2]].append((name, outcome))
    listed = [_group(members) for _, members in sorted(groups.items())]
    counts = {
        verdict: sum(each["count"] for each in listed if each["verdict"] == verdict) for verdict in _PHRASES
    }
    staying = sum(counts.values()) - counts["removed"]
    return {
        "name": version.name,
        "counts": counts,
        "held": is_too_many(counts["removed"], staying),
        "groups": listed,
    }


def describe_set(report: Obj) -> Iterator[str]:
    for verdict in list(_PHRASES)[:-1]:
        for group in [each for each in report["groups"] if each["verdict"] == verdict][:_SHOWN_GROUPS]:
            names = group["compositions"][:_SHOWN_NAMES]
            more = f" and {group['count'] - len(names):,} more" if group["count"] > len(names) else ""
            yield f"{group['count']:,} {_PHRASES[verdict]}: {', '.join(names)}{more}"
            yield from [f"  {group['reason']}"] if group["reason"] else ()
            for field in group["fields"]:
                values = " → ".join(field[side] or "(none)" for side in ("old", "new"))
                yield f"  {field['path']}: {values}{' (varies)' * field['varies']}"
            yield ""
    parts = ", ".join(
        f"{count:,} {_PHRASES[verdict]}" for verdict, count in report["counts"].items() if count
    )
    yield f"Members of CompositionSet {report['name']}: {parts or 'none'}."
    if report["held"]:
        yield "The deletion brake would hold those removals until `fleet rollout approve`."


def has_differences(report: Obj) -> bool:
    return any(count for verdict, count in report["counts"].items() if verdict != "unchanged")


def _outcomes(
    version: SetVersion,
    namespaces: Mapping[str, Meta],
    clusters: Mapping[str, Meta],
    compositions: Sequence[Composition],
    known: Container[str],
) -> Iterator[tuple[str, _Outcome]]:
    taken = {(c.metadata.namespace, c.metadata.name) for c in compositions}
    present: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for member in compositions:
        if (stamp := stamp_on(member.metadata)) and stamp.set == version.name:
            namespace = namespaces.get(member.metadata.namespace, Meta())
            present[stamp.cluster].add((namespace.name, stamp.item))
            own = version.on(stamp.cluster, clusters.get(stamp.cluster))
            yield stamp.composition, _for_member(own, namespace, member, stamp, known)
    for cluster in clusters if version.has_clusters else [""]:
        yield from _newcomers(
            version.on(cluster, clusters.get(cluster)), namespaces, present[cluster], taken, known
        )


def _newcomers(
    version: SetVersion,
    namespaces: Mapping[str, Meta],
    present: set[tuple[str, str]],
    taken: set[tuple[str, str]],
    known: Container[str],
) -> Iterator[tuple[str, _Outcome]]:
    def failing(namespace: str, item: str, why: str) -> tuple[str, _Outcome]:
        return str(MemberId(version.name, namespace, item, version.cluster.name)), ("fails", why, {})

    homes = namespaces.keys() if version.has_namespaces else version.homes.keys() & namespaces
    for namespace in (each for name in homes if not (each := namespaces[name]).deleting):
        for item in (item for item in version.items_in(namespace) if (namespace.name, item) not in present):
            try:
                name = version.name_of(namespace, item)
                _check_synthesizer(version.wanted(namespace, item), known)
                clash = "the name is another composition's" * ((namespace.name, name) in taken)
                taken.add((namespace.name, name))
                yield f"{namespace.name}/{name}", ("fails" if clash else "added", clash, {})
            except TemplateError as error:
                yield failing(namespace.name, item, str(error))
    for home in (home for home in version.homes if home not in namespaces):
        yield from (failing(home, item, "there is no such namespace") for item in version.homes[home])
    for item in version.homeless.keys() - {item for _, item in present}:
        yield failing("", item, version.homeless[item])


def _for_member(
    version: SetVersion, namespace: Meta, member: Composition, stamp: Stamp, known: Container[str]
) -> _Outcome:
    if not version.selects(namespace, stamp.item):
        return "removed", "", {}
    try:
        wanted = version.wanted(namespace, stamp.item)
        if wanted.spec.synthesizer != member.spec.synthesizer:
            _check_synthesizer(wanted, known)
    except TemplateError as error:
        return "fails", str(error), {}
    fields = _fields(member, stamp, wanted)
    return "changed" if fields else "unchanged", "", fields


def _check_synthesizer(wanted: Wanted, known: Container[str]) -> None:
    if (name := wanted.spec.synthesizer.name) not in known:
        raise TemplateError(f"there is no Package or Synthesizer {name[:253]!r}")


def _fields(member: Composition, stamp: Stamp, wanted: Wanted) -> dict[str, tuple[str, str]]:
    patch = patch_for(member, stamp, wanted)
    before, after = _flat(msgspec.to_builtins(member.spec)), _flat(msgspec.to_builtins(wanted.spec))
    for field in ("labels", "annotations"):
        for key, value in patch.metadata.get(field, {}).items() if patch else ():
            if key not in (SET, STAMP, LEAVING):
                before[path := f"metadata.{field}.{key}"] = getattr(member.metadata, field).get(key)
                after[path] = value
    paths = sorted(path for path in before | after if before.get(path) != after.get(path))
    return {path: (_json(before.get(path)), _json(after.get(path))) for path in paths}


def _flat(spec: Obj) -> Obj:
    flat = {
        "spec.synthesizer.name": spec.get("synthesizer", {}).get("name"),
        "spec.dependsOn": spec.get("dependsOn"),
    }
    flat |= {f"spec.synthesisEnv[{e.get('name')}]": e.get("value", "") for e in spec.get("synthesisEnv", ())}
    return flat | {f"spec.bindings[{b.get('key')}]": b.get("resource") for b in spec.get("bindings", ())}


def _json(value: object) -> str:
    return "" if value is None else msgspec.json.encode(value).decode()[:200]


def _group(members: Sequence[tuple[str, _Outcome]]) -> Obj:
    verdict, reason, fields = members[0][1]
    return {
        "verdict": verdict,
        "count": len(members),
        "compositions": [name for name, _ in members],
        "reason": reason or None,
        "fields": [
            {"path": path, "old": old or None, "new": new or None}
            | {"varies": any(each[2][path] != (old, new) for _, each in members)}
            for path, (old, new) in fields.items()
        ],
    }
