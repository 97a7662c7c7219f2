import re

from support.fleet import Fleet

ROLLOUT = ("It halted, having reached 1 of 500 compositions: 1 of 1 not ready", "the good version again")


async def test_ray_shards_converge_the_sample_and_nothing_is_left(tmp_path):
    with Fleet("demo", env={"TMPDIR": tmp_path}) as demo:
        await demo.ready()
        assert "raylet" in {process.name() for process in demo.processes()}
        assert await demo.wait() == 0
        assert demo.processes() == []
    for line in ("500 compositions in 100 tenants", "500/500", "It was back after", *ROLLOUT):
        assert line in demo.logs()
    # An overloaded machine can earn a warning. Errors, tracebacks and Ray's own chatter have no excuse.
    lines = [line for line in demo.logs().splitlines() if not re.match(r"[\d:]{8} warning ", line)]
    assert len(lines) == 10
    assert list(tmp_path.iterdir()) == []


async def test_ctrl_c_while_it_starts_leaves_nothing(tmp_path):
    with Fleet("demo", env={"TMPDIR": tmp_path}) as demo:
        await demo.until(lambda: list(tmp_path.glob("*/logs/kube-apiserver.log")))
        demo.ctrl_c()
        assert await demo.wait() == 130
        await demo.gone()
    assert len(demo.logs().splitlines()) == 1
    assert list(tmp_path.iterdir()) == []
