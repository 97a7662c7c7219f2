"""From the released Fleet to this one, in one `fleet dev` folder, and the way back."""

import asyncio
import base64
import json
import tempfile
from contextlib import asynccontextmanager

from fleet.compositions.api import COMPOSITION, SLICE, SYMPHONY
from fleet.compositions.crds import definitions
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE, SECRET, Kind
from support.eno import secret
from support.fleet import Fleet, fleet
from support.node import hollow_node
from support.scrape import Scrape
from support.tenant import Tenant, binding, computing, config_map, idle, ref
from support.waiting import eventually
from support.waves import NEVER, Waves, program

CLAIM = Kind("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims")
SERVICE = Kind("", "v1", "Service", "services")
STATEFUL_SET = Kind("apps", "v1", "StatefulSet", "statefulsets")
RIVVEN = Kind("rivven.hupe1980.github.io", "v1alpha1", "RivvenCluster", "rivvenclusters")
FLAGS = ("--runtime", "process", "--shards", "1", "--runner", "exec")
PASSWORD = "correct-horse-battery"
LOGIN = """[{
    "apiVersion": "v1", "kind": "Secret", "metadata": {"name": os.environ["COMPOSITION_NAME"]},
    "stringData": inputs["source"]["data"],
}]"""


def manifest(kind, name, **fields):
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}} | fields


@asynccontextmanager
async def dev(directory, *flags, env=None):
    """Yields the running command, and the tenant `shop` on its control plane."""
    with Fleet(
        "dev", "--dir", directory, "--controllers=compositions,rivven", *FLAGS, *flags, env=env
    ) as run:
        await run.ready()
        async with connect(Cluster(str(run.kubeconfig))) as client:
            yield run, Tenant(None, client, "shop")
        assert await run.stop() == 0
    assert "Traceback" not in run.logs()


async def command(kubeconfig, *arguments):
    result = await asyncio.to_thread(fleet, *arguments, env={"KUBECONFIG": kubeconfig})
    assert result.returncode == 0, result.stdout + result.stderr


async def versions(shop):
    kinds = (CONFIG_MAP, SECRET, CLAIM, SERVICE, STATEFUL_SET)
    found = [obj for kind in kinds for obj in await shop.client.items(kind, namespace=shop.namespace)]
    return {
        (obj["kind"], obj["metadata"]["name"]): (obj["metadata"]["uid"], obj["metadata"]["resourceVersion"])
        for obj in found
    }


async def syntheses(shop):
    found = await shop.client.items(COMPOSITION, namespace=shop.namespace)
    return {each["metadata"]["uid"]: each["status"]["currentSynthesis"] for each in found}


async def has_password(shop, name, value):
    async def has():
        found = await shop.get(name, SECRET)
        assert found and base64.b64decode(found["data"]["password"]).decode() == value
        return True

    await eventually(has)


async def reveals(shop):
    return PASSWORD in json.dumps(await shop.slices())


async def store_a_fleet(shop, waves):
    await shop.put(manifest(NAMESPACE, shop.namespace), NAMESPACE)
    await shop.put(manifest(RIVVEN, "queue", spec={"replicas": 1}), RIVVEN)

    await shop.put(config_map("source", {"password": f"{PASSWORD}-1"}))
    await shop.synthesizer("login", command=computing(LOGIN), refs=[ref("source")])
    await shop.composition("login", bindings=[binding("source")])

    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await shop.emit("files", [config_map("files"), manifest(CLAIM, "uploads", spec=storage)])

    await shop.synthesizer("left", [config_map("left")])
    await shop.synthesizer("right", [secret("right", password=PASSWORD)])
    variations = [{"synthesizer": {"name": shop.synthesizer_name(name)}} for name in ("left", "right")]
    await shop.put(manifest(SYMPHONY, "pair", spec={"variations": variations}), SYMPHONY)

    await waves.publish(program("one"), rollout="1,100%")
    for name in ("a", "b", "c"):
        await waves.compose(name)

    async def all_ready():
        phases = [c.get("status", {}).get("simplified") for c in await shop.client.items(COMPOSITION)]
        return phases == [{"status": "Ready"}] * 7

    await eventually(all_ready)
    await waves.state("Complete")
    await waves.publish(program("two", NEVER), rollout="1,100%")
    await shop.patch("source", {"data": {"password": f"{PASSWORD}-2"}})
    await shop.synthesizer("files", [config_map("files")])
    await waves.spread(one=2, two=1)
    await waves.annotate(rollout_deadline="1ms")
    await waves.state("Halted")
    await waves.annotate(rollout_deadline=None)
    await has_password(shop, "login", f"{PASSWORD}-2")
    await shop.reaches("files", "DeletionHeld")

    async def has_its_broker():
        sets = await shop.client.items(STATEFUL_SET, namespace=shop.namespace)
        claims = await shop.client.items(CLAIM, namespace=shop.namespace)
        bound = all(each["status"]["phase"] == "Bound" for each in claims)
        return bound and [each["status"].get("availableReplicas") for each in sets] == [1]

    await eventually(has_its_broker)


async def settled(run):
    """Waits until the shard has reported that it has nothing left to do."""
    await run.until(lambda: Scrape(run.get("/metrics")[1]).values("fleet_queue") == [0, 0])


