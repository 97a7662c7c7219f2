"""The section of `fleet status` on what is held back on purpose."""

from collections.abc import Iterator, Mapping
from typing import Any

from fleet.engine import holds

ROWS = 12
OWN = (holds.BY_CAUSE, holds.REASONS)


def summarize_holds(tallies: Mapping[str, Mapping[str, int]]) -> dict[str, Any]:
    counts = tallies.get(holds.REASONS, {})
    labels = sorted(filter(counts.get, counts), key=lambda label: (-counts[label], label))
    return {
        "holds": [
            {"cause": label.partition("/")[0], "reason": label.partition("/")[2], "count": counts[label]}
            for label in labels
        ]
    }


def describe_holds(status: dict[str, Any]) -> Iterator[str]:
    if shown := status["holds"][:ROWS]:
        yield ""
        yield "Held:"
        width = len(str(shown[0]["count"]))
        yield from (f"  {hold['count']:>{width}}  {hold['cause']}: {hold['reason']}" for hold in shown)
        if rest := status["holds"][ROWS:]:
            yield f"  and {sum(hold['count'] for hold in rest)} more"
