"""`fleet run --shards auto` grows and shrinks under steady change."""

import re
from functools import partial
from urllib.parse import unquote_plus

from fleet.compositions.api import COMPOSITION
from fleet.engine import partitions
from support.fleet import Fleet
from support.trial import FLAGS, PATIENCE, TENANTS, trial_on
from support.waiting import eventually

AUTO = ("--shards", "auto", "--max-shards", 5, "--objects-per-shard", 20, "--shrink-after", "2s")


def listed(requests):
    """The partitions that some list asked for."""
    selectors = (unquote_plus(each.uri) for each in requests if each.verb == "list")
    found = (re.search(rf"{partitions.LABEL} in \((.*?)\)", selector) for selector in selectors)
    return {partitions.parse_label(label) for match in found if match for label in match[1].split(",")}


async def all_five_have_work(trial):
    return all(shard.note.objects for shard in (await trial.ledger(5)).shards)


async def test_from_two_shards_to_five_and_back(new_plane):
    plane = new_plane(controller_manager=False, audit=True)
    async with trial_on(plane) as trial:
        await trial.admit("extra", *(f"still-{index}" for index in range(5)))
        with Fleet("run", "--runtime", "process", *AUTO, *FLAGS, kubeconfig=plane.kubeconfig) as fleet:
            await fleet.ready()
            await trial.converged()
            await trial.ledger(2)
            async with trial_on(plane) as trial, trial.steady_change():
                crowd = [(tenant, f"crowd-{index}") for tenant in TENANTS for index in range(8)]
                for tenant, name in crowd:
                    await trial.change(tenant, name)
                await eventually(partial(all_five_have_work, trial), PATIENCE)
                for tenant, name in crowd:
                    await trial.client.delete(COMPOSITION, tenant, name)
                await trial.ledger(2)
            assert await fleet.stop() == 0

    moved = {partition for partition, owners in trial.referee.owners.items() if len(owners) > 1}
    assert 0 < len(moved) < partitions.COUNT
    assert listed(trial.referee.requests()) == moved - {partitions.CLUSTER}
    assert "warning" not in fleet.logs()
