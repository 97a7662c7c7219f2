"""The page in a real browser, on one `fleet dev`. Each test keeps to namespaces of its own."""

import asyncio
import base64
import json
import re
import tempfile
import uuid
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import aiohttp
import psutil
import pytest
import pytest_asyncio
import yaml
from playwright.async_api import expect

from actors.leases import read_fleet
from bench.browser import headless_browser
from fleet.compositions.api import COMPOSITION, SYNTHESIZER
from fleet.compositions.clusters.registration import registration
from fleet.compositions.rollouts.record import read_record
from fleet.compositions.status.deletion_hold import APPROVED
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.install import apply_all
from fleet.kube.kinds import EVENT, NAMESPACE, SECRET, Kind
from fleet.ui.scope import may_list
from fleet.ui.server import serve_ui
from support.fleet import Fleet, fleet
from support.relay import Relay
from support.removals import volume_claim
from support.tenant import Tenant, binding, computing, config_map, ref
from support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

HOME = "fleet-system"
PATIENCE_MS = 90_000
CLAIM = Kind("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims")
LINK = re.compile(r"http://127\.0\.0\.1:\d+/\?token=\S+")
MARKUP = "<img src=x onerror=alert(1)>"
SCREENS = ("/", "/compositions", "/rollouts", "/held", "/shards")

expect.set_options(timeout=PATIENCE_MS)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def world():
    with (
        tempfile.TemporaryDirectory(prefix="fleet-test-") as directory,
        Fleet("dev", "--dir", directory, "--runtime", "process", "--shards", "1") as dev,
    ):
        async with headless_browser() as browser:
            link = (await dev.until(lambda: LINK.search(dev.logs())))[0]
            async with connect(Cluster(str(dev.kubeconfig))) as client:
                yield SimpleNamespace(
                    dev=dev,
                    link=link,
                    client=client,
                    context=await browser.new_context(reduced_motion="reduce"),
                )


@pytest_asyncio.fixture(loop_scope="module")
async def page(world):
    """A test fails if the page throws, breaks its policy or asks anything of another host."""
    page, faults = await world.context.new_page(), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda sent: urlsplit(sent.url).hostname == "127.0.0.1" or faults.append(sent.url))
    page.on(
        "console",
        lambda said: (
            re.search("Policy|Trusted|[^ ]+Error: (?!Failed to fetch|network error)", said.text)
            and faults.append(said.text)
        ),
    )
    yield page
    await page.close()
    assert faults == []


@pytest_asyncio.fixture(loop_scope="module")
async def tenant(world):
    return await new_tenant(world)


@pytest_asyncio.fixture(loop_scope="module")
async def on_dev(world, page):
    await page.goto(world.link)


async def new_tenant(world):
    name = f"t-{uuid.uuid4().hex[:10]}"
    await world.client.create(
        NAMESPACE, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    )
    return Tenant(None, world.client, name)


async def visit(page, path):
    """As a link does it, which costs a fraction of loading the page."""
    await page.evaluate("async (path) => (await import('/static/address.js')).go(path)", path)


@asynccontextmanager
async def showing(page, client, *tenants):
    """A page that knows only these, so that its sums leave out those of other tests."""
    async with serve_ui(client, ("127.0.0.1", 0), HOME, namespaces=[t.namespace for t in tenants]) as site:
        await page.goto(site.link)
        yield site


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


async def confirm(page, verb, saying):
    dialog = page.get_by_role("dialog")
    await expect(dialog).to_contain_text(saying)
    await button(dialog, verb).click()


def crashing(name):
    pod = {
        "metadata": {"labels": {"app": name}, "annotations": {"fleet.reconciler/simulate": "crash"}},
        "spec": {"containers": [{"name": "app", "image": "none"}]},
    }
    spec = {"progressDeadlineSeconds": 1, "selector": {"matchLabels": {"app": name}}, "template": pod}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def secret(name, value):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"key": value}}


