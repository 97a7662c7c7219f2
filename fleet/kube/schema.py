"""CustomResourceDefinitions, generated from msgspec types.

A field without a default is required. A default that is not empty becomes the schema's default, a class's
docstring becomes its description, and `about` adds what a type cannot say.
"""

import inspect
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast

import msgspec
import msgspec.inspect as types

from fleet.errors import UserError
from fleet.kube.kinds import CRD, Kind, Obj
from fleet.kube.meta import Partial

T = TypeVar("T")

_ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}
_SCALARS: dict[type[types.Type], Obj] = {
    types.AnyType: _ANYTHING,
    types.BoolType: {"type": "boolean"},
    types.BytesType: {"type": "string", "format": "byte"},
    types.DateTimeType: {"type": "string", "format": "date-time"},
    types.DateType: {"type": "string", "format": "date"},
    types.UUIDType: {"type": "string", "format": "uuid"},
}
_STANDARD_FIELDS = {
    "apiVersion": {"type": "string"},
    "kind": {"type": "string"},
    "metadata": {"type": "object"},
}


@dataclass(frozen=True, slots=True)
class Column:
    """A column of `kubectl get`."""

    name: str
    json_path: str
    type: str = "string"


def about(description: str, *, required: bool = False, schema: Obj | None = None) -> msgspec.Meta:
    """Describes a field, in `Annotated`. Only the API server enforces `required` and `schema`."""
    return msgspec.Meta(description=description, extra_json_schema=schema, extra={"required": required})


def rule(expression: str, message: str) -> Obj:
    """The schema of a CEL validation rule."""
    return {"x-kubernetes-validations": [{"rule": expression, "message": message}]}


def definition(kind: Kind, root: type, columns: Sequence[Column] = ()) -> Obj:
    """The CRD of a kind whose objects parse as `root`. A `status` field becomes a subresource."""
    schema = _struct(_struct_type(root), root.__name__, (), skip=tuple(_STANDARD_FIELDS))
    schema["properties"] = {name: dict(s) for name, s in _STANDARD_FIELDS.items()} | schema.get(
        "properties", {}
    )
    version: Obj = {"name": kind.version, "served": True, "storage": True}
    if columns:
        version["additionalPrinterColumns"] = [
            {"name": column.name, "jsonPath": column.json_path, "type": column.type} for column in columns
        ]
    if "status" in schema["properties"]:
        version["subresources"] = {"status": {}}
    version["schema"] = {"openAPIV3Schema": schema}
    names = {
        "kind": kind.kind,
        "listKind": f"{kind.kind}List",
        "plural": kind.plural,
        "singular": kind.kind.lower(),
    }
    return {
        "apiVersion": CRD.api_version,
        "kind": CRD.kind,
        "metadata": {"name": kind.resource},
        "spec": {
            "group": kind.group,
            "names": names,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [version],
        },
    }


def structural_schema(python_type: Any) -> Obj:
    """The OpenAPI schema of a type, in the subset that Kubernetes calls structural."""
    return _schema(types.type_info(python_type), getattr(python_type, "__name__", "the type"), ())


def unknown_fields(value: Any, python_type: Any, where: str = "") -> list[str]:
    """The paths of the fields that parsing would drop."""
    return list(_unknown(value, _schema_of(python_type), where))


def parse_strictly(value: Any, record: type[T], where: str = "") -> T:
    """Raises UserError, also for a field that the type lacks. A null counts as absent, as on the server."""
    schema = _schema_of(cast(Hashable, record))
    if unknown := list(_unknown(value, schema, where)):
        raise UserError(f"there is no field {', '.join(unknown)[:500]}")
    try:
        return msgspec.convert(_without_nulls(value, schema), record)
    except msgspec.ValidationError as error:
        raise UserError(str(error).replace("`$.", f"`{where}." if where else "`")) from None


@cache
def _schema_of(python_type: Any) -> Obj:
    """An object's own metadata has more fields than Fleet reads."""
    schema = structural_schema(python_type)
    if issubclass(python_type, Partial):
        schema["properties"] |= {name: {} for name in (*_STANDARD_FIELDS, "status")}
        schema["properties"]["metadata"] = {"additionalProperties": {}}
    return schema


def _unknown(value: Any, schema: Obj, where: str) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for index, each in enumerate(value):
            yield from _unknown(each, schema.get("items", {}), f"{where}[{index}]")
    elif isinstance(value, dict) and "properties" in schema:
        for key, each in value.items():
            path = f"{where}.{key}".lstrip(".")
            known = schema["properties"].get(key)
            yield from [path] if known is None else _unknown(each, known, path)


def _without_nulls(value: Any, schema: Obj) -> Any:
    if isinstance(value, list | tuple) and "items" in schema:
        return [_without_nulls(each, schema["items"]) for each in value]
    if isinstance(value, dict) and ("properties" in schema or "additionalProperties" in schema):
        fields = schema.get("properties", {})
        return {k: _without_nulls(v, fields.get(k, {})) for k, v in value.items() if v is not None}
    return value


