"""Warm Pods, on a stand-in node that really runs them."""

import asyncio
import shutil
import sys
import time
import uuid
from contextlib import asynccontextmanager, suppress

import psutil
import pytest

from fleet.compositions.api import EnvVar, Synthesizer, SynthesizerSpec
from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.runners.interface import RunRequest
from fleet.compositions.runners.pod.manifest import LABEL, POD, WARM_LABEL
from fleet.compositions.runners.pod.options import PodOptions
from fleet.compositions.runners.pod.runner import PodRunner
from fleet.compositions.runners.pod.warm_pool import KEEP_WARM, idle_seconds
from fleet.engine import partitions
from fleet.engine.informer import Source
from fleet.kube.errors import KubeError
from fleet.kube.meta import Meta
from fleet.local import tools
from fleet.local.node import Image
from support.node import running_node
from support.processes import alive, with_argument
from support.shard import shard
from support.tenant import config_map
from support.waiting import eventually

SHELL = SynthesizerSpec(image="any", command=("sh", "-c", 'eval "$SCRIPT"'))


@pytest.fixture
async def node(tenant, pods, tmp_path):
    (tmp_path / "bare/bin").mkdir(parents=True)
    shutil.copy(tools.static_busybox(), tmp_path / "bare/bin/cat")
    images = {"bare": Image(tmp_path / "bare"), "absent": Image(tmp_path / "absent")}
    async with running_node(tenant.client, tenant.namespace, images=images):
        yield


class Warm:
    """A shard with nothing but the pod runner, and one Synthesizer that runs any script."""

    def __init__(self, tenant, options):
        self._tenant, self._options, self._synthesizer = tenant, options, None

    def install(self, engine):
        self.engine, self.runner = engine, PodRunner(engine, self._options, 120)
        self.edit("1h")

    def edit(self, keep_warm, spec=SHELL):
        new = Synthesizer(metadata=Meta(name="shop", annotations={KEEP_WARM: keep_warm}), spec=spec)
        self.runner.warm.observe(self._synthesizer, new, Source.EVENT)
        self._synthesizer = new

    def request(self, script, data=b"", *, partition=1, spec=SHELL, **variables):
        meta = Meta(name="web", namespace="acme", labels={partitions.LABEL: partitions.label_of(partition)})
        env = tuple(EnvVar(name=name, value=value) for name, value in {"SCRIPT": script, **variables}.items())
        return RunRequest(spec, "shop", meta, str(uuid.uuid4()), env, data)

    async def run(self, *arguments, **options):
        return (await self.runner.run(self.request(*arguments, **options))).stdout.decode()

    async def hang(self, **options):
        """Returns the run and the processes of a program that does not end, one of them a daemon."""
        mark = uuid.uuid4().hex
        sleeper = f"sh -c 'sleep 600; :' {mark}"
        self.hanging = self.request(f"echo waiting >&2; setsid {sleeper} & {sleeper}", **options)
        run = asyncio.create_task(self.runner.run(self.hanging))
        self.sleepers = lambda: [p for p in with_argument(mark) if p.name() == "sh" and p.children()]
        return run, await eventually(lambda: len(found := self.sleepers()) == 2 and found)

    async def pods(self):
        found = await self._tenant.client.items(POD, namespace=self._tenant.namespace)
        return {pod["metadata"]["name"] for pod in found}

    async def until_pods(self, wanted):
        async def reached():
            return wanted(await self.pods())

        await eventually(reached)

    async def until_none(self):
        await self.until_pods(lambda names: not names)


@pytest.fixture
def start(tenant, node):
    @asynccontextmanager
    async def start(**options):
        warm = Warm(tenant, PodOptions(namespace=tenant.namespace, **options))
        async with shard(tenant.plane.cluster, warm, interceptors=tenant.interceptors):
            try:
                yield warm
            finally:
                await warm.runner.close()

    return start


@pytest.fixture
async def warm(start):
    async with start() as warm:
        yield warm


@pytest.mark.parametrize(("text", "seconds"), [("", 0), ("0", 0), ("0s", 0), (" 1m30s\n", 90)])
def test_the_annotation_is_a_duration(text, seconds):
    assert idle_seconds("shop", text) == seconds