def kubeconfig_as(world, user, namespace, folder):
    config = yaml.safe_load(world.dev.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = user
    config["contexts"][0]["context"]["namespace"] = namespace
    (path := Path(folder, user)).write_text(yaml.safe_dump(config))
    return path


async def let_read(tenant, user, *resources):
    group, meta = "rbac.authorization.k8s.io", {"name": user, "namespace": tenant.namespace}
    rule = {"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list", "watch"]}
    role = {"apiVersion": f"{group}/v1", "kind": "Role", "metadata": meta}
    grant = {
        "roleRef": {"apiGroup": group, "kind": "Role", "name": user},
        "subjects": [{"kind": "User", "name": user}],
    }
    await apply_all(tenant.client, [role | {"rules": [rule]}, role | {"kind": "RoleBinding"} | grant])


async def wait_until_allowed(kubeconfig, tenant):
    async with connect(Cluster(str(kubeconfig))) as client:
        await eventually(lambda: may_list(client, tenant.namespace))


async def hold(tenant, claim):
    await tenant.synthesizer("app", [config_map("kept"), volume_claim(claim)], waves=False)
    await tenant.composition("app")
    await tenant.reaches("app")
    await tenant.synthesizer("app", [config_map("kept")], waves=False)
    await tenant.reaches("app", "DeletionHeld")


async def test_the_overview_says_who_is_broken_and_why_and_follows_changes(world, page, tenant):
    other = await new_tenant(world)
    async with showing(page, world.client, tenant, other):
        await expect(page.locator("main")).to_contain_text("No compositions yet")
        await tenant.emit("good", [config_map("good")])
        for each in (tenant, other):
            await each.synthesizer("needy", refs=[ref("settings")])
            await each.composition("needy", bindings=[binding("settings")])
        await expect(page.locator("main")).to_contain_text("2 of 3 compositions are broken, in 2 tenants.")
        causes = card(page, "Errors by cause").get_by_role("link")
        await expect(causes).to_have_text([re.compile("MissingInputs.*settings.*In 2 tenants")])

        await tenant.put(config_map("settings"))
        mended, broken = (
            card(page, "Tenants").get_by_role("link", name=t.namespace) for t in (tenant, other)
        )
        await expect(mended).to_contain_text("2 of 2 ready")
        await expect(broken.get_by_role("img", name="degraded", exact=True)).to_be_visible()
        await causes.click()
        await expect(page.locator("tbody a.name")).to_have_text([f"{other.namespace}/needy"])


async def test_many_tenants_are_a_map_for_pointer_and_keyboard(world, page):
    tenants = sorted(await asyncio.gather(*(new_tenant(world) for _ in range(31))), key=lambda t: t.namespace)
    await asyncio.gather(*(each.composition("lost") for each in tenants))
    async with showing(page, world.client, *tenants):
        await expect(page.locator("main")).to_contain_text("are broken, in 31 tenants")
        cells = page.get_by_role("application")
        await cells.hover(position={"x": 5, "y": 5})
        await expect(card(page, "Tenants")).to_contain_text(f"{tenants[0].namespace} 1 degraded")
        await cells.press("ArrowRight")
        await cells.press("Enter")
        await expect(page.locator("tbody a.name")).to_have_text([f"{tenants[1].namespace}/lost"])


