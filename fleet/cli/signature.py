"""Lets commands share flags, which typer can only read from a function's own parameters."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any


def flattened(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with each parameter that is a dataclass replaced by that dataclass's fields."""

    @functools.wraps(function)
    def call(**values: Any) -> Any:
        return _call(function, values)

    parameters = _leaves(function)
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def _leaves(function: Callable[..., Any]) -> list[inspect.Parameter]:
    leaves = []
    for parameter in inspect.signature(function).parameters.values():
        if _is_group(parameter):
            leaves += _leaves(parameter.annotation)
        else:
            leaves.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
    return leaves


def _call(function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    return function(
        **{
            name: _call(parameter.annotation, values) if _is_group(parameter) else values[name]
            for name, parameter in inspect.signature(function).parameters.items()
        }
    )


def _is_group(parameter: inspect.Parameter) -> bool:
    return isinstance(parameter.annotation, type) and dataclasses.is_dataclass(parameter.annotation)
