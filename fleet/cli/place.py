"""`fleet place`: plans a placement offline."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import orjson
import typer

from fleet import balance
from fleet.cli.flags import OutputFlag
from fleet.cli.tenant_file import MAX_SHARDS, Tenants, read_tenants
from fleet.errors import UserError
from fleet.logs import printable


def command(
    file: Annotated[
        str,
        typer.Argument(help="CSV or JSON with tenant, weight and optionally shard; - for standard input."),
    ],
    shards: Annotated[int, typer.Option(min=1, max=MAX_SHARDS, help="How many shards there are to be.")],
    threshold: Annotated[
        float,
        typer.Option(help="Move tenants while (heaviest - lightest) / mean is above this; 0 for never."),
    ] = 0.25,
    output: OutputFlag = "text",
) -> None:
    """Plan which tenant goes to which shard, without a cluster."""
    if not 0 <= threshold < math.inf:
        raise UserError(f"--threshold must be a number from 0 up, not {threshold}")
    tenants = read_tenants(file)
    plan = _plan(tenants, shards, threshold)
    if output == "json":
        sys.stdout.buffer.write(orjson.dumps(plan, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
    else:
        sys.stdout.writelines(f"{line}\n" for line in _describe(tenants, plan))


def _plan(tenants: Tenants, shards: int, threshold: float) -> dict[str, Any]:
    present = [balance.UNASSIGNED if shard is None else shard for shard in tenants.shards]
    plan = balance.place(tenants.weights, shards, present, names=tenants.names, threshold=threshold)
    planned = plan.assignment.tolist()
    moves = [
        {"tenant": name, "weight": _tidy(weight), "from": old, "to": new}
        for name, weight, old, new in zip(tenants.names, tenants.weights, present, planned, strict=True)
        if old not in (new, balance.UNASSIGNED)
    ]
    before = balance.shard_loads(tenants.weights, present, max(shards, max(present, default=0) + 1))
    after = balance.shard_loads(tenants.weights, plan.assignment, shards)
    return {
        "assignment": dict(zip(tenants.names, planned, strict=True)),
        "moves": moves,
        "loads_before": [_tidy(load) for load in before.tolist()],
        "loads": [_tidy(load) for load in after.tolist()],
    }


def _tidy(weight: float) -> float:
    """Whole numbers without `.0`, and sums such as 0.1 + 0.2 without their rounding noise."""
    return int(weight) if weight.is_integer() and weight < 2**53 else float(f"{weight:.12g}")


def _describe(tenants: Tenants, plan: dict[str, Any]) -> Iterator[str]:
    assignment, moves, before, after = plan["assignment"], plan["moves"], plan["loads_before"], plan["loads"]
    rows = zip(assignment, map(_tidy, tenants.weights), assignment.values(), strict=True)
    yield from _table(("TENANT", "WEIGHT", "SHARD"), list(rows))
    yield from _table(("MOVE", "WEIGHT", "FROM", "TO"), [tuple(move.values()) for move in moves])
    loads = [
        (shard, load, after[shard] if shard < len(after) else "removed")
        for shard, load in enumerate(before)
        if load or shard < len(after)
    ]
    yield from _table(("SHARD", "BEFORE", "AFTER"), loads)
    new = tenants.shards.count(None)
    spread = (max(after) - min(after)) * len(after) / (sum(after) or 1)
    yield f"{len(assignment) - len(moves) - new} stay, {len(moves)} move, {new} new. Spread: {spread:.2f}."


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """Plain columns: a rich table takes minutes over a million rows."""
    if not rows:
        return
    cells = [header, *([printable(str(value)) for value in row] for row in rows)]
    first, *widths = (min(max(map(len, column)), 63) for column in zip(*cells, strict=True))
    for name, *figures in cells:
        yield "  ".join([name.ljust(first), *map(str.rjust, figures, widths)])
    yield ""
