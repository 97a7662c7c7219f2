"""What an API server was asked, from its audit log. The control plane's own requests are left out."""

from dataclasses import dataclass
from datetime import datetime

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


def requests(plane, since=0.0):
    """The answered requests that arrived at or after `since`, a `time.time()`, oldest first.

    The server logs a request just after it answers, so wait for the last one that you expect.
    """
    found = {}
    # What follows the last newline is still being written.
    for line in plane.audit_log.read_bytes().split(b"\n")[:-1]:
        event = orjson.loads(line)
        received = datetime.fromisoformat(event["requestReceivedTimestamp"]).timestamp()
        if received < since:
            continue
        target = event.get("objectRef", {})
        # A watch is logged twice, when it starts and when it ends.
        found[event["auditID"]] = Request(
            time=received,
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
    return sorted(found.values(), key=lambda request: request.time)
