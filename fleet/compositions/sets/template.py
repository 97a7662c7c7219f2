"""One version of a set: who its members are, and the composition that each is to have."""

import copy
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Final, Literal

import msgspec
from msgspec.structs import replace

from fleet.compositions.api import CompositionSpec, Synthesizer, SynthesizerSpec
from fleet.compositions.cel.marks import unmarked
from fleet.compositions.cel.templates import Template, TemplateError
from fleet.compositions.pinning.synthesizer import pinning
from fleet.compositions.set_member import LEAVING, SET, STAMP, SYNTHESIZER_PREFIX
from fleet.compositions.sets.api import SetSpec
from fleet.compositions.target_name import CLUSTER, TARGET
from fleet.engine import partitions
from fleet.errors import UserError
from fleet.kube.kinds import Obj
from fleet.kube.meta import Meta, Record
from fleet.kube.schema import parse_strictly, unknown_fields
from fleet.kube.selectors import selector_in

_IMAGE: Final = "set://template"
_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_NAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_RESERVED: Final = frozenset((partitions.LABEL, SET, STAMP, LEAVING, TARGET))


class _Snapshot(Record, frozen=True):
    format: Literal[1, 2]
    """The second has clusters. A Fleet that passed over those would make the members for the hub."""
    name: str
    spec: SetSpec


class _Names(Record, frozen=True):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}  # noqa: RUF012
    annotations: dict[str, str] = {}  # noqa: RUF012


class Wanted(Record, frozen=True):
    """A member's composition."""

    metadata: _Names = _Names()
    spec: CompositionSpec = CompositionSpec()


class SetVersion:
    def __init__(self, name: str, spec: SetSpec) -> None:
        """Raises UserError."""
        if len(name) > 63:
            raise UserError("a set's name is a label on its members, so it can have 63 characters at most")
        if unknown := unknown_fields(spec.template, Wanted, "spec.template"):
            raise UserError(f"there is no field {', '.join(unknown)}")
        self.name, self.items = name, _by_name(spec.items)
        self._selector, self._clusters = (
            None if given is None else selector_in(given, f"spec.{field}")
            for field, given in (("namespaces", spec.namespaces), ("clusters", spec.clusters))
        )
        sources = {"namespace": spec.namespaces, "cluster": spec.clusters, "item": spec.items}
        variables = tuple(each for each, given in sources.items() if given is not None)
        self._template = Template(spec.template, "spec.template", variables or tuple(sources))
        metadata = spec.template.get("metadata")
        metadata = metadata if isinstance(metadata, dict) else {}
        self._name, self._home = (
            Template(metadata.get(field), f"spec.template.metadata.{field}", variables or tuple(sources))
            for field in ("name", "namespace")
        )
        if self._selector and "namespace" in metadata:
            raise UserError(
                "with spec.namespaces a composition lives in its namespace, so the template names none"
            )
        if (spec.items or self._clusters) and not self._selector and "namespace" not in metadata:
            raise UserError("without spec.namespaces, the template needs metadata.namespace")
        self.cluster = Meta()
        """The one whose members it stands for. Without a name, it stands for those that have none."""
        self.has_members = bool(variables) and not self._clusters

    @property
    def has_clusters(self) -> bool:
        return self._clusters is not None

    @property
    def has_namespaces(self) -> bool:
        return self._selector is not None

    def on(self, name: str, cluster: Meta | None) -> "SetVersion":
        """The same version, for the members of one cluster. `cluster` is None if there is no such one."""
        if not name:
            return self
        bound = copy.copy(self)
        vars(bound).pop("_homes", None)
        bound.cluster = cluster or Meta(name=name)
        is_there = cluster is not None and not cluster.deleting
        bound.has_members = bool(is_there and self._clusters and self._clusters.matches(bound.cluster.labels))
        return bound

    @property
    def homes(self) -> Mapping[str, Sequence[str]]:
        """Without a selector of namespaces, the items in each."""
        return self._homes[0]

    @property
    def homeless(self) -> Mapping[str, str]:
        """The items whose namespace cannot be told, and why."""
        return self._homes[1]

    @cached_property
    def _homes(self) -> tuple[dict[str, list[str]], dict[str, str]]:
        homes: dict[str, list[str]] = {}
        homeless = {}
        for item in self.items if self.has_members and not self._selector else ():
            try:
                home = self._home.fill(self._variables(Meta(), item, None))
                homes.setdefault(_valid(_LABEL, "namespace", home), []).append(item)
            except TemplateError as error:
                homeless[item] = str(error)
        return homes, homeless

    def items_in(self, namespace: Meta) -> Sequence[str]:
        """The members there. Without a list, one with an empty name."""
        if self._selector:
            return list(self.items) if self.has_members and self._selector.matches(namespace.labels) else ()
        return self.homes.get(namespace.name, ())

    def selects(self, namespace: Meta, item: str) -> bool:
        """One whose namespace cannot be told keeps what it has."""
        if self._selector:
            return self.has_members and item in self.items and self._selector.matches(namespace.labels)
        return item in self.homeless or item in self.homes.get(namespace.name, ())

    def name_of(self, namespace: Meta, item: str, items: Mapping[str, Obj] | None = None) -> str:
        """Raises TemplateError."""
        named = self._name.fill(self._variables(namespace, item, items))
        return _valid(
            _NAME,
            "name",
            "-".join(filter(None, (self.name, self.cluster.name, item))) if named is None else named,
        )

    def wanted(self, namespace: Meta, item: str, items: Mapping[str, Obj] | None = None) -> Wanted:
        """Raises TemplateError. `items` has those that a later version has added."""
        try:
            wanted = parse_strictly(
                self._template.fill(self._variables(namespace, item, items)), Wanted, "spec.template"
            )
        except UserError as error:
            raise TemplateError(str(error)) from None
        if reserved := _RESERVED.intersection([*wanted.metadata.labels, *wanted.metadata.annotations]):
            raise TemplateError(f"spec.template sets {min(reserved)}, which is Fleet's own")
        if not wanted.spec.synthesizer.name:
            raise TemplateError("spec.template.spec.synthesizer has no name")
        if not (cluster := self.cluster.name):
            return wanted
        if wanted.metadata.annotations.get(CLUSTER, cluster) != cluster:
            raise TemplateError(f"spec.template sets {CLUSTER}, which spec.clusters decides")
        annotations = wanted.metadata.annotations | {CLUSTER: cluster}
        return replace(wanted, metadata=replace(wanted.metadata, annotations=annotations))

    def _variables(self, namespace: Meta, item: str, items: Mapping[str, Obj] | None) -> dict[str, Any]:
        return {
            "namespace": _visible(namespace),
            "cluster": _visible(self.cluster),
            "item": self.items.get(item) or (items or {}).get(item, {}),
        }


