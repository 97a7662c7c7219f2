"""An admission webhook on loopback that takes each request and does not answer it."""

import asyncio
import base64
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from uuid import uuid4

import orjson

from fleet.kube.client import Client
from fleet.kube.kinds import Kind, Obj
from fleet.local.pki import LOOPBACK, Authority, write_private

_GROUP = "admissionregistration.k8s.io"
CONFIGURATION = Kind(
    _GROUP, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", namespaced=False
)


class HangingWebhook:
    def __init__(self) -> None:
        self.held = 0
        """The requests that the API server is waiting for now."""
        self.ended = 0
        """Those that it has given up on."""
        self.namespaces: set[str] = set()
        """Those that it has been asked about."""
        self._links: set[asyncio.StreamWriter] = set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._links.add(writer)
        self.held += 1
        try:
            with suppress(OSError, EOFError):
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
                self.namespaces.add(orjson.loads(body)["request"]["namespace"])
                await reader.read()
        finally:
            self.held, self.ended = self.held - 1, self.ended + 1
            self._links.discard(writer)
            writer.transport.abort()

    def hang_up(self) -> None:
        for writer in self._links:
            writer.transport.abort()


@asynccontextmanager
async def hanging_webhook(
    client: Client, folder: Path, kind: Kind, namespaces: list[str], seconds: int = 10
) -> AsyncIterator[HangingWebhook]:
    """For writes of that kind in those namespaces. The server gives up on it after `seconds`."""
    authority, webhook = Authority(folder, "webhook"), HangingWebhook()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(
        write_private(folder / "webhook.pem", b"".join(authority.issue("hook", hosts=LOOPBACK)))
    )
    server = await asyncio.start_server(webhook.serve, "127.0.0.1", 0, ssl=tls)
    name, port = f"hangs-{uuid4().hex[:8]}.fleet.example", server.sockets[0].getsockname()[1]
    rule = {"apiGroups": [kind.group], "apiVersions": ["*"], "resources": [kind.plural]}
    among = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}
    hook: Obj = {
        "name": name,
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}/",
            "caBundle": base64.b64encode(authority.certificate).decode(),
        },
        "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
        "namespaceSelector": {"matchExpressions": [among]},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": seconds,
    }
    head = {"apiVersion": CONFIGURATION.api_version, "kind": CONFIGURATION.kind, "metadata": {"name": name}}
    try:
        await client.create(CONFIGURATION, head | {"webhooks": [hook]})
        await _until_in_force(client, webhook, kind, namespaces[0])
        yield webhook
    finally:
        server.close()
        webhook.hang_up()
        await client.delete(CONFIGURATION, "", name)


async def _until_in_force(client: Client, webhook: HangingWebhook, kind: Kind, namespace: str) -> None:
    probe = {
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": {"namespace": namespace, "name": "probe"},
    }
    if kind.kind == "Service":
        probe["spec"] = {"clusterIP": "None"}
    while not webhook.namespaces:
        asking = asyncio.create_task(client.apply(kind, probe, dry_run=True))
        while not (asking.done() or webhook.namespaces):
            await asyncio.sleep(0.02)
        if not asking.cancel():
            asking.result()
    webhook.hang_up()
    while webhook.held:
        await asyncio.sleep(0.02)
    webhook.namespaces.clear()
    webhook.ended = 0
