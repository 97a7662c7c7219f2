"""What `kubectl get` shows."""

import asyncio
import subprocess

from fleet.compositions.api import COMPOSITION, SYMPHONY
from support.guards import annotate
from support.resources import becomes, custom


async def table(tenant, kind, cache):
    """The rows by name, each by the column's title."""
    plane = tenant.plane
    command = [plane.kubectl, "--kubeconfig", plane.kubeconfig, "--cache-dir", cache, "-n", tenant.namespace]
    text = await asyncio.to_thread(subprocess.check_output, [*command, "get", kind.resource], text=True)
    head, *rows = text.splitlines()
    starts = [f" {head} ".index(f" {title} ") for title in head.split()]
    spans = list(zip(head.split(), starts, [*starts[1:], None], strict=True))
    return {row.split()[0]: {title: row[start:end].strip() for title, start, end in spans} for row in rows}


async def test_a_pause_a_wait_and_an_error_show_and_each_has_an_age(tenant, tmp_path):
    async with tenant.shard():
        await tenant.emit("app", [])
        await tenant.composition("late", "app", dependsOn=[{"name": "db"}])
        await tenant.composition("lost")
        variations = [{"synthesizer": {"name": tenant.synthesizer_name("app")}}]
        await tenant.put(custom(SYMPHONY, "all", spec={"variations": variations}), SYMPHONY)
        await becomes(tenant, "all", lambda obj: obj.get("status", {}).get("ready"), SYMPHONY)
        await tenant.reaches("app")
        await tenant.reaches("lost", "MissingSynthesizer")
        late = await tenant.reaches("late", "WaitingOnDependencies")
    assert late["status"]["simplified"] == {"status": "WaitingOnDependencies"}, "a wait is no error"
    await annotate(tenant.client, COMPOSITION, tenant.namespace, "app", "incident 7")

    rows = await table(tenant, COMPOSITION, tmp_path)
    shown = {name: (row["STATUS"], row["PAUSED"], row["MESSAGE"]) for name, row in rows.items()}
    assert shown["app"] == ("Ready", "incident 7", "")
    assert shown["late"] == ("WaitingOnDependencies", "", f"waits for {tenant.namespace}/db to exist")
    assert shown["lost"][2] == f"there is no Synthesizer '{tenant.synthesizer_name('lost')}'"
    assert all(row["AGE"][:1].isdigit() for row in rows.values()), rows
    assert (await table(tenant, SYMPHONY, tmp_path))["all"]["STATUS"] == "Ready"
