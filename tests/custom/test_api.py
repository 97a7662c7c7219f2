"""What a user's controller can do, on the real API server."""

import asyncio
import base64
import json
import logging
import secrets
import time
from collections import Counter
from typing import Any

import pytest

from fleet import ApiError, Condition, Controller, Model, NotYet, PermanentError, Resource, Watch, logs
from fleet.engine.apply import inventory
from fleet.engine.settings import DEFAULTS
from fleet.errors import UserError
from fleet.kube.client import Client

MAP, SECRET = "v1/ConfigMap", "v1/Secret"
WIDGET, REGION = "api.test/v1/Widget", "api.test/v1/Region"


class Status(Model):
    note: str | None = None
    observed_generation: int = 0
    conditions: list[Condition] = []


class Widget(Resource, api_version="api.test/v1"):
    spec: dict[str, Any] = {}
    status: Status = Status()


class Region(Widget, api_version="api.test/v1", namespaced=False):
    pass


def widget(name, /, **spec):
    return {"apiVersion": "api.test/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec}


def config_map(name, value="v", **metadata):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name, **metadata},
        "data": {"k": value},
    }


def noted(cluster, name, note, kind=WIDGET):
    return cluster.wait(kind, name, lambda obj: obj["status"]["note"] == note)


async def maps(root, ctx):
    for name in root.spec.get("maps", ()):
        await ctx.apply(config_map(name, namespace=root.spec.get("namespace")))
    ctx.set_status(note=root.spec.get("end", "done"))
    ctx.set_condition("Ready", True, "Applied")
    match root.spec.get("end"):
        case "later":
            raise NotYet(600)
        case "never":
            raise PermanentError("it cannot work")


MAPS = Controller(Widget, maps, owns=[MAP])


def test_children_are_applied_repaired_and_removed_only_by_a_reconcile_that_returns(cluster):
    cluster.run(MAPS)
    uid = cluster.apply(widget("w", maps=["a", "b", "c"]))["metadata"]["uid"]
    noted(cluster, "w", "done")
    (reference,) = cluster.get(MAP, "a")["metadata"]["ownerReferences"]
    assert (reference["uid"], reference["controller"]) == (uid, True)

    cluster.patch(MAP, "a", {"data": {"k": "edited", "theirs": "stays"}})
    cluster.wait(MAP, "a", lambda found: found["data"] == {"k": "v", "theirs": "stays"})
    cluster.delete(MAP, "b")
    cluster.wait(MAP, "b")

    for end in ("later", "never"):
        cluster.apply(widget("w", maps=["a"], end=end))
        noted(cluster, "w", end)
        assert cluster.get(MAP, "b") and cluster.get(MAP, "c")
    assert cluster.event("w", "ReconcileFailed") == "it cannot work"

    cluster.stop()
    cluster.apply(widget("w", maps=[]))
    cluster.patch(MAP, "c", {"metadata": {"labels": {"app.kubernetes.io/managed-by": "helm"}}})
    cluster.run(MAPS)
    assert noted(cluster, "w", "done")["status"]["observedGeneration"] == 4
    assert not cluster.get(MAP, "a") and not cluster.get(MAP, "b")
    assert cluster.get(MAP, "c")["metadata"].get("ownerReferences") is None


def test_a_new_object_costs_one_write_for_each_child_and_two_more_and_then_none(cluster):
    runs = []

    async def again(root, ctx):
        await maps(root, ctx)
        runs.append(root)
        ctx.requeue(0.01)

    controller = Controller(Widget, again, owns=[MAP])
    cluster.run(controller)
    since = time.time()
    cluster.apply(widget("w", maps=["a", "b"]))
    cluster.until(lambda: len(runs) > 3)
    cluster.run(controller)
    runs.clear()
    cluster.until(lambda: len(runs) > 3)
    assert [(write.name, write.subresource) for write in cluster.writes(since)[1:]] == [
        ("w", ""),
        ("a", ""),
        ("b", ""),
        ("w", "status"),
    ]


def test_a_child_of_another_is_left_alone(cluster):
    cluster.run(MAPS)
    cluster.apply(widget("first", maps=["a"]))
    noted(cluster, "first", "done")
    before = cluster.get(MAP, "a")
    cluster.apply(widget("second", maps=["a"]))
    assert f"belongs to Widget {cluster.namespace}/first" in cluster.event("second", "ReconcileFailed")
    assert cluster.get(MAP, "a") == before