@pytest.mark.usefixtures("on_dev")
async def test_the_list_and_fleet_get_filter_alike_and_the_address_keeps_the_filter(world, page, tenant):
    await tenant.synthesizer("web")
    await tenant.composition("gold", "web", labels={"tier": "gold"})
    await tenant.composition("plain", "web")
    await tenant.composition("orphan", labels={"tier": "gold"})
    await tenant.composition("remote", "web", annotations={"fleet.reconciler/cluster": "nowhere"})
    for name, status in {
        "gold": "Ready",
        "plain": "Ready",
        "orphan": "MissingSynthesizer",
        "remote": "InvalidCluster",
    }.items():
        await tenant.reaches(name, status)

    async def lists(*names):
        await expect(page.locator("tbody a.name")).to_have_text([f"{tenant.namespace}/{n}" for n in names])

    await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    await page.keyboard.press("/")
    await page.keyboard.type(tenant.namespace)
    await lists("orphan", "remote", "gold", "plain")
    await expect(page.locator(".switch")).to_have_text("All4Degraded2Unknown0Progressing0Ready2")
    await page.get_by_label("Search").fill("")
    await page.get_by_label("Tenant").fill(tenant.namespace)
    await page.get_by_label("Cluster", exact=True).fill("nowhere")
    await lists("remote")
    await page.get_by_label("Cluster", exact=True).fill("-")
    await page.get_by_label("Synthesizer").fill(tenant.synthesizer_name("web"))
    await lists("gold", "plain")
    await page.get_by_label("Synthesizer").fill("")
    await page.get_by_label("Labels").fill("tier in (")
    await expect(page.locator("main")).to_contain_text("That filter cannot be read")
    await page.get_by_label("Labels").fill("tier=gold")
    await lists("orphan", "gold")
    await page.get_by_label("Status").select_option("MissingSynthesizer")
    await page.reload()
    await lists("orphan")
    await expect(page.get_by_label("Labels")).to_have_value("tier=gold")
    assert "token" not in page.url
    await page.get_by_role("link", name="Ready 0").click()
    await expect(page.locator("main")).to_contain_text("No composition matches")
    await page.go_back()
    await lists("orphan")

    flags = ("-n", tenant.namespace, "-l", "tier=gold", "--health", "degraded", "-o", "json")
    listed = fleet("get", *flags, env={"KUBECONFIG": world.dev.kubeconfig})
    assert [(row["name"], row["status"]) for row in json.loads(listed.stdout)] == [
        ("orphan", "MissingSynthesizer")
    ]


@pytest.mark.usefixtures("on_dev")
async def test_one_composition_shows_inputs_resources_cause_events_and_changes(page, tenant):
    await tenant.put(config_map("settings"))
    await tenant.synthesizer(
        "app", [config_map("conf", {"level": "info"})], waves=False, refs=[ref("settings")]
    )
    await tenant.composition("app", bindings=[binding("settings")])
    await tenant.reaches("app")
    await visit(page, f"/compositions/{tenant.namespace}/app")
    await expect(card(page, "Inputs")).to_contain_text(f"PresentConfigMap {tenant.namespace}/settings")

    output = [config_map("conf", {"level": "debug"}), crashing("web")]
    await tenant.synthesizer("app", output, waves=False, refs=[ref("settings")])
    await expect(card(page, "Why")).to_contain_text("CrashLoopBackOff")
    deployment = card(page, "Resources").get_by_role("listitem").filter(has_text="Deploymentweb")
    await expect(deployment).to_contain_text(re.compile("Degraded.*Pod web-.*CrashLoopBackOff"))
    await expect(card(page, "Events")).to_contain_text("Scaled up replica set")
    changes = card(page, "Last synthesis")
    await expect(changes).to_contain_text("The synthesizer went from generation 1 to 2.")
    await expect(changes).to_contain_text('data.level- "info"+ "debug"')
    await expect(changes).to_contain_text("CreateDeploymentweb")

    await visit(page, f"/compositions/{tenant.namespace}/other")
    await page.reload()
    await expect(page.locator("main")).to_contain_text("There is no such composition")