@pytest.mark.parametrize("text", ["true", "5", "-1s", "5 m", "\x1b[2J"])
def test_anything_else_is_named_in_the_error(text):
    with pytest.raises(SynthesisFailed, match=f"Synthesizer shop: {KEEP_WARM} must be a duration") as caught:
        idle_seconds("shop", text)
    assert str(caught.value).isprintable()


async def test_one_pod_serves_many_compositions_until_its_synthesizer_changes(tenant, pods, node):
    await tenant.synthesizer("shop", [config_map("shared")], keep_warm="1h", waves=False)
    async with pods.shard():
        for name in ("first", "second"):
            await tenant.composition(name, "shop")
            await tenant.reaches(name)
        (pod,) = await pods.all()
        labels = pod["metadata"]["labels"]
        assert labels.keys() == {LABEL, WARM_LABEL, partitions.LABEL}
        assert (labels[LABEL], labels[WARM_LABEL]) == ("fleet-system", tenant.synthesizer_name("shop"))
        await tenant.synthesizer("shop", [config_map("shared")], keep_warm="soon", waves=False)
        await pods.gone(pod)
        await tenant.composition("third", "shop")
        await tenant.reaches("third", "SynthesisBackoff", "keep-warm must be a duration such as 5m")


async def test_no_process_file_or_variable_reaches_the_next_synthesis(warm):
    look = """
        env | grep -v -e ^SCRIPT= -e ^SYNTHESIS_UUID= | sort; umask; ulimit -a; pwd; cat
        find /.fleet /.fleet-work | sort; ls /proc/self/fd; set -- /proc/[0-9]*; echo $# processes
    """
    before, pod = await warm.run(look), await warm.pods()
    litter = """
        mkdir "$TMPDIR/deep"; cat >"$TMPDIR/deep/input"; ln -s /.fleet "$TMPDIR/link"; umask 0; ulimit -n 99
        sleep 600 & setsid sh -c 'trap "" TERM HUP; while :; do sleep 600 & kill $!; done' &
        cat "$TMPDIR/deep/input"; echo " $WORD"
    """
    assert await warm.run(litter, b"password", WORD="other") == "password other\n"
    assert await warm.run(look) == before
    assert "/.fleet-work/tmp\n" in before and "3 processes" in before
    assert await warm.pods() == pod


async def test_a_program_cannot_touch_what_runs_the_next(warm):
    attempts = [
        "cat /.fleet-ticket/ticket",
        "ls /.fleet/orders",
        "ls /.fleet/replies",
        "chmod 777 /.fleet/busybox",
        "touch /.fleet/more",
        "cat /proc/1/environ",
        "sh -c ': </proc/1/mem'",
        "sh -c ': >/proc/1/fd/4'",
        "sh -c ': >&4'",
        "sh -c ': <&3'",
    ]
    script = "".join(f'{each} 2>/dev/null && echo "{each}"\n' for each in attempts)
    assert await warm.run(f"{script} kill -STOP 1; kill -KILL 1; echo end") == "end\n"
    pod = await warm.pods()
    with pytest.raises(SynthesisFailed, match="status 137"):
        await warm.run("kill -KILL -1; sleep 600")
    assert (await warm.run("echo next"), await warm.pods()) == ("next\n", pod)


@pytest.mark.parametrize(
    "script",
    [
        "echo word >/dev/shm/file",
        "echo word >/.fleet-work/file",
        'cd "$TMPDIR"; mkdir locked; echo word >locked/file; chmod 0 locked',
        f"{sys.executable} -IS -c 'import ctypes; ctypes.CDLL(None).shmget(1, 1, 0o1600)'",
    ],
    ids=["shm", "beside its folder", "locked", "System V"],
)
async def test_a_pod_in_which_something_stays_behind_is_not_used_again(warm, script, caplog):
    assert await warm.run(f"{script}; echo done") == "done\n"
    assert "Synthesizer shop left something outside TMPDIR" in caplog.text
    await warm.until_none()