def _struct_type(root: type) -> types.StructType:
    info = types.type_info(root)
    if not isinstance(info, types.StructType):
        raise UserError(f"{root.__name__} must be a msgspec Struct to define a kind")
    return info


def _schema(info: types.Type, where: str, parents: tuple[type, ...]) -> Obj:
    match info:
        case types.Metadata():
            return _schema(info.type, where, parents) | (info.extra_json_schema or {})
        case types.StructType() | types.DataclassType() | types.TypedDictType():
            return _struct(info, where, parents)
        case types.UnionType():
            return _union(info, where, parents)
        case types.DictType(key_type=types.StrType() | types.AnyType()):
            values = _schema(info.value_type, f"{where}[]", parents)
            content = _ANYTHING if values == _ANYTHING else {"additionalProperties": values}
            return {"type": "object", **content} | _sizes(info, "Properties")
        case types.CollectionType():
            items = _schema(info.item_type, f"{where}[]", parents)
            return {"type": "array", "items": items} | _sizes(info, "Items")
    return _scalar(info, where)


def _scalar(info: types.Type, where: str) -> Obj:
    match info:
        case types.StrType():
            pattern = {"pattern": info.pattern} if info.pattern else {}
            return {"type": "string", **pattern} | _sizes(info, "Length")
        case types.IntType():
            return {"type": "integer", "format": "int64"} | _bounds(info)
        case types.FloatType():
            return {"type": "number"} | _bounds(info)
        case types.LiteralType():
            return _choice(list(info.values), where)
        case types.EnumType():
            return _choice([member.value for member in info.cls], where)
    if type(info) in _SCALARS:
        return dict(_SCALARS[type(info)])
    raise UserError(
        f"{where} has a type that a CRD cannot express ({type(info).__name__.removesuffix('Type')})"
    )


def _struct(
    info: types.StructType | types.DataclassType | types.TypedDictType,
    where: str,
    parents: tuple[type, ...],
    skip: tuple[str, ...] = (),
) -> Obj:
    if info.cls in parents:
        raise UserError(
            f"{where} contains its own type, which a CRD cannot express; use dict[str, Any] there"
        )
    schema: Obj = {"type": "object"}
    if isinstance(info, types.StructType) and info.cls.__doc__:
        schema["description"] = " ".join(inspect.cleandoc(info.cls.__doc__).split("\n\n")[0].split())
    for field in info.fields:
        if field.encode_name in skip:
            continue
        member = _schema(field.type, f"{where}.{field.name}", (*parents, info.cls))
        if default := _default(field):
            member.setdefault("default", default)
        schema.setdefault("properties", {})[field.encode_name] = member
        marked = isinstance(field.type, types.Metadata) and (field.type.extra or {}).get("required")
        if field.required or marked:
            schema.setdefault("required", []).append(field.encode_name)
    return schema


def _default(field: types.Field) -> Any:
    """A factory is left out: its value may differ from one call to the next."""
    if field.default is msgspec.NODEFAULT or field.default is msgspec.UNSET:
        return None
    return msgspec.json.decode(msgspec.json.encode(field.default))


def _union(info: types.UnionType, where: str, parents: tuple[type, ...]) -> Obj:
    """None needs no schema: the API server drops a null field."""
    members = [member for member in info.types if not isinstance(member, types.NoneType)]
    if len(members) == 1:
        return _schema(members[0], where, parents)
    if {type(member) for member in members} == {types.IntType, types.StrType}:
        return {"anyOf": [{"type": "integer"}, {"type": "string"}], "x-kubernetes-int-or-string": True}
    if {type(member) for member in members} == {types.IntType, types.FloatType}:
        return {"type": "number"}
    raise UserError(f"{where} is a union that a CRD cannot express; only `X | None` and `int | str` can be")


def _choice(values: list[Any], where: str) -> Obj:
    for python_type, name in ((str, "string"), (int, "integer")):
        if all(type(value) is python_type for value in values):
            return {"type": name, "enum": values}
    raise UserError(f"{where} must offer either strings or integers")


def _sizes(info: types.StrType | types.DictType | types.CollectionType, unit: str) -> Obj:
    sizes = {f"min{unit}": info.min_length, f"max{unit}": info.max_length}
    return {name: size for name, size in sizes.items() if size is not None}


def _bounds(info: types.IntType | types.FloatType) -> Obj:
    plain = {"minimum": info.ge, "maximum": info.le, "multipleOf": info.multiple_of}
    bounds: Obj = {name: bound for name, bound in plain.items() if bound is not None}
    if info.gt is not None:
        bounds |= {"minimum": info.gt, "exclusiveMinimum": True}
    if info.lt is not None:
        bounds |= {"maximum": info.lt, "exclusiveMaximum": True}
    return bounds
