"""`fleet render`."""

import asyncio
import base64
import json
import time
from pathlib import Path

import pytest
import yaml

from fleet.cli import main
from fleet.compositions.crds import definitions
from fleet.errors import UserError
from fleet.kube.install import apply_all
from fleet.kube.kinds import SECRET
from support.fleet import fleet
from support.tenant import Tenant, binding, computing, config_map, eno, printing, ref
from support.tools import path_with_tools

ROOT = Path(__file__).parents[2]
PASSWORD = "correct-horse-battery"
ENCODED = base64.b64encode(PASSWORD.encode()).decode()
ECHO = computing('[config_map(key, obj["data"]) for key, obj in inputs.items()]')


def eno_object(kind, name, spec, **metadata):
    return {
        "apiVersion": "eno.azure.io/v1",
        "kind": kind,
        "metadata": {"name": name} | metadata,
        "spec": spec,
    }


def secret(name, annotations=None, **fields):
    metadata = {"name": name, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata} | fields


def shop(command, refs=(), bindings=None, **spec):
    bindings = [binding(each["key"]) for each in refs] if bindings is None else bindings
    return [
        eno_object("Synthesizer", "synth", {"image": "none", "command": command, "refs": list(refs)} | spec),
        eno_object("Composition", "shop", {"synthesizer": {"name": "synth"}, "bindings": bindings}),
    ]


@pytest.fixture
def render(tmp_path, capsys, monkeypatch):
    """Calls the command in this process, with the objects in a file. Gives its exit status and output."""
    monkeypatch.setenv("KUBECONFIG", "/nonexistent")

    def render(objects, *arguments):
        files = ["-f", str(tmp_path / "objects.yaml")] if objects else []
        (tmp_path / "objects.yaml").write_text(yaml.safe_dump_all(objects))
        status = main.load("render").main([*files, *arguments], standalone_mode=False)
        return status or 0, capsys.readouterr().out

    return render


