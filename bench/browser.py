"""A headless Chromium that reaches nothing but this machine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from fleet.errors import UserError
from fleet.local.tools import chromium

if TYPE_CHECKING:
    from playwright.async_api import Browser

_FLAGS = ("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-gpu")


@asynccontextmanager
async def headless_browser() -> AsyncIterator["Browser"]:
    try:
        from playwright.async_api import async_playwright
    except ImportError:
        raise UserError("this needs playwright: pip install 'fleet-reconciler[bench]'") from None
    program = await asyncio.to_thread(chromium)
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser,
    ):
        yield browser
