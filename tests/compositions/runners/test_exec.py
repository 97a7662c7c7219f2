import asyncio
import json
import os
import subprocess
import sys

import psutil
import pytest
import uvloop

from fleet.compositions.api import EnvVar, SynthesizerSpec
from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.runners.by_image import RunnerByImage
from fleet.compositions.runners.interface import RunnerOptions, RunRequest
from fleet.compositions.synthesis.synthesize import synthesize
from fleet.kube.meta import Meta
from support.waiting import eventually

HANG = "sleep 600 & echo $$ $! > pids.new; mv pids.new pids; wait"


def job(script, env=(), data=b"", secrets=()):
    command = ("sh", "-c", script) if isinstance(script, str) else script
    variables = tuple(EnvVar(name=name, value=value) for name, value in dict(env).items())
    spec = SynthesizerSpec(image="ignored", command=command)
    return RunRequest(spec, "synth", Meta(name="shop", namespace="acme"), "u1", variables, data, secrets)


@pytest.fixture
async def runner(tmp_path):
    runner = RunnerByImage(RunnerOptions("exec", (), str(tmp_path), "/real/home"), None)
    yield runner
    await runner.close()


def pids(folder):
    return (folder / "pids").exists() and [int(pid) for pid in (folder / "pids").read_text().split()]


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_large_input_and_output_flow_at_once(runner):
    data = os.urandom(3_000_000)
    assert await runner.run(job("echo note >&2; cat", data=data)) == (data, b"note\n")


@pytest.mark.parametrize("script", ["echo out", "exec <&-; echo out", "echo out; exec >&- 2>&-; sleep 0.05"])
async def test_a_program_need_not_read_or_keep_its_streams(runner, script):
    assert (await runner.run(job(script, data=b"x" * 1_000_000))).stdout == b"out\n"


async def test_it_runs_in_fleets_folder_with_a_minimal_environment(tmp_path, monkeypatch):
    for name in ("KUBECONFIG", "AWS_SECRET_ACCESS_KEY", "KUBERNETES_SERVICE_HOST", "RAY_AUTH_TOKEN"):
        monkeypatch.setenv(name, "credential")
    program = tmp_path / "program"
    program.write_text(f"#!{sys.executable} -S\nimport json, os\nprint(json.dumps(dict(os.environ)))")
    program.chmod(0o700)
    runner = RunnerByImage(RunnerOptions("exec", (), str(tmp_path), "/real/home"), None)
    given = {"NODE_COUNT": "$(3) ü", "my.key": "", "COMPOSITION_NAMESPACE": "other"}
    env = json.loads((await runner.run(job(("./program",), given))).stdout)
    fixed = {
        "COMPOSITION_NAME": "shop",
        "COMPOSITION_NAMESPACE": "acme",
        "SYNTHESIS_UUID": "u1",
        "IMAGE": "ignored",
    }
    assert env.items() >= (given | fixed | {"HOME": "/real/home"}).items()
    assert "credential" not in env.values()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        *(
            (name, "x", f"cannot set {name} ")
            for name in (
                "PATH",
                "LD_PRELOAD",
                "BASH_ENV",
                "PYTHONPATH",
                "NODE_OPTIONS",
                "PERL5OPT",
                "https_proxy",
            )
        ),
        *((name, "x", "not a valid variable name") for name in ("", "A=B", "A\0", "A\n", "BASH_FUNC_echo%%")),
        ("A", "x\0", "value of A holds a NUL"),
        pytest.param("A", "x" * 200_000, "value of A is over", id="long"),
    ],
)
async def test_variables_that_a_tenant_cannot_set(runner, name, value, message):
    with pytest.raises(SynthesisFailed, match=message) as raised:
        await runner.run(job("true", {name: value}))
    assert str(raised.value).isprintable()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            "seq 100000 >&2; echo pw123 >&2; exit 3",
            r"status 3; stderr: \.\.\..{900,1500} 100000 \| \[redacted\]$",
        ),
        ("kill -9 $$", "was killed by signal 9"),
        ("echo 'kind: ResourceList\nresults: [{severity: error, message: why}]'; exit 1", "status 1: why$"),
        ("echo oops >&2; cat /dev/zero", "more than 64 MiB; stderr: oops"),
        (("no-such-program",), "cannot run 'no-such-program': No such file"),
        (("/",), "cannot run '/': Permission denied"),
        ((), "empty command"),
        (("a\0",), "NUL"),
    ],
)
async def test_failures(runner, script, message):
    with pytest.raises(SynthesisFailed, match=message):
        await synthesize(runner, job(script, secrets=[b"pw123"]), 600, None)


async def test_a_background_child_holding_the_pipes_is_ended(runner):
    child = int((await runner.run(job("sleep 600 & echo $!", data=b"x" * 1_000_000))).stdout)
    await eventually(lambda: gone(child))


@pytest.mark.parametrize("prelude", ["trap '' TERM;", "exec >&- 2>&-;"])
async def test_cancelling_ends_the_whole_group(runner, tmp_path, prelude):
    run = asyncio.create_task(runner.run(job(prelude + HANG)))
    leader, child = await eventually(lambda: pids(tmp_path))
    run.cancel()
    await asyncio.wait([run])
    assert not psutil.pid_exists(leader)
    await eventually(lambda: gone(child))


async def test_killing_the_shard_ends_the_whole_group(tmp_path):
    shard = (
        "import asyncio, sys; from fleet.processes.child import ChildProcess;"
        "child = ChildProcess(['sh', '-c', 'read go;' + sys.argv[1]], {'PATH': '/usr/bin:/bin'}, None);"
        "asyncio.run(child.exchange(b'', bool, last=True))"
    )
    with subprocess.Popen([sys.executable, "-c", shard, HANG], cwd=tmp_path) as process:
        try:
            await eventually(lambda: pids(tmp_path))
            family = [member.pid for member in psutil.Process(process.pid).children(recursive=True)]
        finally:
            process.kill()
    assert set(family) > set(pids(tmp_path))
    await eventually(lambda: all(map(gone, family)))


async def test_many_at_once_under_uvloop_in_another_thread_leave_nothing_open(runner):
    async def many():
        await runner.run(job("true"))
        before = psutil.Process().num_fds()
        printed = await asyncio.gather(*(runner.run(job("cat", data=b"%d" % n * 50_000)) for n in range(30)))
        return [each.stdout for each in printed], psutil.Process().num_fds() - before

    outputs, leaked = await asyncio.to_thread(uvloop.run, many())
    assert outputs == [b"%d" % n * 50_000 for n in range(30)]
    assert leaked <= 0
