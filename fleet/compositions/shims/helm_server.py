"""An API server for one run of Helm, on loopback. It knows only what the shard has answered."""

import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote, urlsplit

import orjson

from fleet.compositions.helm_protocol import ClusterFacts, Lookup
from fleet.kube.kinds import Obj


class Answers:
    def __init__(self, facts: ClusterFacts) -> None:
        self._kinds, self._answers = facts.kinds, dict(facts.answers)
        self.unanswered: dict[Lookup, None] = {}

    def get(self, path: list[str]) -> Obj | None:
        """An unanswered lookup finds nothing for now, so that the run goes on to name the others."""
        length = 2 if path[0] == "api" else 3
        api_version, rest = "/".join(path[1:length]), path[length:]
        kinds = {
            plural: (name, scoped) for version, name, plural, scoped in self._kinds if version == api_version
        }
        if not rest:
            resources = [
                {"name": p, "kind": name, "namespaced": scoped} for p, (name, scoped) in kinds.items()
            ]
            listing = {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version}
            return listing | {"resources": resources} if kinds else None
        namespace = ""
        if rest[0] == "namespaces" and len(rest) > 2:
            namespace, rest = rest[1], rest[2:]
        if rest[0] not in kinds:
            return None
        lookup = Lookup(api_version, kinds[rest[0]][0], namespace, "/".join(rest[1:]))
        if lookup not in self._answers:
            self.unanswered[lookup] = None
        found = self._answers.get(lookup, [])
        if lookup.name:
            return found[0] if found else None
        return {"apiVersion": api_version, "kind": f"{lookup.kind}List", "items": found}


@contextmanager
def serving(answers: Answers) -> Iterator[str]:
    """Yields a kubeconfig's path. Clients send no token over plain HTTP, so the secret is in the URL."""
    secret = secrets.token_hex(16)

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            _, given, *path = map(unquote, f"/{urlsplit(self.path).path.strip('/')}".split("/"))
            known = path and secrets.compare_digest(given.encode(), secret.encode())
            found = answers.get(path) if known else None
            self.send_response(200 if found else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(orjson.dumps(found) if found else b"")

        def log_message(self, *_: object, **__: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server, tempfile.NamedTemporaryFile() as file:
        cluster = {"server": f"http://127.0.0.1:{server.server_port}/{secret}"}
        config = {
            "clusters": [{"name": "shard", "cluster": cluster}],
            "contexts": [{"name": "shard", "context": {"cluster": "shard"}}],
            "current-context": "shard",
        }
        file.write(orjson.dumps({"apiVersion": "v1", "kind": "Config"} | config))
        file.flush()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield file.name
        finally:
            server.shutdown()