def _visible(meta: Meta) -> Obj:
    marks = {"labels": unmarked(meta.labels), "annotations": unmarked(meta.annotations)}
    return {"metadata": {"name": meta.name, "uid": meta.uid} | marks}


def synthesizer_spec(name: str, spec: SetSpec) -> SynthesizerSpec:
    return pinning(_IMAGE, _Snapshot(1 if spec.clusters is None else 2, name, replace(spec, prune=False)))


def version_in(synthesizer: Synthesizer | None) -> SetVersion | None:
    """None unless it is the Synthesizer of a set, in a format that this Fleet knows."""
    if synthesizer is None or synthesizer.spec.image != _IMAGE:
        return None
    try:
        version = compiled(synthesizer.spec.command)
    except (msgspec.DecodeError, UserError):
        return None
    return version if synthesizer.metadata.name == SYNTHESIZER_PREFIX + version.name else None


@lru_cache(maxsize=1024)
def compiled(command: tuple[str, ...]) -> SetVersion:
    """Raises UserError."""
    snapshot = msgspec.json.decode("".join(command), type=_Snapshot)
    return SetVersion(snapshot.name, snapshot.spec)


def _by_name(items: Sequence[Obj] | None) -> dict[str, Obj]:
    by_name: dict[str, Obj] = {"": {}} if items is None else {}
    for index, item in enumerate(items or ()):
        if not (isinstance(name := item.get("name"), str) and _LABEL.fullmatch(name)):
            raise UserError(f"spec.list[{index}] needs a name of up to 63 small letters, digits and dashes")
        if by_name.setdefault(name, item) is not item:
            raise UserError(f"spec.list has two items named {name}")
    return by_name


def _valid(pattern: re.Pattern[str], field: str, value: Any) -> str:
    if not (isinstance(value, str) and len(value) <= 253 and pattern.fullmatch(value)):
        raise TemplateError(f"spec.template.metadata.{field} gives no valid {field}")
    return value
