"""Compiling and evaluating CEL. No error raised here quotes a value, since any value may be a Secret's."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from fleet.compositions.cel.cost import CostBudget, OverBudget
from fleet.compositions.cel.syntax import Constant, FunctionCall, Node, read_tree, reads, walk
from fleet.kube.quantity import compare_quantities

if TYPE_CHECKING:  # The library takes 14 MB, so it is loaded with the first expression.
    from cel_expr_python import cel

MAX_LENGTH = 16 * 1024
_MOST_COMPUTED_MAPS = 8

_Selection: TypeAlias = dict[str, "_Selection | None"]
"""Keys of a map, each with the part of its value that is wanted, or None for all of it."""

_COMPILE_ERROR = re.compile(r"<input>:(\d+):(\d+): (.*)")
_OPTIONAL = re.compile(r"[.[]\s*\?|\boptional\b")
_AS_LIST = "map(v, type(v) != type(optional.none()) ? [v] : v.hasValue() ? [v.value()] : [])[0]"
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"')


class ExpressionError(ValueError):
    """The message completes a sentence that begins with the expression's name."""


class TooCostly(ExpressionError):
    def __init__(self) -> None:
        super().__init__("would take too much time or memory; nest fewer loops or build smaller values")


@dataclass(frozen=True, slots=True)
class Expression:
    text: str
    _program: "cel.Expression" = field(compare=False, repr=False)
    _tree: Node = field(compare=False, repr=False)
    _selection: _Selection = field(compare=False, repr=False)
    is_optional: bool = False
    """It evaluates to a list, of its value or of nothing: the library cannot hand an optional over."""

    @property
    def paths(self) -> Iterable[tuple[str, ...]]:
        """Each variable that it reads, with the constant keys that follow."""
        return reads(self._tree)

    def uses(self, variable: str) -> bool:
        return variable in self._selection

    def evaluate(self, variables: Mapping[str, Any], budget: CostBudget) -> Any:
        """The value as plain Python data. Raises ExpressionError."""
        from cel_expr_python import cel

        # The library converts all that it is given, so give it only what the expression reads.
        data = _select(variables, self._selection)
        try:
            budget.charge(self._tree, data)
            value = self._program.eval(data=data)
            plain = value.plain_value()
        except (OverBudget, RecursionError):
            raise TooCostly from None
        except (RuntimeError, ValueError, TypeError, OverflowError, SystemError) as error:
            if "budget exceeded" in str(error):
                raise TooCostly from None
            raise ExpressionError(self._explain(str(error))) from None
        if value.type() == cel.Type.ERROR:
            raise ExpressionError(self._explain(str(plain)))
        return plain

    def _explain(self, error: str) -> str:
        missing = _MISSING_KEY.search(error)
        if missing and any(missing[1] in path[1:] for path in reads(self._tree)):
            return f"reads the field {missing[1]!r}, which is not set"
        return "reads a key that is not set" if missing else "cannot be evaluated on this object"


@lru_cache(maxsize=2048)
def compile_expression(text: str, variables: tuple[str, ...] = ()) -> Expression:
    """Raises ExpressionError, also for an expression that is too costly whatever the data.

    Without `variables`, it has those of an annotation. With them, it has optionals too.
    """
    environment = _environment(variables)
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"is longer than {MAX_LENGTH} characters")
    try:
        if text.count("{") > _MOST_COMPUTED_MAPS:
            _check_type_size(read_tree(environment.compile(text, disable_check=True).serialize()))
        program = environment.compile(text)
        if is_optional := bool(variables) and _OPTIONAL.search(text) is not None:
            program = environment.compile(f"[dyn({text}\n)].{_AS_LIST}")
    except (RuntimeError, TypeError) as error:
        raise ExpressionError(_compile_error(str(error))) from None
    tree = read_tree(program.serialize())
    try:
        CostBudget().charge(tree, {})
    except OverBudget:
        raise TooCostly from None
    return Expression(text, program, tree, _selection(reads(tree)), is_optional)


def _check_type_size(tree: Node) -> None:
    """Each map like `{x: x}` can double the size of a type, and with it the type checker's work."""
    maps = [node.arguments for node in walk(tree) if isinstance(node, FunctionCall) and node.function == "{}"]
    computed = sum(not all(isinstance(key, Constant) for key in entries[::2]) for entries in maps)
    if computed > _MOST_COMPUTED_MAPS:
        raise TooCostly


@cache
def _environment(variables: tuple[str, ...]) -> "cel.Env":
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_encoders, ext_lists, ext_optional, ext_strings

    compare = cel.Overload(
        "compare_quantities", cel.Type.INT, [cel.Type.STRING, cel.Type.STRING], impl=compare_quantities
    )
    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.DYN)
        or {"self": cel.Type.DYN, "composition": cel.Type.DYN, "pathManagedByEno": cel.Type.BOOL},
        extensions=[ext_encoders.ExtEncoders(), ext_lists.ExtLists(), ext_strings.ExtStrings()]
        + ([ext_optional.ExtOptional()] if variables else []),
        functions=[cel.FunctionDecl("compareResourceQuantities", [compare])],
    )


def _compile_error(error: str) -> str:
    if "recursion" in error.partition("\n")[0]:
        return "is nested more than 32 levels deep"
    if not (found := _COMPILE_ERROR.search(error)):
        return "is not valid CEL"
    line, column, cause = found.groups()
    if cause.startswith("undeclared reference"):
        cause = "unknown variable or function"
    elif cause.startswith("found no matching overload"):
        cause = "wrong types for this operator or function"
    else:
        cause = "syntax error" if cause.startswith("Syntax error") else "wrong type or argument"
    return f"is not valid CEL: {cause} at line {line}, column {column}"


def _selection(paths: Iterable[tuple[str, ...]]) -> _Selection:
    tails: dict[str, list[tuple[str, ...]]] = {}
    for key, *tail in paths:
        tails.setdefault(key, []).append(tuple(tail))
    return {key: None if () in rest else _selection(rest) for key, rest in tails.items()}


def _select(value: Any, selection: _Selection | None) -> Any:
    if selection is None or not isinstance(value, dict):
        return value
    return {key: _select(value[key], part) for key, part in selection.items() if key in value}