@pytest.mark.usefixtures("on_dev")
async def test_a_rollout_is_paused_resumed_and_undone(world, page, tenant):
    name, title = tenant.synthesizer_name("app"), page.locator(".heading")
    good = await tenant.synthesizer("app")
    for number in range(3):
        await tenant.composition(f"app-{number}", "app")
    for number in range(3):
        await tenant.reaches(f"app-{number}")
    await page.get_by_role("link", name=re.compile("^Rollouts")).click()
    await page.get_by_role("link", name=name).click()

    await button(page, "Pause").press("Enter")
    await expect(button(page, "Cancel")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("dialog")).to_be_hidden()
    assert await read_record(tenant.client, HOME, name) is None
    await button(page, "Pause").click()
    await confirm(page, "Pause", f"fleet rollout pause {name}")
    await expect(title).to_contain_text("the next change will wait")

    await button(page, "Resume").click()
    await tenant.synthesizer("app", [crashing("web")])
    await confirm(page, "Resume", "The next change will roll out")
    await expect(page.get_by_role("dialog")).to_contain_text("has changed meanwhile, to generation 2")
    await page.keyboard.press("Escape")
    await expect(title).to_contain_text("Generation 2 is paused")
    await button(page, "Resume").click()
    await confirm(page, "Resume", "further composition")

    await expect(title).to_contain_text("Generation 2 is halted in wave 1")
    await expect(card(page, "Waves").get_by_role("listitem").first).to_contain_text("1 of 1 reached")
    await expect(card(page, "Waves")).to_contain_text("1 degraded, 2 not reached")
    await expect(card(page, "Failing or not ready yet").locator("tbody tr")).to_contain_text(["Deployment"])
    url, token = world.link.split("/?token=")
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as session:
        before_the_halt = {
            "action": "resume",
            "synthesizer": name,
            "generation": 2,
            "halted": False,
            "input": "",
        }
        async with session.post(f"{url}/api/actions", json=before_the_halt) as answer:
            assert answer.status == 400 and "has halted meanwhile" in await answer.text()
    async with showing(page, world.client, tenant):
        await visit(page, f"/rollouts/{name}")
        await button(page, "Undo").click()
        await expect(page.get_by_role("dialog")).to_contain_text("This acts on every namespace.")
    await page.goto(world.link)
    await card(page, "Rollouts and holds").get_by_role("link", name=f"{name}: Halted").click()

    await button(page, "Undo").click()
    await confirm(page, "Undo", "the spec of generation 1")
    versions = [re.compile(text) for text in ("^3Completerestores generation 1", "^2Undone", "^1Complete")]
    await expect(card(page, "Versions").locator("tbody tr")).to_have_text(versions)
    assert (await tenant.client.get(SYNTHESIZER, "", name))["spec"] == good["spec"]


async def test_an_approval_deletes_what_it_showed_and_nothing_else(world, page, tenant):
    alike, other = await new_tenant(world), await new_tenant(world)
    claim = f"data-{tenant.namespace}"
    await asyncio.gather(hold(tenant, claim), hold(alike, claim), hold(other, "other"))
    async with showing(page, world.client, tenant, alike, other):
        await page.get_by_role("link", name="3 held deletions").click()
        await button(page.locator(".loss", has_text=claim), "Approve…").click()
        await expect(page.get_by_role("dialog")).to_contain_text("in 2 compositions?")
        await confirm(page, "Approve and delete", f"PersistentVolumeClaim {claim}")
        await expect(page.locator("#toast")).to_have_text("Approved for 2 compositions.")
        await asyncio.gather(tenant.gone(claim, CLAIM), alike.gone(claim, CLAIM))
        assert APPROVED not in (await other.get("app", COMPOSITION))["metadata"].get("annotations", {})

        await expect(page.locator(".loss")).to_have_count(1)
        await page.get_by_role("link", name=f"{other.namespace}/app").click()
        await expect(page.get_by_role("heading", name="app", exact=True)).to_be_visible()
        await button(page, "Approve…").click()
        await confirm(
            page, "Approve and delete", f"fleet rollout approve composition/app -n {other.namespace}"
        )
        await other.gone("other", CLAIM)
        await page.get_by_role("link", name="Held deletions").click()
        await expect(page.locator("main")).to_contain_text("Nothing is held")


