"""Serves the page's files, a stream for the screen that each page shows, and the actions."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import thread_time

import msgspec
from aiohttp import web

from actors.driver.endpoints import serve
from fleet.engine.tasks import end_tasks
from fleet.errors import UserError
from fleet.explain.inquiry import ClusterReader
from fleet.kube.access import advice
from fleet.kube.client import Client
from fleet.kube.errors import KubeError
from fleet.kube.kinds import Obj
from fleet.ui import actions
from fleet.ui.cache import FleetCache
from fleet.ui.guard import Guard, add_headers
from fleet.ui.screens import compositions, frame, held, overview, rollouts, shards
from fleet.ui.screens.composition import CompositionScreen

Screen = Callable[[FleetCache, Mapping[str, str]], Obj]

SCREENS: Mapping[str, Screen] = {
    "/": overview.show,
    "/compositions": compositions.show,
    "/rollouts": rollouts.show_all,
    "/rollouts/{name}": rollouts.show,
    "/held": held.show,
    "/shards": shards.show,
}
ONE_COMPOSITION = "/compositions/{namespace}/{name}"

PAUSE_SECONDS = 0.25
"""Between two updates of a page, however much changes."""
_CPU_SHARE = 0.2
_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@dataclass(frozen=True)
class Site:
    url: str
    token: str
    cache: FleetCache
    wanted: asyncio.Event
    """Nothing is watched until this is set, as by the first page that is opened."""

    @property
    def link(self) -> str:
        return f"{self.url}/?token={self.token}"


@asynccontextmanager
async def serve_ui(
    client: Client,
    listen: tuple[str, int],
    fleet_namespace: str,
    *,
    namespaces: Sequence[str] = (),
    remote: Client | None = None,
) -> AsyncIterator[Site]:
    """`remote` is the cluster that resources are applied to, if it is another."""
    cache, guard, wanted = FleetCache(client, fleet_namespace, namespaces), Guard(listen[0]), asyncio.Event()
    home = ClusterReader(client)
    streams = _Streams(cache, wanted, home, ClusterReader(remote) if remote else home)
    app = web.Application(middlewares=[guard.check])
    app.on_response_prepare.append(add_headers)
    app.on_shutdown.append(streams.end)
    for file in _STATIC.rglob("*"):
        if file.suffix in _TYPES:
            app.router.add_get(f"/static/{file.relative_to(_STATIC).as_posix()}", partial(_send, file))
    for path in (*SCREENS, ONE_COMPOSITION):
        app.router.add_get(path, partial(_send, _STATIC / "index.html"))
    for path, screen in SCREENS.items():
        app.router.add_get(f"/api{path}", partial(streams.of_cache, screen), allow_head=False)
    app.router.add_get(f"/api{ONE_COMPOSITION}", streams.of_composition, allow_head=False)
    app.router.add_post("/api/actions", partial(_act, cache))

    async def fill() -> None:
        await wanted.wait()
        await cache.run()

    async with serve(app, listen, cancel_abandoned=True) as (host, port):
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        filling = asyncio.create_task(fill())
        filling.add_done_callback(lambda task: task.cancelled() or task.result())  # So that it is logged.
        try:
            yield Site(f"http://{f'[{host}]' if ':' in host else host}:{port}", guard.token, cache, wanted)
        finally:
            await end_tasks([filling])


async def _send(file: Path, _: web.Request) -> web.Response:
    return web.Response(body=file.read_bytes(), content_type=_TYPES[file.suffix], charset="utf-8")


async def _act(cache: FleetCache, request: web.Request) -> web.Response:
    try:
        action: actions.Action = msgspec.json.decode(await request.read(), type=actions.Action)
        # A closed tab must not leave an approval half done, or an undo between its two writes.
        return web.json_response({"message": await asyncio.shield(action.run(cache))})
    except (msgspec.DecodeError, UserError) as error:
        return web.json_response({"message": str(error)}, status=400)
    except KubeError as error:
        return web.json_response({"message": advice(error, cache.client)}, status=502)


class _Streams:
    """Each is one line of JSON for the present state of a screen, and another whenever that differs."""

    def __init__(
        self, cache: FleetCache, wanted: asyncio.Event, home: ClusterReader, target: ClusterReader
    ) -> None:
        self._cache, self._wanted, self._home, self._target = cache, wanted, home, target
        self._open: set[asyncio.Task[None]] = set()

    async def of_cache(self, screen: Screen, request: web.Request) -> web.StreamResponse:
        given = {**request.query, **request.match_info}
        return await self._stream(request, partial(screen, self._cache, given))

    async def of_composition(self, request: web.Request) -> web.StreamResponse:
        names = request.match_info["namespace"], request.match_info["name"]
        screen = CompositionScreen(self._cache, self._home, self._target, *names)
        return await self._stream(request, screen.show, screen.run)

    async def end(self, _: web.Application) -> None:
        await end_tasks(list(self._open))

    async def _stream(
        self, request: web.Request, show: Callable[[], Obj], *beside: Callable[[], Awaitable[None]]
    ) -> web.StreamResponse:
        self._wanted.set()
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        works = [self._write(response, show), *(work() for work in beside)]
        tasks = [asyncio.ensure_future(work) for work in works]
        self._open.update(tasks)
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._open.difference_update(tasks)
            await end_tasks(tasks)
        for task in done:
            if not task.cancelled():
                task.result()
        return response

    async def _write(self, response: web.StreamResponse, show: Callable[[], Obj]) -> None:
        sent = b""
        with suppress(ConnectionError):
            while True:
                changed, start = self._cache.changed, thread_time()
                try:
                    screen = show()
                except UserError as error:
                    screen = {"problem": str(error)}
                line = msgspec.json.encode({"frame": frame.show(self._cache), "screen": screen}) + b"\n"
                spent = thread_time() - start
                if line != sent:
                    await response.write(sent := line)
                await asyncio.sleep(max(PAUSE_SECONDS, spent / _CPU_SHARE))
                await changed.wait()