def test_a_created_child_keeps_its_value_which_no_message_gives_away(cluster, caplog):
    async def reconcile(root, ctx):
        data = {"password": secrets.token_hex()}
        made = await ctx.create(
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": data}
        )
        password = base64.b64decode(made["data"]["password"]).decode()
        ctx.set_status(note=root.spec["note"])
        ctx.set_condition("Ready", "False", "Refused", f"{password} was refused")
        raise ValueError(f"cannot log in with {password}")

    controller = Controller(Widget, reconcile, owns=[SECRET])
    versions = set()
    for note in ("one", "two"):
        cluster.run(controller, strict=False)
        cluster.apply(widget("w", note=note))
        status = noted(cluster, "w", note)["status"]
        versions.add(cluster.get(SECRET, "s")["metadata"]["resourceVersion"])
        assert cluster.event("w", "ReconcileFailed").startswith("ValueError at test_api.py:")
    assert len(versions) == 1
    (ready,) = status["conditions"]
    assert (ready["status"], ready["message"]) == ("False", "[redacted] was refused")
    assert "ValueError: cannot log in with [redacted] (at test_api.py:" in caplog.text


@pytest.mark.parametrize("format", ["text", "json"])
def test_no_part_of_a_secret_gets_out_however_it_is_quoted(cluster, caplog, monkeypatch, format):
    key = "\n".join(f'"{secrets.token_hex(40)}é' for _ in range(3))
    quotes = {"cut": key[:100], "json": json.dumps(key), "repr": repr(key[5:60].encode())}
    monkeypatch.setattr(caplog.handler, "formatter", logs.formatter(format, "shard"))

    async def reconcile(root, ctx):
        await ctx.get(SECRET, "s")
        said = f"invalid: {quotes[root.metadata.name]}"
        ctx.set_condition("Ready", False, "Refused", said)
        ctx.set_status(note=said)
        try:
            raise OSError(said)
        except OSError as cause:
            error = (ValueError if root.metadata.name == "repr" else PermanentError)(said)
            error.__cause__ = cause
        logging.getLogger("theirs").error("their own log: %s", said, exc_info=error)
        raise error

    data = {"key": key, "letter": "a"}
    cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": data})
    cluster.run(Controller(Widget, reconcile), strict=False)
    shown = []
    for name in quotes:
        cluster.apply(widget(name))
        shown.append(cluster.event(name, "ReconcileFailed"))
        status = cluster.get(WIDGET, name)["status"]
        shown += [status["note"], status["conditions"][0]["message"]]
    cluster.stop()
    assert sum(text.startswith("invalid: ") and "[redacted]" in text for text in shown) == 8
    assert "OSError: invalid: [redacted]" in caplog.text and "ValueError: invalid: " in caplog.text
    everything = " ".join([*shown, caplog.text])
    assert not [at for at in range(len(key) - 12) if key[at : at + 12] in everything]


def test_what_was_read_of_a_watched_kind_wakes_the_reader_and_no_other(cluster):
    runs = Counter()

    async def reconcile(root, ctx):
        runs[root.metadata.name] += 1
        if "name" in root.spec:
            found = list(filter(None, [await ctx.get(MAP, root.spec["name"])]))
        else:
            found = await ctx.list(MAP, labels=root.spec["labels"])
        ctx.set_status(note="+".join(each["data"]["k"] for each in found))

    cluster.run(Controller(Widget, reconcile, watches=[Watch(MAP, labels="shown")]))
    cluster.apply(widget("by-name", name="a"))
    cluster.apply(widget("by-label", labels="shown=yes"))
    noted(cluster, "by-name", "")
    cluster.apply(config_map("a", "1", labels={"shown": "yes"}))
    cluster.apply(config_map("b", "2", labels={"shown": "yes"}))
    noted(cluster, "by-name", "1")
    noted(cluster, "by-label", "1+2")
    before = runs["by-name"]
    for value in "3456":
        cluster.apply(config_map("b", value, labels={"shown": "yes"}))
        noted(cluster, "by-label", f"1+{value}")
    assert runs["by-name"] <= before + 1  # The echo of its own status may still have been on its way.
    cluster.delete(MAP, "a")
    noted(cluster, "by-name", "")
    noted(cluster, "by-label", "6")


