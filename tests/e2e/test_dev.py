"""`fleet dev`, and the examples as their own comments say to run them."""

import json
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.fleet import Fleet, environment, fleet, refusal

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def dev():
    files = [f"--file={file}" for file in (*sorted(EXAMPLES.glob("*.yaml")), EXAMPLES / "python/team.yaml")]
    flags = ["--runtime", "process", "--shards", "2", "--clusters", "2", "--allow-python", "team", *files]
    with (
        tempfile.TemporaryDirectory(prefix="fleet test's ") as directory,
        Fleet("dev", "--dir", directory, *flags, cwd=EXAMPLES / "python") as dev,
    ):
        yield dev


async def shell(dev, line):
    """What `line` prints in a terminal into which the lines that `fleet dev` printed were pasted."""
    await dev.printed("Metrics are at")
    exports = re.findall(r"^  (export .*)$", dev.logs(), re.MULTILINE)
    env = environment({"KUBECACHEDIR": dev.kubeconfig.with_name("kubectl-cache")})
    result = subprocess.run("\n".join([*exports, line]), shell=True, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


async def wait_for(dev, what, condition="condition=Ready"):
    await shell(dev, f"kubectl wait --timeout=120s --for={condition} {what}")


async def test_a_first_composition(dev):
    await wait_for(dev, "composition/hello")
    assert (
        await shell(dev, "kubectl get configmap hello -o jsonpath={.data.greeting}") == "Hello from default"
    )


async def test_the_readmes_package_and_set_with_a_preview_of_both(dev, tmp_path):
    await wait_for(dev, "compositionset/greeting")
    assert (
        await shell(dev, "kubectl -n acme get configmap greeting -o jsonpath={.data.text}") == "Hello, acme"
    )
    changed = tmp_path / "changed.yaml"
    text = (EXAMPLES / "package.yaml").read_text()
    changed.write_text(text.replace("Hello,", "Bye,").replace("{matchLabels: {plan: paid}}", "{}"))
    done = fleet("diff", "-f", changed, "--kubeconfig", dev.kubeconfig)
    assert done.returncode == 1, done.stderr
    assert (
        'data.text: "Hello, acme" → "Bye, acme"' in done.stdout
        and "be added: default/greeting" in done.stdout
    )
    for subject in ("package/greeting", "compositionset/greeting"):
        assert fleet("explain", subject, "--kubeconfig", dev.kubeconfig).stdout.endswith(
            "greeting is Ready.\nCompositions: 1 Ready\n"
        )


async def test_each_target_gets_its_own_greeting_and_the_hub_none(dev):
    await wait_for(dev, "compositionset/cluster-greeting", "jsonpath={.status.ready}=2")
    commands = re.findall(r"^  (kubectl get configmaps .*)$", dev.logs(), re.MULTILINE)
    greetings = [
        await shell(dev, f"{command} -n greeting -o jsonpath={{..data.text}}")
        for command in (*commands, "kubectl get configmaps")
    ]
    assert greetings == ["Hello, cluster-1", "Hello, cluster-2", ""]
    canaries = await shell(dev, "kubectl get targetclusters -l ring=canary -o jsonpath={..metadata.name}")
    assert canaries == "cluster-1"


async def test_a_composition_follows_its_input(dev):
    await wait_for(dev, "composition/quota")
    assert await shell(dev, "kubectl get resourcequota quota -o jsonpath={.spec.hard.pods}") == "10"
    await shell(dev, """kubectl patch configmap plan -p '{"data": {"tier": "large"}}'""")
    await wait_for(dev, "resourcequota/quota", "jsonpath={.spec.hard.pods}=100")


async def test_a_python_synthesizer(dev):
    await wait_for(dev, "composition/developers")
    group = await shell(dev, "kubectl get rolebinding developers -o jsonpath={.subjects[0].name}")
    assert group == "web-developers"


async def test_a_symphony(dev):
    await wait_for(dev, "symphony/shop -n shop")
    regions = await shell(dev, "kubectl get cm database storefront -n shop -o jsonpath={..data.region}")
    assert regions == "north south"


async def test_a_workload_that_fails_is_named_with_its_pods_and_can_be_mended(dev):
    await wait_for(dev, "composition/shop")
    assert "a stand-in kubelet" in dev.logs()
    await shell(dev, "kubectl annotate pods -l app=shop fleet.reconciler/simulate=crash")
    why = "Deployment default/shop: 0 of 2 replicas are available"
    down = {"namespace": "default", "name": "shop", "health": "Progressing", "reason": why}
    await dev.until(lambda: dev.status()["least_healthy"] == [down])
    gauge = 'fleet_unhealthy_compositions{health="Progressing",was_healthy="true"} 1'
    assert gauge in dev.get("/metrics")[1]
    told = fleet("explain", "composition/shop", "--kubeconfig", dev.kubeconfig).stdout
    assert "Deployment default/shop is Progressing: 0 of 2 replicas are available" in told
    assert len(re.findall(r"Pod shop-\S+ waits for its container web: CrashLoopBackOff", told)) == 2
    await shell(dev, "kubectl annotate pods -l app=shop fleet.reconciler/simulate-")
    await dev.until(lambda: dev.status()["unhealthy"] == 0)


async def test_status_shows_every_partition_and_root(dev):
    await dev.ready()
    await dev.until(lambda: sum(shard["objects"] for shard in dev.status()["shards"]) == 10)
    status = dev.status()
    running = {process.pid for process in dev.processes()}
    assert {status["coordinator"]["pid"], *(shard["pid"] for shard in status["shards"])} <= running
    assert [shard["ready"] for shard in status["shards"]] == [True, True]
    assert sum(shard["partitions"] for shard in status["shards"]) == 1024
    text = fleet("status", "--kubeconfig", dev.kubeconfig).stdout
    for shard in status["shards"]:
        assert re.search(rf"^{shard['name']} .* {shard['pid']}\b", text, re.MULTILINE)


async def test_a_folder_in_use_is_refused(dev):
    await dev.ready()
    assert "in use" in refusal("dev", "--dir", dev.kubeconfig.parent, "--runtime", "process")


async def test_a_second_one_keeps_its_own_state_over_a_restart_and_dies_whole(dev, tmp_path):
    await dev.ready()
    arguments = ["dev", "--dir", tmp_path, "--runtime", "process"]
    uids = "kubectl get compositions,configmaps -o jsonpath={.items[*].metadata.uid}"
    with Fleet(
        *arguments, "-f", EXAMPLES / "hello.yaml", "--log-format", "json", "--lease-duration", "1h"
    ) as first:
        await wait_for(first, "composition/hello")
        await wait_for(first, "configmap/kube-root-ca.crt", "create")
        before = await shell(first, uids)
        assert set(before.split()).isdisjoint((await shell(dev, uids)).split())
        first.ctrl_c()
        assert await first.wait() == 0
        await first.gone()
    records = [json.loads(line) for line in first.logs().splitlines() if line.startswith("{")]
    assert {record["level"] for record in records} == {"info"}

    # A Lease that had not been handed back would keep this one a standby for an hour.
    with Fleet(*arguments) as second:
        assert await shell(second, uids) == before
        assert await second.stop(signal.SIGKILL) == -signal.SIGKILL
    assert dev.get("/readyz")[0] == 200