@pytest.mark.parametrize(("tool", "name"), [("helm", "shop-site"), ("kustomize", "blog-page")])
def test_the_examples_render_with_no_cluster(tool, name):
    done = fleet(
        "render", f"-fexamples/{tool}/site.yaml", "-ojson", env={"PATH": path_with_tools()}, cwd=ROOT
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    items = {item["metadata"]["name"]: item for item in json.loads(done.stdout)["items"]}
    assert items[name]["data"] == {"greeting": "welcome", "theme": "light"}
    assert PASSWORD not in done.stdout and ENCODED not in done.stdout


def test_it_shows_all_that_goes_in_and_comes_out(render):
    command = ["sh", "-c", r'printf "a \033[2Jnote\a" >&2; exec "$@"', "-", *ECHO]
    refs = [ref("plan"), ref("extra", optional=True)]
    objects = [*shop(command, refs), config_map("plan", {"tier": "old"}), config_map("plan", {"tier": "new"})]
    status, text = render(objects, "-n", "acme")
    assert status == 0
    assert [line for line in text.splitlines() if line[:1].strip()] == [
        "Environment:",
        "Input:",
        "Output:",
        "Standard error:",
        "The synthesis would succeed, with 1 resource.",
    ]
    assert "\n  a note\n" in text and text.count("tier: new") == 2

    shown = json.loads(render(objects, "-n", "acme", "-o", "json")[1])
    assert shown["environment"]["COMPOSITION_NAMESPACE"] == "acme"
    assert shown["input"]["items"][0]["metadata"]["namespace"] == "acme"
    assert shown["input"]["functionConfig"]["optionalRefs"] == ["extra"]
    assert [item["data"] for item in shown["items"]] == [{"tier": "new"}]


@pytest.mark.parametrize(
    ("objects", "fault"),
    [
        (shop(["sh", "-c", "echo no luck >&2; exit 3"]), "Standard error:\n  no luck"),
        (shop(["echo", "not a list"]), "Output:\n  not a list"),
        (shop(printing([config_map("a", None, eno(readiness_group="x"))])), "readiness-group must be"),
        (shop(["no-such-program"]), "no-such-program"),
        (shop(ECHO)[1:], "there is no synthesizer synth"),
        (shop(ECHO, [ref("plan")]), "the input plan (ConfigMap) is not bound, or does not exist"),
        (shop(ECHO, [ref("plan")], [binding("plan", namespace="other")]), "--shared-namespaces"),
        (shop([], image="python://json:dumps"), "--allow-python"),
        (
            [
                *shop(ECHO, [ref("a"), ref("b")]),
                config_map("a", None, eno(revision=1)),
                config_map("b", None, eno(revision=2)),
            ],
            "out of step",
        ),
    ],
)
def test_a_fault_is_shown_and_exits_1(render, objects, fault):
    status, text = render(objects)
    assert (status, text.splitlines()[-1]) == (1, "The synthesis would fail.")
    assert fault in text


def test_a_synthesizer_that_hangs_is_stopped(render):
    status, text = render(shop(["sleep", "600"]), "--synthesis-timeout", "50ms")
    assert (status, "did not finish within 50ms" in text) == (1, True)


HANGING = """import sys, time
def synthesize(resource_list, env):
    print("waiting for", resource_list["items"][0]["data"]["key"], file=sys.stderr)
    open("said", "w").close()
    time.sleep(600)
"""


@pytest.mark.parametrize("image", ["none", "python://hanging:synthesize"])
def test_what_a_synthesizer_said_before_it_hung_is_shown(render, tmp_path, monkeypatch, image):
    class OnceItHasSpoken(asyncio.Timeout):
        def expire(self):
            if (tmp_path / "said").exists():
                self.reschedule(0)
            else:
                asyncio.get_running_loop().call_later(0.01, self.expire)

    def timeout(_):
        deadline = OnceItHasSpoken(None)
        asyncio.get_running_loop().call_soon(deadline.expire)
        return deadline

    monkeypatch.setattr(asyncio, "timeout", timeout)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hanging.py").write_text(HANGING)
    command = ["sh", "-c", f"echo waiting for {ENCODED} >&2; touch said; sleep 600"]
    objects = [*shop(command, [ref("login", "Secret")], image=image), secret("login", data={"key": ENCODED})]
    status, text = render(objects, "--allow-python", "hanging")
    assert (status, "did not finish within 30s" in text, ENCODED in text) == (1, True, False)
    assert "Standard error:\n  waiting for [redacted]\n" in text


OVERRIDES = eno(overrides=json.dumps([{"path": "self.stringData.key", "value": PASSWORD}]))
PATCH = {
    "apiVersion": "eno.azure.io/v1",
    "kind": "Patch",
    "metadata": {"name": "made", "annotations": OVERRIDES},
    "patch": {"apiVersion": "v1", "kind": "Secret", "ops": [{"op": "add", "path": "/a", "value": ENCODED}]},
}
LOGIN = [ref("login", "Secret")]


@pytest.mark.parametrize(
    "objects",
    [
        [*shop(ECHO, LOGIN), secret("login", stringData={"password": PASSWORD})],
        [*shop(["sh", "-c", "tee /dev/stderr; exit 1"], LOGIN), secret("login", data={"password": ENCODED})],
        shop(printing([secret("made", data={"key": ENCODED}), config_map("copy", {"key": PASSWORD})])),
        shop(printing([secret("made", OVERRIDES)])),
        shop(printing([secret("made", stringData=PASSWORD)])),
        shop(printing([secret("made", stringData={"key": PASSWORD}), {"kind": "Nameless"}])),
        shop(printing([PATCH])),
    ],
)
def test_the_values_of_secrets_are_hidden_unless_asked_for(render, objects):
    def leaks(*arguments):
        text = render(objects, *arguments)[1]
        return PASSWORD in text or ENCODED in text

    assert (leaks(), leaks("-o", "json"), leaks("--show-secrets")) == (False, False, True)


@pytest.mark.parametrize(
    ("objects", "arguments", "advice"),
    [
        ([], [], "give files with -f"),
        ([config_map("plan")], [], "the files have no Composition"),
        (shop(ECHO), ["other"], "the files have no Composition other"),
        ([*shop(ECHO), eno_object("Composition", "b", {})], [], "choose one by name and -n: default/shop"),
        (shop("echo hello"), [], r"Synthesizer synth: .*spec\.command"),
        ([*shop(ECHO, LOGIN), secret("login", stringData={"pin": 1234})], [], "Secret login: .*stringData"),
    ],
)
def test_a_mistake_names_its_cause(render, objects, arguments, advice):
    with pytest.raises(UserError, match=advice):
        render(objects, *arguments)


async def test_a_live_composition_is_rendered_without_a_write(plane, client, namespace, render):
    await apply_all(client, definitions())
    tenant, refs = Tenant(plane, client, namespace), [ref("plan"), *LOGIN]
    await tenant.put(config_map("plan", {"tier": "live"}))
    await tenant.put(secret("login", stringData={"password": PASSWORD}), SECRET)
    await tenant.synthesizer("shop", command=ECHO, refs=refs)
    await tenant.composition("shop", bindings=[binding("plan"), binding("login")])
    flags = ["-n", namespace, "-o", "json", "--kubeconfig", tenant.audited().kubeconfig]

    async def data(objects, *arguments):
        _, text = await asyncio.to_thread(render, objects, *arguments, *flags)
        return [item["data"] for item in json.loads(text)["items"]]

    since = time.time()
    assert await data([], "shop") == [{"tier": "live"}, {"password": "[redacted]"}]
    assert (await data([config_map("plan", {"tier": "file"})], "shop", "--live"))[0] == {"tier": "file"}
    with pytest.raises(UserError, match=f"no composition absent in the namespace {namespace}"):
        await data([], "absent")
    assert {request.verb for request in await tenant.requests(since)} == {"get"}
