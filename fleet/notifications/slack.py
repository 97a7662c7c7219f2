"""Notices as one message, and the webhook that takes it. Its URL is a secret."""

import html
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Final
from urllib.parse import urlsplit

import aiohttp

from fleet.errors import UserError
from fleet.kube.errors import one_line
from fleet.kube.kinds import Obj
from fleet.notifications.notices import Notice, Topic

MOST_LINES: Final = 5
MOST_NAMED: Final = 3
LONGEST_TEXT: Final = 300
LONGEST_WAIT: Final = 3600

_COMMANDS: Final = {
    Topic.HALT: "fleet explain synthesizer/NAME",
    Topic.HOLD: "fleet rollout approve composition/NAME -n NAMESPACE",
    Topic.LOSS: "fleet explain targetcluster/NAME",
}


def message(fleet_namespace: str, notices: Sequence[Notice]) -> Obj:
    """Without markup, and with Slack's three control characters escaped, no name can format or mention."""
    lines = [line for topic in Topic for line in _section(fleet_namespace, topic, notices)]
    text = html.escape("\n".join(lines), quote=False)
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _section(fleet_namespace: str, topic: Topic, notices: Sequence[Notice]) -> Iterator[str]:
    alike: dict[str, list[str]] = {}
    for notice in notices:
        if notice.topic is topic:
            alike.setdefault(notice.text, []).append(notice.subject)
    if not (total := sum(map(len, alike.values()))):
        return
    yield f"Fleet in {fleet_namespace}: {total} {topic}{'s' * (total > 1)}"
    shown = sorted(alike.items(), key=lambda group: (-len(group[1]), min(group[1])))[:MOST_LINES]
    for text, subjects in shown:
        named = ", ".join(map(_short, sorted(subjects)[:MOST_NAMED]))
        others = f" and {len(subjects) - MOST_NAMED} more" if len(subjects) > MOST_NAMED else ""
        yield f"• {named}{others}: {_short(text)}"
    if rest := total - sum(len(subjects) for _, subjects in shown):
        yield f"• and {rest} more"
    yield f"To look: {_COMMANDS[topic]}"


def _short(text: str) -> str:
    line = one_line(text[: 2 * LONGEST_TEXT])
    return line if len(line) <= LONGEST_TEXT else line[: LONGEST_TEXT - 3] + "..."


class PostFailed(Exception):
    """Its text has no part of the URL, and nothing that the server sent."""

    def __init__(self, why: str, retry_after: float = 0) -> None:
        super().__init__(why)
        self.retry_after = retry_after


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not (is_valid and self.url.isprintable() and " " not in self.url):
            raise UserError("--notify must be one https:// or http:// URL")

    async def post(self, body: Obj, timeout: float) -> None:
        """Raises PostFailed."""
        try:
            async with (
                aiohttp.ClientSession(trust_env=True, timeout=aiohttp.ClientTimeout(timeout)) as http,
                # A redirect would make it a GET, whose success would pass for a delivery.
                http.post(self.url, json=body, allow_redirects=False) as answer,
            ):
                status, wait = answer.status, answer.headers.get("Retry-After", "")
        except Exception as error:  # Whatever it is, its text may quote the URL.
            raise PostFailed(_why(error)) from None
        if not 200 <= status < 300:
            seconds = min(float(wait), LONGEST_WAIT) if wait.isdecimal() else 0
            raise PostFailed(f"the answer was {status}", seconds)


def _why(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "there was no answer in time"
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed, as it does for a certificate that is not trusted"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host's name does not resolve"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return type(error).__name__
