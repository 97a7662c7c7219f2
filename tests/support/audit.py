"""What an API server was asked, from its audit log. The control plane's own requests are left out."""

from dataclasses import dataclass
from datetime import datetime
from weakref import WeakKeyDictionary

import orjson


@dataclass(frozen=True)
class Request:
    time: float
    verb: str
    resource: str
    subresource: str
    namespace: str
    name: str
    code: int
    user: str
    agent: str
    uri: str

    @property
    def is_write(self):
        """A dry run is a read."""
        return self.verb not in ("get", "list", "watch") and "dryRun=" not in self.uri


_READ = WeakKeyDictionary()
"""For each plane, how far its log has been read and what was in it. Tests poll it, and it only grows."""


def requests(plane, since=0.0):
    """The answered requests that arrived at or after `since`, a `time.time()`, oldest first.

    The server logs a request just after it answers, so wait for the last one that you expect.
    """
    offset, found = _READ.get(plane, (0, {}))
    with plane.audit_log.open("rb") as log:
        log.seek(offset)
        # What follows the last newline is still being written.
        lines = log.read().split(b"\n")[:-1]
    for event in map(orjson.loads, lines):
        # A watch is logged twice, when it starts and when it ends.
        found[event["auditID"]] = _request(event)
    _READ[plane] = offset + sum(len(line) + 1 for line in lines), found
    return sorted((each for each in found.values() if each.time >= since), key=lambda each: each.time)


def _request(event):
    target = event.get("objectRef", {})
    return Request(
        time=datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp(),
        verb=event["verb"],
        resource=target.get("resource", ""),
        subresource=target.get("subresource", ""),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        code=event.get("responseStatus", {}).get("code", 0),
        user=event["user"].get("username", ""),
        agent=event.get("userAgent", ""),
        uri=event["requestURI"],
    )