@pytest.mark.usefixtures("on_dev")
async def test_shards_and_clusters_show_load_reach_and_moves(world, page, tenant):
    near, far = f"{tenant.namespace}-near", f"{tenant.namespace}-far"
    own = world.dev.kubeconfig.read_bytes()
    await apply_all(world.client, registration(near, HOME, own, {}, {"tenants": {}}))
    await apply_all(world.client, registration(far, HOME, own, {}, {"tenants": {}})[1:])
    await tenant.emit("app", [config_map("there")], annotations={"fleet.reconciler/cluster": near})
    await tenant.reaches("app")
    for kind, name in (("ConfigMap", "there"), ("Composition", "app")):
        about = {"kind": kind, "namespace": tenant.namespace, "name": name}
        event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": name}, "involvedObject": about}
        await tenant.put(event | {"message": f"about the hub's {kind}"}, EVENT)
    await visit(page, f"/compositions/{tenant.namespace}/app")
    await expect(card(page, "Events")).to_contain_text("about the hub's Composition")
    assert "hub's ConfigMap" not in await card(page, "Events").inner_text()

    await visit(page, "/?by=cluster")
    await expect(card(page, "Clusters").get_by_role("link", name=near)).to_contain_text("1 of 1 ready")
    await card(page, "Rollouts and holds").get_by_role("link", name=f"Cluster {far}").click()

    clusters = card(page, "Clusters").get_by_role("row")
    await expect(clusters.filter(has_text=near)).to_contain_text(re.compile(r"v1\.\d+.*shard-0.*1 ready"))
    await expect(clusters.filter(has_text=far)).to_contain_text(f"cluster-{far}")
    (shard,) = [each for each in (await read_fleet(world.client, HOME)).shards if each.live]
    await expect(card(page, "Shards")).to_contain_text(re.compile(rf"{shard.name}.*Ready\d+\.\d\d1,024"))
    psutil.Process(shard.note.process.pid).kill()
    await expect(card(page, "Moves")).to_contain_text(f"from {shard.name} to shard-")


@pytest.mark.usefixtures("on_dev")
async def test_markup_stays_text(page, tenant):
    await tenant.synthesizer("app", [config_map(MARKUP, {"key": MARKUP}, labels={"label": MARKUP})])
    await tenant.composition("app", synthesisEnv=[{"name": "NOTE", "value": MARKUP}])
    about = {"kind": "Composition", "namespace": tenant.namespace, "name": "app"}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "note"}, "involvedObject": about}
    await tenant.put(event | {"reason": MARKUP, "message": f"`{MARKUP}`"}, EVENT)

    async def is_text(*places):
        for place in places:
            await expect(place).to_contain_text(MARKUP)
        assert await page.locator("main img").count() == 0

    await visit(page, f"/compositions/{tenant.namespace}/app")
    await is_text(
        *(card(page, title) for title in ("Why", "Resources", "Last synthesis", "Inputs", "Events"))
    )
    await visit(page, f"/compositions?tenant={tenant.namespace}")
    await is_text(page.locator("tbody"))
    await visit(page, f"/compositions?cause={MARKUP}&selector={MARKUP}")
    await is_text(page.locator(".chips"), page.locator(".blank"))
    await visit(page, f"/rollouts/{MARKUP}")
    await is_text(page.locator("h1"))
    async with showing(page, tenant.client, tenant):
        await is_text(card(page, "Errors by cause"))


async def first_states(link, *paths):
    """What the server sends for each screen, up to the first state that is whole."""
    url, token = link.split("/?token=")
    sent = ""
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as session:
        for path in paths:
            async with session.get(f"{url}/api{path}") as response:
                async for line in response.content:
                    sent += line.decode()
                    if b'"detail":null' not in line and b'"loading"' not in line:
                        break
    return sent


