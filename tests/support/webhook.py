"""Stands in for Slack, on loopback."""

from contextlib import asynccontextmanager

from aiohttp import web

TOKEN = "t0ken-of-the-hook"


class Chat:
    def __init__(self):
        self.url = ""
        self.messages = []
        """Those that it has taken."""
        self.refusals = []
        """The status and the headers of the next answers."""

    async def answer(self, request):
        if self.refusals:
            status, headers = self.refusals.pop(0)
            return web.Response(status=status, headers=headers, text=f"no {request.path}")
        self.messages.append(await request.json())
        return web.Response(text="ok")

    def lines(self, text):
        return [line for message in self.messages for line in message["text"].splitlines() if text in line]


@asynccontextmanager
async def webhook():
    chat, app = Chat(), web.Application()
    app.router.add_post(f"/services/{TOKEN}", chat.answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        chat.url = f"http://127.0.0.1:{runner.addresses[0][1]}/services/{TOKEN}"
        yield chat
    finally:
        await runner.cleanup()
