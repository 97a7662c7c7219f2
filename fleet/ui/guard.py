"""Who may ask. Whoever gets past this acts with the user's kubeconfig."""

import hashlib
import hmac
import secrets
from collections.abc import Awaitable, Callable
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web

_POLICY = (
    *("default-src 'none'", "script-src 'self'", "style-src 'self'", "img-src 'self'", "connect-src 'self'"),
    *("base-uri 'none'", "form-action 'none'", "frame-ancestors 'none'"),
    *("require-trusted-types-for 'script'", "trusted-types 'none'"),
)
HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_own_host(header: str, listening: str) -> bool:
    """Another name may be one that someone has pointed here. Any port passes, as that of a tunnel."""
    try:
        name = urlsplit(f"//{header}").hostname or ""
        if is_loopback(name) or name == listening.lower():
            return True
        return not is_loopback(listening) and bool(ip_address(name))
    except ValueError:
        return False


class Guard:
    """Data and actions need the token in a header, which no other origin can make a browser send.

    A browser sends a cookie to every port of a host, so the cookie opens only the page's own files.
    """

    def __init__(self, listening: str) -> None:
        self.token = secrets.token_urlsafe(24)
        self._listening = listening
        self._pass = hashlib.sha256(self.token.encode()).hexdigest()

    @web.middleware
    async def check(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        headers = request.headers
        host = headers.get("Host", "")
        if not is_own_host(host, self._listening):
            raise web.HTTPForbidden(text="Fleet does not answer to that host name.\n")
        own = (f"http://{host}", f"https://{host}")
        is_data = request.path.startswith("/api/")
        is_link = not is_data and headers.get("Sec-Fetch-Mode") == "navigate"
        is_foreign = headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and not is_link
        if is_foreign or headers.get("Origin", own[0]) not in own:
            raise web.HTTPForbidden(text="Fleet does not answer other origins.\n")
        if _is_same(headers.get("Authorization", ""), f"Bearer {self.token}"):
            return await handler(request)
        cookie = f"fleet-ui-{self._pass[:8]}"  # Its own name, so that several can run side by side.
        if not is_data and _is_same(request.query.get("token", ""), self.token):
            response = await handler(request)
            response.set_cookie(cookie, self._pass, httponly=True, samesite="Lax")
            return response
        if not is_data and _is_same(request.cookies.get(cookie, ""), self._pass):
            return await handler(request)
        raise web.HTTPUnauthorized(text="Open the link that `fleet ui` printed: it has the token.\n")


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _is_same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), wanted.encode())
