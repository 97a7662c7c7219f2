"""Tenants whose compositions keep changing while a test does its worst to the fleet that serves them.

Each tenant also has a composition that nobody changes, and whose objects nothing may write to.
"""

import asyncio
import contextlib
import json
import shutil
import tempfile
import uuid
from pathlib import Path
from random import Random

import psutil

from actors.leases import read_fleet
from fleet.compositions.api import COMPOSITION, SLICE, SYNTHESIZER
from fleet.compositions.crds import definitions
from fleet.engine import partitions
from fleet.engine.informer import name_of
from fleet.kube.client import connect
from fleet.kube.errors import KubeError
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, CRD, NAMESPACE
from fleet.local import ControlPlane
from support.processes import alive
from support.referee import Referee, in_flight
from support.tenant import config_map
from support.waiting import eventually

LIMIT = 3
LEASE_SECONDS = 4
FLAGS = ("--runner", "exec", "--concurrency-limit", LIMIT, "--synthesis-timeout", "10m")
SHORT_LEASE = ("--lease-duration", f"{LEASE_SECONDS}s")
TENANTS = tuple(f"tenant-{index}" for index in range(10))
QUIET = tuple(f"quiet-{index}" for index in range(LIMIT))
"""Tenants that the steady change leaves alone, so that each holds just the permit that a test gives it."""
PATIENCE = 120
"""Enough for a whole rollout, one composition at a time, on a machine that is badly overloaded."""

_STILL, _CHANGING = "still", "changing"
_OF = "trial.test/of"
# One resource keeps its name from version to version and one does not, so that each change removes something.
_ITEMS = [config_map("%s", {"version": "%s"}, labels={_OF: "trial"})] * 2
_OUTPUT = json.dumps({"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": _ITEMS})
# Each program holds one of as many locks as the limit allows, for exactly as long as it lives.
_SCRIPT = f"""
for lock in {" ".join(map(str, range(LIMIT)))} excess; do exec 9> "$0.$lock"; flock -n 9 && break; done
hold="$0/$COMPOSITION_NAMESPACE" name="$COMPOSITION_NAME"
if [ -d "$hold" ]; then true > "$hold/$$"; fi
while [ -d "$hold" ]; do sleep 0.1 9>&-; done
sleep 0.05 9>&-
printf "$1" "$name" "$VERSION" "$name-$VERSION" "$VERSION"
"""


@contextlib.contextmanager
def private_plane():
    """A fleet serves a whole cluster, so it cannot share one with other tests."""
    with (
        tempfile.TemporaryDirectory(prefix="fleet-test-") as folder,
        ControlPlane(Path(folder), controller_manager=False, audit=True) as plane,
    ):
        yield plane


@contextlib.asynccontextmanager
async def trial_on(plane):
    """Yields a Trial under a referee. The population is made once for a plane, and outlasts the trial."""
    async with connect(plane.cluster) as client:
        if new := not await client.find(CRD, "", SYNTHESIZER.resource):
            await apply_all(client, definitions())
        async with Referee(plane, LIMIT).watching(client) as referee:
            trial = Trial(plane, client, referee)
            if new:
                await trial.publish()
                for tenant in TENANTS:
                    await trial.admit(tenant, _STILL, _CHANGING)
            yield trial
            assert not trial.has_run_too_many()


