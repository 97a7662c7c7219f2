"""A chart's values. Whoever sets one can make the chart print anything, so a tenant's are restricted."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from fleet.compositions.packages.api import PackageSpec
from fleet.compositions.packages.snapshot import Compiled
from fleet.compositions.shims.helm import merged, values_file
from fleet.errors import UserError
from fleet.kube.kinds import Obj

_ACTION = re.compile(r"\{(?=\{)")
_NEW_DOCUMENT = re.compile(r"[\n\r\x85\u2028\u2029]---(?!--(BEGIN|END) [A-Z0-9 ]+-----(\r?\n|\Z))")
"""Helm splits its output there. The lines around a certificate cannot begin an object."""


def values_for(package: Compiled, variables: Mapping[str, Any]) -> Obj:
    """Raises UserError."""
    spec, inputs = package.snapshot.spec, variables["inputs"]
    values: Obj = package.values.fill(variables, _check_text)
    for key in spec.values_from:
        if key in inputs:  # An optional input may be absent.
            given = values_file(key, inputs[key])
            if not _is_administrators(spec, key, inputs[key]):
                _check_tenants(f"the input {key}", given, spec.allowed_values)
            values = merged(values, given)
    return values


def _is_administrators(spec: PackageSpec, key: str, obj: Obj) -> bool:
    """Only an object that the Package itself names, with its namespace."""
    named = next(ref.resource for ref in spec.refs if ref.key == key)
    return (named.namespace, named.name) == (obj["metadata"].get("namespace", ""), obj["metadata"]["name"])


def _check_tenants(source: str, values: Obj, allowed: Sequence[str]) -> None:
    prefixes = [() if path == "*" else _path(path) for path in allowed]
    for path, value in _leaves(values, ()):
        where = f"{source}: {'.'.join(path)[:200]}"
        is_no_setting = value == {} and any(prefix[: len(path)] == path for prefix in prefixes)
        if path and not (is_no_setting or any(path[: len(prefix)] == prefix for prefix in prefixes)):
            listed = ", ".join(allowed) or "it is empty"
            raise UserError(f"{where} is not among the Package's spec.allowedValues ({listed})")
        _check_text(where, [path, value], ())


def _path(text: str) -> tuple[str, ...]:
    """As in `helm --set`, a dot in a key has a backslash before it."""
    return tuple(key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", text))


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict) and value:
        for key, each in value.items():
            yield from _leaves(each, (*path, key))
    else:
        yield path, value


def _check_text(where: str, value: Any, written: Sequence[str]) -> None:
    """What the Package has `written` around an expression may have either."""
    for pattern, what in (
        (_ACTION, "{{, which a chart may run"),
        (_NEW_DOCUMENT, "a line that starts with ---"),
    ):
        found, own = (sum(len(pattern.findall(text)) for text in _texts(each)) for each in (value, written))
        if found > own:
            raise UserError(f"{where} has {what}; only the Package itself may write that")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.items() if isinstance(value, dict) else value:
            yield from _texts(each)


def keys_of(values: Obj) -> Obj:
    return {key: keys_of(value) if isinstance(value, dict) else {} for key, value in values.items()}


def misspelt(keys: Obj, defaults: Any, where: str = "") -> Iterator[str]:
    """A chart may read values that its values.yaml lacks, so only a near miss is told."""
    for key, below in keys.items() if isinstance(defaults, dict) else ():
        if key in defaults:
            yield from misspelt(below, defaults[key], f"{where}{key}.")
        elif near := get_close_matches(key[:100], defaults, n=1, cutoff=0.85):
            yield f"the chart's values.yaml has no {where}{key[:100]}; is it {near[0]}?"