@pytest.mark.usefixtures("on_dev")
async def test_no_value_of_a_secret_reaches_the_browser(world, page, tenant, tmp_path):
    old, new, made = (uuid.uuid4().hex for _ in range(3))
    copied = 'base64.b64decode(inputs["login"]["data"]["key"]).decode()'
    copy = f'config_map("copy", {{"url": "db://" + {copied}, "note": "plain-" + os.environ["ROUND"]}})'
    own = f'{secret("made", "")} | {{"stringData": {{"key": "{made}" + os.environ["ROUND"]}}}}'
    await tenant.synthesizer("app", command=computing(f"[{copy}, {own}]"), refs=[ref("login", "Secret")])
    await tenant.put(secret("login", old), SECRET)
    for number in "12":
        env = [{"name": "ROUND", "value": number}]
        await tenant.composition("app", bindings=[binding("login")], synthesisEnv=env)
        await tenant.reaches("app")
    about = {"kind": "ConfigMap", "namespace": tenant.namespace, "name": "copy"}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "leak"}, "involvedObject": about}
    await tenant.put(event | {"message": f"cannot log in with {old}"}, EVENT)
    path, changes = f"/compositions/{tenant.namespace}/app", card(page, "Last synthesis")

    async def keeps_secrets(link):
        sent = await first_states(link, path, *SCREENS, f"/rollouts/{tenant.synthesizer_name('app')}")
        sent += await page.content()
        assert '"path":"data.' in sent
        for value in (old, new, made):
            assert value not in sent and base64.b64encode(value.encode()).decode()[:40] not in sent

    await visit(page, path)
    await expect(changes).to_contain_text('- "plain-1"+ "plain-2"')
    await expect(changes).to_contain_text("UpdateSecretmade")
    await expect(card(page, "Events")).to_contain_text("cannot log in with [redacted]")
    await keeps_secrets(world.link)

    await tenant.delete("leak", EVENT)
    await expect(card(page, "Events")).not_to_contain_text("cannot log in")
    await tenant.put(secret("login", new), SECRET)
    await expect(changes).to_contain_text('data.url- [redacted]+ "db://[redacted]"')
    await keeps_secrets(world.link)

    await let_read(tenant, "no-secrets", "compositions", "resourceslices", "events")
    await wait_until_allowed(
        kubeconfig := kubeconfig_as(world, "no-secrets", tenant.namespace, tmp_path), tenant
    )
    async with connect(Cluster(str(kubeconfig))) as client, showing(page, client, tenant) as site:
        await visit(page, path)
        await expect(changes).to_contain_text("data.url- [redacted]+ [redacted]")
        await keeps_secrets(site.link)


async def test_a_request_without_the_token_from_another_origin_or_for_another_host_is_refused(world, tenant):
    await tenant.synthesizer("app")
    url, token = world.link.split("/?token=")
    bearer, name = {"Authorization": f"Bearer {token}"}, tenant.synthesizer_name("app")
    pause = {"action": "pause", "synthesizer": name, "generation": 1}
    refused = [
        ({}, 401),
        ({"Authorization": f"Bearer {token[:-1]}"}, 401),
        (bearer | {"Origin": "http://other.example"}, 403),
        (bearer | {"Origin": "http://127.0.0.1:1"}, 403),
        (bearer | {"Origin": "null"}, 403),
        (bearer | {"Sec-Fetch-Site": "same-site"}, 403),
        (bearer | {"Host": f"other.example:{urlsplit(url).port}"}, 403),
    ]
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:

        async def status(path, headers, body=None):
            async with session.request(
                "POST" if body else "GET", url + path, headers=headers, json=body
            ) as got:
                return got.status

        for headers, wanted in refused:
            got = [await status(path, headers) for path in ("/", "/static/app.js", "/api/", "/api/held")]
            assert {*got, await status("/api/actions", headers, pause)} == {wanted}, headers
        assert [await status(path, {}) for path in (f"/?token={token}", "/held")] == [200, 200]
        # Neither the cookie that it now has nor the link opens any data.
        assert [await status(path, {}) for path in ("/api/", f"/api/?token={token}")] == [401, 401]
        assert await status("/api/actions", {}, pause) == 401
        assert await status("/api/actions", bearer, pause | {"synthesizer": "../x"}) == 400
        assert await read_record(world.client, HOME, name) is None
        assert await status("/api/actions", bearer | {"Origin": url}, pause) == 200


