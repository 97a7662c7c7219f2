"""`fleet get`."""

import asyncio
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from operator import attrgetter
from typing import Annotated, Any

import msgspec

from fleet.cli.flags import ClusterFlags, OutputFlag, flag, names, namespace_name
from fleet.cli.subjects import advising
from fleet.compositions.api import COMPOSITION, Composition, parse
from fleet.errors import UserError
from fleet.kube.config import Cluster
from fleet.kube.duration import format_roughly
from fleet.kube.errors import one_line
from fleet.kube.kinds import Obj
from fleet.logs import printable
from fleet.ui.filters import Filter, parse_filter
from fleet.ui.rows import HEALTHS, Row, row_of
from fleet.ui.scope import EVERYWHERE, readable_namespaces

MESSAGE_LENGTH = 160


def _filter(help: str, metavar: str, *names: str) -> Any:
    """Eager, so that no variable in the environment hides a composition."""
    return flag("Filters", help, metavar, *names, is_eager=True, show_default=False)


_Several = list[str] | None


def command(
    cluster_flags: ClusterFlags,
    health: Annotated[_Several, _filter(f"Any of {', '.join(HEALTHS)}.", "WORD,...")] = None,
    status: Annotated[_Several, _filter("Such as SynthesisBackoff, or Paused.", "WORD,...")] = None,
    tenant: Annotated[
        _Several, _filter("By default all that you may read.", "NAME,...", "--tenant", "--namespace", "-n")
    ] = None,
    cluster: Annotated[_Several, _filter("The TargetCluster that the resources go to.", "NAME,...")] = None,
    synthesizer: Annotated[_Several, _filter("A Synthesizer or a Package.", "NAME,...")] = None,
    selector: Annotated[_Several, _filter("Labels, as for kubectl.", "SELECTOR", "--selector", "-l")] = None,
    search: Annotated[str, _filter("Words in the names, the status or the message.", "TEXT")] = "",
    cause: Annotated[str, _filter("One of the causes that -o json gives.", "TEXT")] = "",
    output: OutputFlag = "text",
) -> None:
    """List the compositions that pass every filter, the least healthy first."""
    tenants = [namespace_name("--tenant", name) for name in names(tenant)]
    lists = {"health": health, "status": status, "cluster": cluster, "synthesizer": synthesizer}
    given = {key: ",".join(values or ()) for key, values in (lists | {"selector": selector}).items()}
    wanted = parse_filter(given | {"search": search, "cause": cause})
    rows = asyncio.run(_list(cluster_flags.cluster(), tenants, wanted))
    if output == "json":
        print(msgspec.json.format(msgspec.json.encode([row.shown() for row in rows])).decode())
    elif rows:
        print("\n".join(_table(rows, datetime.now(UTC))))
    else:
        print("No composition matches.", file=sys.stderr)


async def _list(cluster: Cluster, tenants: Sequence[str], wanted: Filter) -> list[Row]:
    rows: list[Row] = []

    def collect(obj: Obj) -> None:
        rows.extend(wanted.apply([row_of(parse(obj, Composition))]))

    async with advising(cluster) as client:
        if not (namespaces := tenants or await readable_namespaces(client)):
            raise UserError(
                f"you may list compositions neither everywhere nor in {client.namespace}; "
                "name a namespace of yours with --tenant"
            )
        if not tenants and namespaces != [EVERYWHERE]:
            print(printable(f"Only what you may read: {', '.join(namespaces)}"), file=sys.stderr)
        for namespace in namespaces:
            await client.list(COMPOSITION, collect, namespace=namespace, labels=str(wanted.selector))
    return sorted(rows, key=attrgetter("order"))


def _table(rows: Sequence[Row], now: datetime) -> Iterator[str]:
    columns = {
        "TENANT": [row.namespace for row in rows],
        "NAME": [row.name for row in rows],
        "HEALTH": [row.health for row in rows],
        "STATUS": [row.status + ",Paused" * row.paused for row in rows],
        "SYNTHESIZER": [printable(row.synthesizer[:253]) or "-" for row in rows],
        "CLUSTER": [printable(row.cluster) or "-" for row in rows],
        "AGE": [format_roughly((now - (row.created or now)).total_seconds()) for row in rows],
        "MESSAGE": [_short(row.message) for row in rows],
    }
    if not any(row.cluster for row in rows):
        del columns["CLUSTER"]
    cells = [[title, *column] for title, column in columns.items()]
    widths = [min(max(map(len, column)), 63) for column in cells]
    return ("  ".join(map(str.ljust, line, widths)).rstrip() for line in zip(*cells, strict=True))


def _short(message: str) -> str:
    line = one_line(message)
    return line if len(line) <= MESSAGE_LENGTH else line[: MESSAGE_LENGTH - 3] + "..."
