"""One page of the compositions that pass a filter."""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import pairwise

from fleet.kube.kinds import Obj
from fleet.ui.cache import FleetCache
from fleet.ui.filters import STATUSES, parse_filter
from fleet.ui.rows import HEALTHS

PAGE = 50
SUGGESTIONS = 50


def show(cache: FleetCache, given: Mapping[str, str]) -> Obj:
    table = cache.table
    # Health goes last, so that each of its buttons can say how many it would show.
    of_any_health = parse_filter({**given, "health": ""}).apply(table.rows)
    rows = parse_filter({"health": given.get("health", "")}).apply(of_any_health)
    ranks = range(len(HEALTHS) + 1)
    starts = [bisect_left(of_any_health, rank, key=lambda row: HEALTHS.index(row.health)) for rank in ranks]
    asked, pages = given.get("page", ""), max(-(-len(rows) // PAGE), 1)
    page = min(max(int(asked), 1), pages) if asked.isdecimal() and len(asked) < 10 else 1
    groupings = {"tenant": table.tenants, "cluster": table.clusters, "synthesizer": table.synthesizers}
    return {
        "rows": [row.shown() for row in rows[(page - 1) * PAGE : page * PAGE]],
        "matching": len(rows),
        "first": (page - 1) * PAGE + 1,
        "page": page,
        "pages": pages,
        "healths": [end - start for start, end in pairwise(starts)],
        "statuses": sorted(STATUSES),
        "suggestions": {
            key: sorted(name for name in names if name and given.get(key, "") in name)[:SUGGESTIONS]
            for key, names in groupings.items()
        },
    }