def test_a_finalizer_waits_for_the_cleanup_and_for_children_in_other_namespaces(cluster):
    async def cleanup(root, ctx):
        if not await ctx.get(MAP, "consent"):
            ctx.set_status(note="waiting")
            raise NotYet(0.05)

    cluster.run(Controller(Widget, maps, owns=[MAP], cleanup=cleanup))
    cluster.apply(widget("w", maps=[cluster.namespace], namespace="default"))
    assert noted(cluster, "w", "done")["metadata"]["finalizers"] == ["fleet.reconciler/widget-controller"]
    cluster.delete(WIDGET, "w")
    noted(cluster, "w", "waiting")
    assert cluster.get(MAP, cluster.namespace, namespace="default")
    cluster.apply(config_map("consent"))
    cluster.wait_gone(WIDGET, "w")
    assert not cluster.get(MAP, cluster.namespace, namespace="default")


def test_a_cluster_scoped_kind_owns_children_that_are_roots_themselves(cluster):
    async def widgets(region, ctx):
        child = widget("w", maps=["a"])
        child["metadata"]["namespace"] = region.metadata.name
        if region.spec["on"]:
            ctx.set_status(note=(await ctx.apply(child)).get("status", {}).get("note"))

    cluster.run(MAPS, Controller(Region, widgets, owns=[WIDGET]))
    cluster.apply(widget(cluster.namespace, on=True) | {"kind": "Region"})
    noted(cluster, cluster.namespace, "done", REGION)
    cluster.apply(widget(cluster.namespace, on=False) | {"kind": "Region"})
    cluster.wait_gone(WIDGET, "w")


def test_an_existing_kind_is_handled_by_its_labels(cluster):
    class ConfigMap(Resource, api_version="v1", crd=False):
        data: dict[str, str] = {}

    async def mirror(source, ctx):
        await ctx.apply(config_map(f"{source.metadata.name}-copy", source.data["k"]))

    cluster.run(Controller(ConfigMap, mirror, owns=[MAP], labels="mirror", namespace=cluster.namespace))
    other = cluster.apply(config_map("other"))
    for value in ("1", "2"):
        cluster.apply(config_map("a", value, labels={"mirror": "true"}))
        cluster.wait(MAP, "a-copy", lambda copy, value=value: copy["data"]["k"] == value)
    cluster.delete(MAP, "a-copy")
    cluster.wait(MAP, "a-copy")
    assert cluster.get(MAP, "other") == other


def test_whatever_one_object_does_the_others_go_on(cluster):
    errors = {
        "key": KeyError(),
        "exit": SystemExit(),
        "cancel": asyncio.CancelledError(),
        "api": ApiError(409),
    }
    runs = Counter()

    async def reconcile(root, ctx):
        runs[root.metadata.name] += 1
        if root.spec.get("hang"):
            await asyncio.Event().wait()
        if root.metadata.name in errors:
            raise errors[root.metadata.name]
        await maps(root, ctx)

    cluster.run(Controller(Widget, reconcile, backoff=(0.01, 0.05)), strict=False)
    cluster.apply(widget("hopeless", end="never"))
    noted(cluster, "hopeless", "never")
    for index in range(DEFAULTS.workers_per_tenant + 1):
        cluster.apply(widget(f"hung-{index}", hang=True))
    for name in (*errors, "healthy"):
        cluster.apply(widget(name))
    noted(cluster, "healthy", "done")
    cluster.until(lambda: all(runs[name] > 3 for name in errors))
    assert runs["hopeless"] == 1
    cluster.patch(WIDGET, "hopeless", {"metadata": {"annotations": {"try": "again"}}})
    cluster.until(lambda: runs["hopeless"] == 2)


