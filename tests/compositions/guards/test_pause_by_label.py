"""`fleet pause` and `fleet resume` with a selector. They only annotate, so no fleet runs."""

from functools import partial

import pytest

from fleet.compositions.api import COMPOSITION
from fleet.engine.pause import PAUSED
from fleet.errors import UserError
from fleet.kube.kinds import NAMESPACE
from support.commands import said
from support.resources import neighbour
from support.tenant import config_map


async def test_just_what_has_the_label_is_paused_and_resumed(tenant):
    other, run = await neighbour(tenant), partial(said, tenant.plane.kubeconfig)
    here, there, gold = tenant.namespace, other.namespace, {"gold": tenant.namespace}
    label = f"gold={here}"
    for owner, name, labels in ((tenant, "a", gold), (tenant, "plain", None), (other, "b", gold)):
        await owner.composition(name, labels=labels)
    await tenant.patch(there, {"metadata": {"labels": gold}}, NAMESPACE)

    async def paused():
        found = [*await tenant.client.items(COMPOSITION), await tenant.get(there, NAMESPACE)]
        own = [m for obj in found if (m := obj["metadata"]).get("namespace", there) in (here, there)]
        return {m["name"]: m["annotations"][PAUSED] for m in own if PAUSED in m.get("annotations", ())}

    assert sorted((await run("pause", "-Al", label, "--dry-run")).splitlines()) == sorted(
        f"Composition {name} would be paused." for name in (f"{here}/a", f"{there}/b")
    )
    assert await paused() == {}
    assert await run("pause", "-l", label, "-n", here) == f"Composition {here}/a is paused.\n"
    assert await paused() == {"a": "true"}
    await run("pause", "compositions,namespaces", "-Al", label, "--reason", "audit")
    assert await paused() == dict.fromkeys(("a", "b", there), "audit")

    text = await run("resume", "-Al", label)
    assert await paused() == {there: "audit"}
    assert text.count(f"But Namespace {there} is paused: audit") == 1

    await tenant.put(config_map("plain", labels=gold))
    with pytest.raises(UserError, match="does not reconcile ConfigMap plain"):
        await run("pause", "compositions", "configmaps", "-l", label, "-n", here)
    with pytest.raises(UserError, match=f"no Composition matches {label} in the namespace default; -A"):
        await run("pause", "-l", label)
    assert await paused() == {there: "audit"}
    for owner, name in ((tenant, "a"), (tenant, "plain"), (other, "b")):
        await owner.delete(name)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["-A", "-l", ""], "--selector is empty"),
        (["-A", "-l", " "], "--selector is empty"),
        (["-l", "a=("], "--selector: "),
        (["-l", "a=b", "--all"], "name either"),
        (["-l", "a=b", "composition/web"], "name kinds and no objects"),
        (["-l", "a=b", ""], "name kinds and no objects"),
        (["-l", "a=b", "-A", "-n", "shop"], "--all-namespaces"),
        (["-A", "composition/web"], "--all-namespaces"),
    ],
)
async def test_what_could_select_more_than_was_meant_is_refused(plane, arguments, advice):
    with pytest.raises(UserError, match=advice):
        await said(plane.kubeconfig, "pause", "--dry-run", *arguments)