async def test_a_user_of_one_namespace_sees_that_one_and_may_change_nothing(world, page, tenant, tmp_path):
    other, main = await new_tenant(world), page.locator("main")
    await other.emit("theirs", [])
    await let_read(tenant, "reader", "compositions")
    await hold(tenant, "mine")
    await wait_until_allowed(kubeconfig := kubeconfig_as(world, "reader", tenant.namespace, tmp_path), tenant)
    with Fleet("ui", kubeconfig=kubeconfig) as ui:
        await page.goto(link := (await ui.until(lambda: LINK.search(ui.logs())))[0])
        await expect(main).to_contain_text(f"Showing only {tenant.namespace}")
        await expect(main).to_contain_text("1 of 1 composition is broken")
        assert other.namespace not in await first_states(link, *SCREENS)
        shown = {
            f"/compositions/{tenant.namespace}/app": "EventsYou may not read them.",
            f"/compositions/{other.namespace}/theirs": f"You may not read the namespace {other.namespace}",
            "/rollouts": "You may not read rollouts",
            "/shards": "You may not read the shards",
            "/held": f"{tenant.namespace}/app",
        }
        for path, text in shown.items():
            await visit(page, path)
            await expect(main).to_contain_text(text)
            assert await page.get_by_role("alert").count() == 0
        await button(page, "Approve…").click()
        await confirm(page, "Approve and delete", "mine")
        await expect(page.get_by_role("alert")).to_contain_text("cannot patch")
        await page.keyboard.press("Escape")

        await page.get_by_label("Namespace").fill(other.namespace)
        await page.keyboard.press("Enter")
        await expect(page.locator("#toast")).to_contain_text("You may not list the compositions in")
        await let_read(other, "reader", "compositions")
        await wait_until_allowed(kubeconfig, other)
        await button(page, "Show").click()
        await page.get_by_role("link", name=re.compile("^Compositions")).click()
        await expect(page.locator("tbody a.name")).to_have_text(
            [f"{tenant.namespace}/app", f"{other.namespace}/theirs"]
        )

        assert await ui.stop() == 0
        await expect(page.get_by_role("alert")).to_contain_text("Disconnected.")
        assert ui.logs().strip().endswith(link)
    listed = fleet("get", env={"KUBECONFIG": kubeconfig})
    assert [line.split()[:4] for line in listed.stdout.splitlines()[1:]] == [
        [tenant.namespace, "app", "degraded", "DeletionHeld"]
    ]


async def test_loading_an_outage_and_having_no_rights_each_look_like_it(world, page, tenant, tmp_path):
    main = page.locator("main")
    await tenant.composition("first")
    plane = SimpleNamespace(kubeconfig=world.dev.kubeconfig, port=urlsplit(world.client.server).port)
    async with Relay(plane, tmp_path) as relay, connect(relay.cluster) as client:
        relay.go_down(frozen=True)
        async with showing(page, client, tenant):
            await expect(main).to_contain_text("Reading the compositions…")
            relay.come_back()
            await expect(main).to_contain_text("1 composition")
            relay.go_down()
            await expect(page.get_by_role("alert")).to_contain_text("The cluster does not answer.")
            await tenant.composition("second")
            relay.come_back()
            await expect(main).to_contain_text("2 compositions")
            await expect(page.get_by_role("alert")).to_have_count(0)
    nobody = Cluster(str(kubeconfig_as(world, "nobody", "default", tmp_path)))
    async with connect(nobody) as client, showing(page, client):
        await expect(main).to_contain_text("You may not list compositions here")


@pytest.mark.usefixtures("on_dev")
async def test_it_fits_a_narrow_window_in_light_and_dark(page, tenant):
    name = "a-long-name-" * 4 + "app"
    await tenant.emit(name, [config_map(name)])
    await tenant.reaches(name)
    await page.set_viewport_size({"width": 360, "height": 700})
    for path in (
        *SCREENS,
        f"/compositions/{tenant.namespace}/{name}",
        f"/rollouts/{tenant.synthesizer_name(name)}",
    ):
        await visit(page, path)
        await expect(page.locator("#app")).to_have_attribute("data-shows", path)
        await expect(page.locator(".loading")).to_have_count(0)
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path

    root, light, dark = page.locator("html"), "rgb(247, 247, 249)", "rgb(13, 14, 18)"
    await expect(root).to_have_css("background-color", light)
    await page.emulate_media(color_scheme="dark")
    await expect(root).to_have_css("background-color", dark)
    await button(page, "Theme: system").click()
    await page.reload()
    await expect(root).to_have_css("background-color", light)