def test_a_task_of_a_group_ends_a_reconcile_as_the_function_would(cluster):
    async def reconcile(root, ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(maps(root, ctx))

    cluster.run(Controller(Widget, reconcile))
    for end in ("later", "never"):
        cluster.apply(widget("w", end=end))
        noted(cluster, "w", end)
    assert cluster.event("w", "ReconcileFailed") == "it cannot work"


def test_one_failed_list_of_an_owned_kind_is_soon_made_good(cluster, monkeypatch):
    failures, real = [ApiError(503)], Client.list

    async def flaky(self, kind, *arguments, **options):
        if kind.kind == "ConfigMap" and failures:
            raise failures.pop()
        return await real(self, kind, *arguments, **options)

    monkeypatch.setattr(Client, "list", flaky)
    cluster.run(MAPS)
    cluster.apply(widget("w", maps=["a"]))
    cluster.wait(MAP, "a", timeout=inventory.UNWATCHED.longest / 2)
    assert not failures


def test_a_reconcile_that_takes_too_long_is_cancelled(cluster):
    async def hang(root, ctx):
        await asyncio.Event().wait()

    cluster.run(Controller(Widget, hang, timeout=0.05), strict=False)
    cluster.apply(widget("w"))
    assert cluster.event("w", "ReconcileFailed") == "it was cancelled after 0.05 s"


def test_a_limit_is_reached_and_never_passed(cluster):
    inside, peaks, go = set(), [], []

    async def reconcile(root, ctx):
        if root.status.note is None:
            async with ctx.limit("backups"):
                inside.add(root.metadata.name)
                peaks.append(len(inside))
                while not go:
                    await asyncio.sleep(0.01)
                inside.remove(root.metadata.name)
        ctx.set_status(note="done")

    cluster.run(Controller(Widget, reconcile, limits={"backups": 2}))
    for name in "abcde":
        cluster.apply(widget(name))
    for name in "abcde":
        cluster.wait(WIDGET, name, lambda obj: obj["metadata"]["labels"])
    cluster.until(lambda: len(inside) >= 2)
    go.append(True)
    for name in "abcde":
        noted(cluster, name, "done")
    assert max(peaks) == 2


def test_a_limit_can_be_entered_in_a_loop_and_a_failing_object_keeps_no_permit(cluster):
    async def reconcile(root, ctx):
        ctx.set_status(note=root.spec["note"])
        for _ in range(3):
            async with ctx.limit("calls"):
                await asyncio.sleep(0)
        ctx.set_status(note="done")

    cluster.run(Controller(Widget, reconcile, limits={"calls": 1}, backoff=(600, 600)))
    cluster.apply(widget("refused", note=["no", "string"]))
    assert "note: Invalid value" in cluster.event("refused", "ReconcileFailed")
    for name in "ab":
        cluster.apply(widget(name, note="waiting"))
    for name in "ab":
        noted(cluster, name, "done")


@pytest.mark.parametrize(
    ("spec", "message"),
    [({"maps": ["a"]}, 'add "v1/ConfigMap" to `owns`'), ({"maps": 5}, "TypeError")],
)
def test_a_bug_in_the_controller_fails_its_test(cluster, spec, message):
    cluster.run(Controller(Widget, maps))
    cluster.apply(widget("w", **spec))
    with pytest.raises(AssertionError, match=message):
        cluster.wait(MAP, "a")
    cluster.stop()


def test_a_kind_that_is_not_served_is_named_at_the_start(cluster):
    with pytest.raises(UserError, match=r"no kind 'Gadget' in 'api\.test/v1'"):
        cluster.run(Controller(Widget, maps, owns=["api.test/v1/Gadget"]))


def test_the_debug_log_tells_of_each_reconcile_and_only_a_change_ends_a_back_off(cluster, caplog):
    caplog.set_level(logging.DEBUG, "fleet.engine.workqueue")
    runs = []

    async def reconcile(root, ctx):
        runs.append(root.metadata.generation)
        raise ApiError(500, "Broken", "not for the debug line")

    def logged(*parts):
        start = f"Widget {cluster.namespace}/w ("
        return any(line.startswith(start) and all(map(line.count, parts)) for line in caplog.messages)

    cluster.run(Controller(Widget, reconcile, backoff=(600, 6000)))
    cluster.apply(widget("w"))
    cluster.until(lambda: logged("generation 1,", "): failed with ApiError; requeue after 600.0 s"))
    cluster.patch(WIDGET, "w", {"status": {"note": "no input"}})
    cluster.until(lambda: logged("backs off"))
    cluster.patch(WIDGET, "w", {"metadata": {"labels": {"try": "again"}}})
    cluster.until(lambda: logged("generation 1,", "requeue after 1200.0 s"))
    cluster.apply(widget("w", changed=True))
    cluster.until(lambda: logged("generation 2,", "requeue after 600.0 s"))
    assert runs == [1, 1, 2] and not logged("not for the debug line")
