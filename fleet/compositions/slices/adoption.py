"""Names each first output in its composition's status, for a controller that would not look for it."""

from contextlib import suppress

from fleet.compositions.api import COMPOSITION, Composition, parse
from fleet.compositions.cached_client import put_status
from fleet.compositions.slices.first_output import adopted, read_first
from fleet.engine.partitions import Key
from fleet.engine.release import WIDTH, Released
from fleet.engine.tasks import fan_out
from fleet.kube.client import Client
from fleet.kube.errors import NotFound
from fleet.kube.kinds import Obj


async def adopt_first_outputs(client: Client, outcome: Released) -> None:
    """Only a Fleet that was stopped in the midst of new compositions leaves any."""
    without_output: list[Composition] = []

    def collect(obj: Obj) -> None:
        if (composition := parse(obj, Composition)).status.current_synthesis is None:
            without_output.append(composition)

    async def adopt(composition: Composition) -> None:
        meta = composition.metadata
        with outcome.noting(Key(COMPOSITION.kind, meta.namespace, meta.name)):
            if first := await read_first(client, meta):
                await put_status(client, COMPOSITION, meta, adopted(composition.status, first))

    # Compositions may not be served here.
    with outcome.noting(COMPOSITION.resource, "cannot be listed ({})"), suppress(NotFound):
        await client.list(COMPOSITION, collect, not_older_than=None)
    await fan_out(adopt, iter(without_output), WIDTH)