class Trial:
    def __init__(self, plane, client, referee):
        self.client = client
        self.referee = referee
        self._holds = plane.directory / "holds"

    def has_run_too_many(self):
        """Whether more programs than the limit have run at once, since this was last asked."""
        with contextlib.suppress(FileNotFoundError):
            self._holds.with_suffix(".excess").unlink()
            return True
        return False

    async def publish(self):
        """A new version of the synthesizer, with the same output."""
        command = ["sh", "-c", _SCRIPT, str(self._holds), _OUTPUT]
        spec = {"image": uuid.uuid4().hex, "command": command}
        obj = {"apiVersion": SYNTHESIZER.api_version, "kind": SYNTHESIZER.kind, "metadata": {"name": "trial"}}
        await self.client.apply(SYNTHESIZER, obj | {"spec": spec}, manager="test")

    async def admit(self, tenant, *names):
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": tenant}}
        await self.client.apply(NAMESPACE, namespace, manager="test")
        for name in names:
            await self.change(tenant, name)

    async def change(self, tenant, name=_CHANGING):
        """Creates the composition, or gives it a new version."""
        spec = {
            "synthesizer": {"name": "trial"},
            "synthesisEnv": [{"name": "VERSION", "value": uuid.uuid4().hex[:8]}],
        }
        obj = {"apiVersion": COMPOSITION.api_version, "kind": COMPOSITION.kind, "spec": spec}
        return await self.client.apply(
            COMPOSITION, obj | {"metadata": {"namespace": tenant, "name": name}}, manager="test"
        )

    @contextlib.asynccontextmanager
    async def steady_change(self):
        """Begins with a settled fleet, and demands one at the end, with every promise kept in between."""
        before = _still(await self.converged())
        churn = asyncio.create_task(self._churn())
        try:
            await eventually(lambda: self.referee.finished, PATIENCE)
            yield
        finally:
            churn.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await churn
        assert _still(await self.converged()) == before
        await self.referee.verdict(TENANTS)

    async def served(self, tenant):
        """Waits until a synthesis that begins after now has made the tenant's composition Ready."""
        generation = (await self.change(tenant))["metadata"]["generation"]
        await eventually(lambda: self.referee.finished.get((tenant, _CHANGING), 0) >= generation, PATIENCE)

    @contextlib.asynccontextmanager
    async def mid_synthesis(self, tenant, name="held"):
        """The tenant's synthesizers hang inside the block. Yields the processes of those that already do."""
        hold = self._holds / tenant
        hold.mkdir(parents=True)
        try:
            await self.change(tenant, name)

            def hanging():
                processes = []
                for mark in hold.iterdir():
                    with contextlib.suppress(psutil.Error):
                        if (process := psutil.Process(int(mark.name))).environ()["COMPOSITION_NAME"] == name:
                            processes.append(process)
                return alive(processes)

            yield await eventually(hanging, PATIENCE)
        finally:
            # Moved away first, because a synthesizer may be adding its mark.
            shutil.rmtree(hold.rename(hold.with_name(uuid.uuid4().hex)), ignore_errors=True)

    @contextlib.asynccontextmanager
    async def holding(self, permits):
        """That many quiet tenants are in mid-synthesis. Yields the synthesizers' processes, by tenant."""
        async with contextlib.AsyncExitStack() as stack:
            synthesizers = {}
            for tenant in QUIET[:permits]:
                await self.admit(tenant)
                synthesizers[tenant] = await stack.enter_async_context(self.mid_synthesis(tenant))
            yield synthesizers

    async def leases(self):
        return await read_fleet(self.client, "fleet-system")

    async def ledger(self, shards, without=()):
        """The Leases, once that many ready shards share all partitions, and those pids are all gone."""

        async def settled():
            fleet = await self.leases()
            assert fleet.live and fleet.driver.coordinator and not fleet.driver.figures.unserved
            assert [shard.note.ready for shard in fleet.shards] == [True] * shards
            assert sum(shard.partitions for shard in fleet.shards) == partitions.COUNT
            assert pids(fleet).isdisjoint(without)
            return fleet

        return await eventually(settled, PATIENCE)

    async def converged(self, namespace=""):
        """Waits until all is Ready, with nothing missing or left over. Returns every object's version."""

        async def look():
            await asyncio.sleep(0.1)
            compositions = await self.client.items(COMPOSITION, namespace=namespace)
            generation = (await self.client.get(SYNTHESIZER, "", "trial"))["metadata"]["generation"]
            assert [name_of(each) for each in compositions if not _is_done(each, generation)] == []
            spread = await self.client.items(NAMESPACE, labels=f"{partitions.SPREAD_LABEL}=true")
            wanted = {}
            for composition in compositions:
                wanted |= _belongings(composition, {each["metadata"]["name"] for each in spread})
            objects = compositions + await self.client.items(SLICE, namespace=namespace)
            objects += await self.client.items(CONFIG_MAP, namespace=namespace, labels=_OF)
            found = {(each["kind"], *name_of(each)): each for each in objects}
            assert {
                key: (each["metadata"]["labels"].get(partitions.LABEL), each.get("data"))
                for key, each in found.items()
            } == wanted
            return {key: each["metadata"]["resourceVersion"] for key, each in found.items()}

        return await eventually(look, PATIENCE)

    async def _churn(self):
        random = Random(0)
        while True:
            tenant, step = random.choice(TENANTS), random.random()
            # The API server may be down, and the composition may be gone already.
            with contextlib.suppress(KubeError):
                if step < 0.15:
                    await self.client.delete(COMPOSITION, tenant, "passing")
                else:
                    await self.change(tenant, "passing" if step < 0.3 else _CHANGING)
            await asyncio.sleep(0.2)


def pids(fleet):
    """Of the coordinator and the shards."""
    return {fleet.driver.coordinator.pid, *(shard.note.process.pid for shard in fleet.shards)}


def shard_of(fleet, tenant):
    return fleet.owner(partitions.partition_of(tenant, ""))


def a_tenant_and_its_shard(fleet, slots):
    """The shard is in one of these slots."""
    owners = ((tenant, shard_of(fleet, tenant)) for tenant in TENANTS)
    return next((tenant, shard) for tenant, shard in owners if shard.note.slot in slots)


def _is_done(composition, synthesizer_generation):
    meta, status = composition["metadata"], composition.get("status", {})
    current = status.get("currentSynthesis", {})
    return (
        status.get("simplified", {}).get("status") == "Ready"
        and current["observedCompositionGeneration"] == meta["generation"]
        and current["observedSynthesizerGeneration"] == synthesizer_generation
        and not in_flight(composition)
        and "deletionTimestamp" not in meta
    )


def _belongings(composition, spread):
    """The partition label and the data of the composition, its slices and its resources."""
    tenant, name = name_of(composition)
    label = partitions.label_of(partitions.partition_of(tenant, name, spread=tenant in spread))
    version = composition["spec"]["synthesisEnv"][0]["value"]
    syntheses = [composition["status"].get(which, {}) for which in ("currentSynthesis", "previousSynthesis")]
    slices = [ref["name"] for synthesis in syntheses for ref in synthesis.get("resourceSlices", ())]
    return {
        (COMPOSITION.kind, tenant, name): (label, None),
        **{(SLICE.kind, tenant, each): (label, None) for each in slices},
        **{
            (CONFIG_MAP.kind, tenant, each): (label, {"version": version})
            for each in (name, f"{name}-{version}")
        },
    }


def _still(versions):
    return {key: version for key, version in versions.items() if key[2].startswith(_STILL)}
