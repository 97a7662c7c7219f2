"""The syntax tree of a compiled expression, read from its `CheckedExpr` or `ParsedExpr` encoding.

The CEL library exposes the tree in no other form, and ships no Python classes for those messages.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True, slots=True)
class Constant:
    value: str | int | None
    """None for a constant that is neither text nor an integer."""


@dataclass(frozen=True, slots=True)
class VariablePath:
    """A variable and the constant keys that follow it, such as `self.data["a"]`."""

    path: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class FunctionCall:
    """A function or operator. A receiver is the first argument; `[]` and `{}` build a list and a map."""

    function: str
    arguments: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Loop:
    """What a macro such as `all` or `map` expands to."""

    variable: str
    over: "Node"
    accumulator: str
    initial: "Node"
    step: "Node"
    result: "Node"


Node: TypeAlias = Constant | VariablePath | FunctionCall | Loop
_Message: TypeAlias = defaultdict[int, list[Any]]

INDEX = "_[_]"


def read_tree(serialized: bytes) -> Node:
    wrapper = _decode(serialized)
    root = 4 if wrapper[1][0].endswith(b"CheckedExpr") else 2
    return _node(_decode(wrapper[2][0])[root][0])


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, FunctionCall):
        for argument in node.arguments:
            yield from walk(argument)
    elif isinstance(node, Loop):
        for part in (node.over, node.initial, node.step, node.result):
            yield from walk(part)


def reads(tree: Node) -> Iterator[tuple[str, ...]]:
    """The path of every variable that the expression reads."""
    return (node.path for node in walk(tree) if isinstance(node, VariablePath))


def _node(encoded: bytes) -> Node:
    number, (body,) = next((number, body) for number, body in _decode(encoded).items() if number != 2)
    part = _decode(body)
    match number:
        case 3:
            return _constant(part)
        case 4:
            return VariablePath((part[1][0].decode().removeprefix("."),))
        case 5:
            return _index(_node(part[1][0]), Constant(part[2][0].decode()))
        case 6:
            function, arguments = part[2][0].decode(), tuple(map(_node, part[1] + part[3]))
            return _index(*arguments) if function == INDEX else FunctionCall(function, arguments)
        case 7:
            return FunctionCall("[]", tuple(map(_node, part[1])))
        case 8:
            entries = map(_decode, part[2])
            return FunctionCall("{}", tuple(_node(side) for entry in entries for side in entry[3] + entry[4]))
    over, initial, step, result = (_node(part[field][0]) for field in (2, 4, 6, 7))
    return Loop(part[1][0].decode(), over, part[3][0].decode(), initial, step, result)


def _constant(constant: _Message) -> Constant:
    if text := constant[6] + constant[7]:
        return Constant(text[0].decode(errors="replace"))
    if integer := constant[3] + constant[4]:
        return Constant(integer[0])
    return Constant(None)


def _index(container: Node, key: Node) -> Node:
    if isinstance(container, VariablePath) and isinstance(key, Constant) and isinstance(key.value, str):
        return VariablePath((*container.path, key.value))
    return FunctionCall(INDEX, (container, key))


def _decode(data: bytes) -> _Message:
    """The fields of a message by number: integers, and the bytes of text and of nested messages."""
    # Loaded with the first expression, like the CEL library.
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    message: _Message = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(data)):
        message[field.field_number].append(field.data)
    return message