async def test_it_runs_a_program_as_a_pod_of_its_own_does(warm):
    data = bytes(range(256)) * 12_000
    printed = await warm.runner.run(warm.request("cat; yes | head -c 200000 >&2; echo end >&2", data))
    assert printed.stdout == data and printed.stderr == (b"y\n" * 100_000 + b"end\n")[-65536:]
    pod = await warm.pods()
    for script, error in {"echo no luck >&2; exit 3": "status 3; stderr: no luck", "yes": "64 MiB"}.items():
        with pytest.raises(SynthesisFailed, match=error):
            await warm.run(script)
    assert (await warm.run('printf %s "$WORD"', WORD="$(A) '\"\n"), await warm.pods()) == ("$(A) '\"\n", pod)
    assert await warm.run("", b"no shell", spec=SynthesizerSpec(image="bare", command=("cat",))) == "no shell"


async def test_a_cancelled_run_has_ended_when_it_returns_and_its_pod_stays(warm):
    run, processes = await warm.hang()
    pod = await warm.pods()
    run.cancel()
    await asyncio.wait([run])
    assert run.cancelled() and not alive(processes)
    assert warm.hanging.stderr == b"waiting\n"
    assert (await warm.run("echo next"), await warm.pods()) == ("next\n", pod)


async def test_a_pod_that_does_not_start_is_deleted(start):
    async with start(patience=0.001) as warm:
        with pytest.raises(SynthesisFailed, match="cannot pull the image absent"):
            await warm.run("", spec=SynthesizerSpec(image="absent"))
        assert not await warm.pods()
    async with start(service_account="absent") as warm:
        with pytest.raises(SynthesisFailed, match='serviceaccount "absent" not found'):
            await warm.run("")


async def test_a_frozen_shards_program_ends_without_it(start):
    async with start(warm_silence=3) as warm:
        run, processes = await warm.hang()
        deadline = time.monotonic() + 60
        while alive(processes) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not alive(processes)
        with pytest.raises(SynthesisFailed, match=r"stopped answering|shard was silent for 3 s"):
            await run
        assert not await warm.pods()


async def test_a_dead_shards_program_ends_and_its_successor_deletes_the_pod(tenant, start):
    async def failing(*_, **__):
        raise KubeError("the connection was cut")

    tenant.interceptors["delete"] = failing
    async with start() as warm:
        run, processes = await warm.hang()
    await asyncio.gather(run, return_exceptions=True)
    await eventually(lambda: not alive(processes))
    assert await warm.pods()
    tenant.interceptors.clear()
    async with start() as successor:
        await successor.until_none()


async def test_a_pod_that_is_lost_costs_the_run_that_it_had_and_no_other(tenant, warm):
    run, processes = await warm.hang()
    (busy,) = await warm.pods()
    await warm.run("true")
    (idle,) = await warm.pods() - {busy}
    evicted = {"status": {"phase": "Failed", "reason": "Evicted", "message": "low on disk"}}
    for name in (idle, busy):
        await tenant.patch(name, evicted, POD, subresource="status")
    with pytest.raises(SynthesisFailed, match="was evicted: Evicted: low on disk"):
        await run
    await eventually(lambda: not alive(processes))

    run, processes = await warm.hang()
    next(p for p in processes[0].parents() if p.parent().name() == "bwrap").kill()
    with pytest.raises(SynthesisFailed, match=r"exited with status 137|connection to the synthesizer's Pod"):
        await run
    await warm.until_none()


async def test_a_pod_retires_when_idle_or_old_and_after_its_run_if_the_synthesizer_changed(start):
    async with start() as warm:
        run, _ = await warm.hang()
        warm.edit("1h", SynthesizerSpec(image="newer"))
        for sleep in [process.children()[0] for process in warm.sleepers()]:
            with suppress(psutil.NoSuchProcess):
                sleep.kill()
        await run
        await warm.until_none()
        warm.edit("1ms")
        await warm.run("true")
        await warm.until_none()
    async with start(warm_lifetime=0) as warm:
        await warm.run("true")
        await warm.until_none()


async def test_a_run_goes_on_in_another_pod_if_its_own_leaves_with_a_partition(warm):
    await warm.run("true", partition=1)
    first = await warm.pods()
    run, processes = await warm.hang(partition=2)
    await warm.engine.drop(frozenset({1}))
    assert first.isdisjoint(await warm.pods())
    await eventually(lambda: not alive(processes) and len(warm.sleepers()) == 2)
    assert not run.done()
    run.cancel()
    await asyncio.wait([run])
