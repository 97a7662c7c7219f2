"""`fleet ui` in a real browser. Some of its compositions are on a real server, and the rest are copies of
those, which are handed to its informer as a watch would hand them over.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from bench import workload
from bench.browser import headless_browser
from bench.population import COMPOSITIONS, TENANTS, patience, settled
from bench.suite import Size, Suite, SuiteRun
from bench.testbed import CONCURRENCY, Testbed
from fleet.compositions.api import COMPOSITION, SYNTHESIZER
from fleet.compositions.rollouts import commands
from fleet.engine.informer import Name, name_of
from fleet.engine.tasks import fan_out
from fleet.kube.client import connect
from fleet.kube.kinds import Obj
from fleet.ui.cache import Access
from fleet.ui.scope import EVERYWHERE
from fleet.ui.server import Site, serve_ui

if TYPE_CHECKING:
    from playwright.async_api import Page

# Gives the page's clock once the document says something, and that has been painted.
_WHEN = """async ([selector, text]) => {
    const holds = () => document.querySelector(selector)?.textContent.includes(text);
    while (!holds()) await new Promise((resolve) => setTimeout(resolve, 4));
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now();
}"""
_TYPE = f"""async ([label, value, text]) => {{
    const start = performance.now(), field = document.querySelector(`form [aria-label="${{label}}"]`);
    field.value = value;
    field.dispatchEvent(new Event(field.tagName == "SELECT" ? "change" : "input"));
    return await ({_WHEN})([".heading p", text]) - start;
}}"""
_NOTE_STALLS = """() => {
    let last = performance.now();
    window.longestStall = 0;
    setInterval(() => {
        window.longestStall = Math.max(window.longestStall, performance.now() - last);
        last = performance.now();
    }, 10);
}"""


def measure(run: SuiteRun, *, cached: int, compositions: int, tenants: int) -> None:
    figures = asyncio.run(_measure(run, cached, compositions, tenants))
    run.record("list", f"reading {compositions} from the server", figures["list"], "s")
    run.record("screen", "the slowest screen, from a reload", figures["screen"], "s", at_most=1)
    run.record("filter", "the slowest filter", figures["filter"], "ms", at_most=200)
    run.record("change", "from a write to the page", figures["change"], "s", at_most=2)
    run.record("stall", f"the longest stall in {compositions} changes", figures["stall"], "ms", at_most=200)
    run.record("lag", "from the last of those to the page", figures["lag"], "s", at_most=2)


async def _measure(run: SuiteRun, cached: int, count: int, tenants: int) -> dict[str, list[float]]:
    figures: defaultdict[str, list[float]] = defaultdict(list)
    async with (
        headless_browser() as browser,
        settled(run, count, tenants) as bed,
        connect(bed.cluster) as client,
        serve_ui(client, ("127.0.0.1", 0), workload.NAME) as site,
        asyncio.timeout(patience(cached + count * run.repeats)),
    ):
        await commands.pause(bed.client, workload.NAME, workload.NAME)
        change = {"spec": workload.synthesizer(inputs=True, version=2)["spec"]}
        await bed.client.patch(SYNTHESIZER, "", workload.NAME, change)
        figures["list"].append(await _fill(site))
        names = await _add_copies(bed, site, cached)
        page = await browser.new_page(viewport={"width": 1440, "height": 900})
        await page.goto(site.link)
        for index in run.rounds(f"{cached} compositions"):
            figures["screen"].append(max(await _open_screens(run, page, site, names[0], cached)))
            await page.goto(site.url)
            await page.evaluate(_WHEN, [".heading p", f"{cached:,} composition"])
            await page.evaluate(_NOTE_STALLS)
            figures["change"].append(await _break(bed, page, names[:1], f"error {index}-a"))
            figures["lag"].append(await _break(bed, page, names, f"error {index}-b"))
            figures["stall"].append(await page.evaluate("window.longestStall"))
            figures["filter"].append(max(await _filter(page, site, names, cached)))
        run.check(len(site.cache.table.rows) == cached, "the cache has held every composition to the end")
    return figures


async def _fill(site: Site) -> float:
    start = monotonic()
    site.wanted.set()
    while site.cache.access is not Access.OK:
        await site.cache.changed.wait()
    return monotonic() - start


async def _add_copies(bed: Testbed, site: Site, cached: int) -> list[Name]:
    """In tenants of their own. Returns the names of the real ones."""
    real = await bed.client.items(COMPOSITION)
    for number, copy in enumerate(_copies(real, cached - len(real))):
        site.cache.compositions[EVERYWHERE].informer.changed(copy)
        if number % 100 == 0:
            await asyncio.sleep(0)
    return [name_of(obj) for obj in real]


def _copies(real: Sequence[Obj], count: int) -> Iterator[Obj]:
    for number in range(count):
        generation, index = divmod(number, len(real))
        meta = real[index]["metadata"]
        yield real[index] | {"metadata": meta | {"namespace": f"copy-{generation}-{meta['namespace']}"}}


async def _open_screens(run: SuiteRun, page: "Page", site: Site, one: Name, cached: int) -> list[float]:
    screens = {
        "/": (".heading p", f"{cached:,} composition"),
        "/compositions": ("tbody", "app-"),
        "/compositions/{}/{}".format(*one): ("[aria-label=Resources]", f"{one[1]}-{workload.RESOURCES - 1}"),
        "/rollouts": ("tbody", f"{cached:,} not reached"),
        f"/rollouts/{workload.NAME}": ("[aria-label=Waves]", f"{cached:,} not reached"),
        "/held": ("main", "Nothing is held"),
        "/shards": ("main", "Moves"),
    }
    seconds = []
    for path, shown in screens.items():
        await page.goto(site.url + path, wait_until="commit")
        seconds.append(await page.evaluate(_WHEN, shown) / 1000)
    run.progress(", ".join(f"{path} {each:.2f} s" for path, each in zip(screens, seconds, strict=True)))
    return seconds


async def _break(bed: Testbed, page: "Page", names: Sequence[Name], error: str) -> float:
    """The seconds from the start of the last write until the overview counts them all under that error."""
    patch, last = {"status": {"simplified": {"status": "Degraded", "error": error}}}, 0.0

    async def write(name: Name) -> None:
        nonlocal last
        last = monotonic()
        await bed.client.patch(COMPOSITION, *name, patch, subresource="status")

    await fan_out(write, iter(names), CONCURRENCY)
    cause = f'a[href$="{error.split()[-1]}"] .amount'
    await page.evaluate(_WHEN, [cause, f"{len(names):,}"])
    return monotonic() - last


async def _filter(page: "Page", site: Site, broken: Sequence[Name], cached: int) -> list[float]:
    """Each is typed into the whole list, and is answered when the count is the right one."""
    tenant = broken[0][0]
    filters = (
        ("Search", "degraded error", len(broken)),
        ("Status", "Degraded", len(broken)),
        ("Tenant", tenant, sum(namespace == tenant for namespace, _ in broken)),
        ("Cluster", "none", 0),
        ("Synthesizer", workload.NAME, cached),
        ("Labels", f"{workload.LABEL}=composition", cached),
    )
    when, milliseconds = partial(page.evaluate, _WHEN), []
    await page.goto(f"{site.url}/compositions")
    await when(["tbody", "app-"])
    for label, value, count in filters:
        milliseconds.append(await page.evaluate(_TYPE, [label, value, f"{count:,} of {cached:,}"]))
        await page.evaluate(_TYPE, [label, "", ""])
        await when(['#app[data-shows="/compositions"]', ""])
    return milliseconds


SUITE = Suite(
    "How soon the web page shows a screen, a filter's answer and a change, in a real browser.",
    measure,
    sizes={
        "cached": Size("How many compositions the page's cache holds.", 100_000, quick=200),
        "compositions": replace(COMPOSITIONS, help="How many of those are on the server.", within="cached"),
        "tenants": replace(TENANTS, within="compositions"),
    },
)
