"""/healthz, /readyz and /metrics."""

import errno
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from fleet.errors import UserError


@asynccontextmanager
async def serve_endpoints(
    listen: tuple[str, int], why_not_ready: Callable[[], str], metrics: Callable[[], Awaitable[bytes]]
) -> AsyncIterator[tuple[str, int]]:
    """Yields the address. `why_not_ready` says why the fleet is not ready, or nothing if it is."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        why = why_not_ready()
        return web.Response(text=f"{why or 'ok'}\n", status=503 if why else 200)

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(
            body=await metrics(), headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        )

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", scrape)])
    async with serve(app, listen) as address:
        yield address


@asynccontextmanager
async def serve(
    app: web.Application, listen: tuple[str, int], *, cancel_abandoned: bool = False
) -> AsyncIterator[tuple[str, int]]:
    """Yields the address."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=cancel_abandoned)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *listen).start()
        except (OSError, UnicodeError) as error:
            raise UserError(
                f"cannot listen on {listen[0]}:{listen[1]}: {_why(error)}; choose another with --listen"
            ) from None
        yield runner.addresses[0][:2]
    finally:
        await runner.cleanup()


def _why(error: Exception) -> str:
    code = getattr(error, "errno", None)
    if code == errno.EADDRINUSE:
        return "the port is in use"
    return os.strerror(code).lower() if code and code > 0 else "that is no address of this machine"
