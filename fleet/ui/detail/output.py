"""What the last two syntheses of a composition have stored."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fleet.compositions.api import SLICE, Composition, Synthesis
from fleet.compositions.apply import plan
from fleet.compositions.apply.plan import Entry
from fleet.compositions.slices import keyring
from fleet.compositions.slices.model import Identity, Slice, StoredResource, opened, parse_slice
from fleet.explain.inquiry import Inquiry
from fleet.kube.errors import ApiError, one_line
from fleet.kube.kinds import SECRET, group_of


class Output(NamedTuple):
    """It can hold opened Secrets, so none of it is for the browser as it is."""

    current: Sequence[Entry] = ()
    previous: Sequence[Entry] | None = None
    """None if its slices are gone."""
    problem: str = ""


def identify(namespace: str, resource: StoredResource) -> Identity:
    """A client leaves the namespace out for a kind that has none."""
    group = group_of(resource.api_version)
    return Identity(group, resource.kind, resource.namespace or namespace, resource.name)


async def read_output(inquiry: Inquiry, composition: Composition) -> Output:
    client, namespace, status = inquiry.home.client, composition.metadata.namespace, composition.status

    async def slices_of(synthesis: Synthesis | None) -> list[Slice] | None:
        names = [reference.name for reference in synthesis.resource_slices] if synthesis else []
        found = await asyncio.gather(*(client.find(SLICE, namespace, name) for name in names))
        return [parse_slice(obj) for obj in found if obj] if all(found) else None

    try:
        current, previous = await asyncio.gather(
            slices_of(status.current_synthesis), slices_of(status.previous_synthesis)
        )
    except ApiError as error:
        return Output(problem=one_line(str(error)))
    if current is None:
        return Output(problem="a ResourceSlice of its output is gone; only a new synthesis replaces it")
    keys: keyring.Keys = ()
    if any(slice_.locked for slice_ in (*current, *(previous or ()))):
        with suppress(ApiError):
            keys = keyring.keys_in(await client.find(SECRET, inquiry.fleet_namespace, keyring.NAME))

    def entries(slices: list[Slice]) -> list[Entry]:
        return plan.entries_of([opened(each, keys) for each in slices], lambda r: identify(namespace, r))

    return Output(entries(current), None if previous is None else entries(previous))
