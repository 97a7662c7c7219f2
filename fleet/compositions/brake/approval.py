"""The removals that wait for a person, and their approval."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from fleet.compositions.api import COMPOSITION
from fleet.compositions.status.deletion_hold import APPROVED, DeletionHold
from fleet.engine.tasks import fan_out
from fleet.kube.client import Client
from fleet.kube.errors import NotFound

WIDTH = 16


class Waiting(NamedTuple):
    namespace: str
    name: str
    hold: DeletionHold


class Loss(NamedTuple):
    """Compositions that lose the same, each in its own namespace."""

    summary: str
    resources: list[str]
    waiting: list[Waiting]


def code_of(waiting: Sequence[Waiting]) -> str:
    """For one composition, the code that `fleet explain` shows."""
    codes = sorted(each.hold.code for each in waiting)
    return codes[0] if len(codes) == 1 else blake2b(" ".join(codes).encode(), digest_size=8).hexdigest()


def losses(waiting: Sequence[Waiting]) -> list[Loss]:
    """The rarest first, since those are the easiest to overlook."""
    groups: defaultdict[tuple[str, str], list[Waiting]] = defaultdict(list)
    for each in sorted(waiting):
        listing = each.hold.listing
        listing = listing.replace(f" {each.namespace}/", " ") if len(waiting) > 1 else listing
        groups[each.hold.summary, listing].append(each)
    return [
        Loss(summary.partition(", and waits")[0], listing.splitlines(), alike)
        for (summary, listing), alike in sorted(groups.items(), key=lambda group: len(group[1]))
    ]


async def approve(client: Client, waiting: Sequence[Waiting]) -> None:
    """Needs no precondition: a code lets through only the removal that it was shown for."""

    async def approve_one(each: Waiting) -> None:
        patch = {"metadata": {"annotations": {APPROVED: each.hold.code}}}
        try:
            await client.patch(COMPOSITION, each.namespace, each.name, patch)
        except NotFound as error:
            if not error.names(each.name):
                raise

    await fan_out(approve_one, iter(waiting), WIDTH)