async def test_what_the_released_fleet_stored_stays_as_it_is_and_goes_on(released):
    with tempfile.TemporaryDirectory(prefix="fleet-test-") as directory:
        # That release has no stand-in kubelet, and the one of today would find work to do.
        async with (
            dev(directory, "--deletion-brake", env=released) as (run, shop),
            hollow_node(shop.client, ""),
        ):
            await store_a_fleet(shop, Waves(shop.client, "site", "fleet-system", shop.namespace))
            await settled(run)
            assert await reveals(shop), "the shards did not run the released code"
            before = await versions(shop), await syntheses(shop)

        async with dev(directory) as (run, shop):
            waves = Waves(shop.client, "site", "fleet-system", shop.namespace)

            async def is_sealed():
                return not await reveals(shop)

            await eventually(is_sealed)
            await run.until(lambda: [wave["state"] for wave in run.status()["waves"]] == ["Halted"])
            await settled(run)
            # The broker is given the name that its version is published under, and its metrics' real port.
            after = await versions(shop)
            for mended in ((STATEFUL_SET.kind, "rivven-queue"), (SERVICE.kind, "rivven-queue")):
                assert after[mended][0] == before[0][mended][0]
                after[mended] = before[0][mended]
            pod = (await shop.get("rivven-queue", STATEFUL_SET))["spec"]["template"]["spec"]
            assert pod["containers"][0]["image"] == "ghcr.io/hupe1980/rivvend:0.0.1"
            assert (after, await syntheses(shop)) == before
            await shop.reaches("files", "DeletionHeld")

            await shop.patch("source", {"data": {"password": f"{PASSWORD}-3"}})
            await shop.patch("queue", {"spec": {"replicas": 2}}, RIVVEN)
            await command(run.kubeconfig, "rollout", "undo", "site")
            await command(run.kubeconfig, "rollout", "approve", "composition/files", "-n", "shop", "--yes")
            await has_password(shop, "login", f"{PASSWORD}-3")
            await waves.spread(one=3)
            await waves.state("Complete")
            await shop.gone("uploads", CLAIM)

            async def has_grown():
                (brokers,) = await shop.client.items(STATEFUL_SET, namespace=shop.namespace)
                return brokers["spec"]["replicas"] == 2

            await eventually(has_grown)
            after = await versions(shop)
            assert {name for name, (uid, _) in before[0].items() if after.get(name, [""])[0] != uid} == {
                (CLAIM.kind, "uploads")
            }
            for bystander in ((CONFIG_MAP.kind, "left"), (CONFIG_MAP.kind, "files"), (SECRET.kind, "right")):
                assert after[bystander] == before[0][bystander]
            assert await is_sealed()

            await shop.patch("pair", [{"op": "remove", "path": "/spec/variations/1"}], SYMPHONY)
            await shop.gone("right", SECRET)
            await shop.delete("pair", SYMPHONY)
            await shop.delete("queue", RIVVEN)
            for name in ("login", "files", "a", "b", "c"):
                await shop.delete(name)

            async def only_what_must_stay_is_left():
                left = {name for kind, name in await versions(shop) if kind != CLAIM.kind}
                assert left == {"left", "source", "kube-root-ca.crt"}
                return not [
                    obj for k in (COMPOSITION, SLICE, SYMPHONY, RIVVEN) for obj in await shop.client.items(k)
                ]

            await eventually(only_what_must_stay_is_left)
            volumes = {name for name in before[0] if name[0] == CLAIM.kind} - {(CLAIM.kind, "uploads")}
            assert volumes and volumes <= (await versions(shop)).keys()


async def test_the_released_fleet_touches_no_sealed_secret_and_serves_it_once_it_is_unsealed(
    released, new_plane
):
    plane = new_plane(controller_manager=False)
    async with connect(plane.cluster) as client:
        shop = Tenant(plane, client, "shop")
        await apply_all(client, [*definitions(), manifest(NAMESPACE, shop.namespace)])
        names = ("edited", "missing", "abandoned")
        for name in names:
            await shop.emit(name, [secret(name, password=PASSWORD)])
        async with shop.shard() as engine:
            for name in names:
                await shop.reaches(name)
            await idle(engine)
        await shop.patch("edited", {"stringData": {"password": "by hand"}}, SECRET)
        await shop.delete("missing", SECRET)
        await shop.delete("abandoned")
        before = await versions(shop)

        async def both_fail():
            errors = [(await shop.status(name))["simplified"].get("error", "") for name in names[:2]]
            return all("the stored manifest is not an object" in error for error in errors)

        with Fleet("run", *FLAGS, kubeconfig=plane.kubeconfig, env=released) as run:
            await run.until(both_fail)
            await shop.gone("abandoned", COMPOSITION)
            assert await run.stop() == 0
        assert await versions(shop) == before

        await command(plane.kubeconfig, "release", "--for-downgrade")
        with Fleet("run", *FLAGS, kubeconfig=plane.kubeconfig, env=released):
            for name in names[:2]:
                await has_password(shop, name, PASSWORD)
            await shop.delete("edited")
            await shop.gone("edited", SECRET)
