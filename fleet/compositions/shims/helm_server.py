"""An API server for one run of Helm, on loopback. It passes each `lookup` on, and can do nothing else."""

import asyncio
import secrets
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from urllib.parse import unquote, urlsplit

import orjson

from fleet.compositions.helm_protocol import ClusterFacts, Lookup
from fleet.kube.kinds import Obj

Answer = Callable[[Lookup], Awaitable[list[Obj]]]


@asynccontextmanager
async def helm_flags(facts: ClusterFacts | None, answer: Answer) -> AsyncIterator[list[str]]:
    """The flags with which `helm template` sees the cluster. What `answer` raises is raised at the end."""
    if facts is None:
        yield []
        return
    # Clients send no token over plain HTTP, so the secret is in the URL.
    secret, failures = secrets.token_hex(16), list[Exception]()
    handlers: set[asyncio.Task[None]] = set()

    async def respond(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            _, target, _ = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ", 2)
            given, *path = map(unquote, urlsplit(target).path.strip("/").split("/"))
            status, found = b"404 Not Found", None
            try:
                if path and secrets.compare_digest(given.encode(), secret.encode()):
                    found = await _get(path, facts, answer)
            except Exception as error:
                failures.append(error)
                status = b"403 Forbidden"
            head = b"HTTP/1.0 %b\r\nContent-Type: application/json\r\n\r\n" % (b"200 OK" if found else status)
            writer.write(head + (orjson.dumps(found) if found else b""))
            await writer.drain()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        handlers.add(asyncio.create_task(respond(reader, writer)))

    with (
        closing(await asyncio.start_server(accept, "127.0.0.1", 0)) as server,
        tempfile.NamedTemporaryFile() as file,
    ):
        file.write(_kubeconfig(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/{secret}"))
        file.flush()
        served = {name for version, kind, *_ in facts.kinds for name in (version, f"{version}/{kind}")}
        try:
            yield [
                f"--kube-version={facts.version}",
                f"--api-versions={','.join(sorted(served))}",
                f"--is-upgrade={facts.is_upgrade}",
                "--dry-run=server",
                f"--kubeconfig={file.name}",
            ]
        finally:
            for handler in handlers:
                handler.cancel()
            if failures:
                raise failures[0]


async def _get(path: list[str], facts: ClusterFacts, answer: Answer) -> Obj | None:
    length = 2 if path[0] == "api" else 3
    api_version, rest = "/".join(path[1:length]), path[length:]
    kinds = {
        plural: (name, scoped) for version, name, plural, scoped in facts.kinds if version == api_version
    }
    if not rest:
        resources = [{"name": p, "kind": name, "namespaced": scoped} for p, (name, scoped) in kinds.items()]
        listing = {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version}
        return listing | {"resources": resources} if kinds else None
    namespace = ""
    if rest[0] == "namespaces" and len(rest) > 2:
        namespace, rest = rest[1], rest[2:]
    if rest[0] not in kinds:
        return None
    found = await answer(lookup := Lookup(api_version, kinds[rest[0]][0], namespace, "/".join(rest[1:])))
    if lookup.name:
        return found[0] if found else None
    return {"apiVersion": api_version, "kind": f"{lookup.kind}List", "items": found}


def _kubeconfig(server: str) -> bytes:
    return orjson.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "shard", "cluster": {"server": server}}],
            "contexts": [{"name": "shard", "context": {"cluster": "shard"}}],
            "current-context": "shard",
        }
    )
