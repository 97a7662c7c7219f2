"""Rivven's brokers as they are meant to work, on loopback. tests/deploy has the real ones."""

import asyncio
import random
import ssl
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web

from fleet.compositions.runners.pod.manifest import POD
from fleet.engine.tasks import end_tasks
from fleet.kube.errors import NotFound
from fleet.local.pki import LOOPBACK, Authority, write_private


class Brokers:
    """Those of one namespace. They elect the first voter of a cluster, unless `electing` is off."""

    def __init__(self, client, namespace, tls):
        self._client, self._namespace, self._tls = client, namespace, tls
        self.electing = True
        self.built_with_tls = True
        self.members, self.voters = {}, {}
        """By the cluster's name: each member's address by its name, and the names of the voters."""
        self.posts = []
        self._servers, self._runners = [], []

    async def run(self):
        try:
            while True:
                for pod in await self._client.items(POD, namespace=self._namespace):
                    if "podIP" not in pod["status"]:
                        with suppress(NotFound):
                            await self._start(pod)
                await asyncio.sleep(0.1)
        finally:
            for server in self._servers:
                server.close()
            for runner in self._runners:
                await runner.cleanup()

    async def _start(self, pod):
        ip = ".".join(map(str, [127, *random.sample(range(1, 255), 3)]))
        secure = {"name": "RIVVEN_TLS_ENABLED", "value": "true"} in pod["spec"]["containers"][0]["env"]
        tls, cluster = self._tls if secure else None, pod["metadata"]["labels"]["app.kubernetes.io/instance"]
        self._runners.append(
            runner := web.ServerRunner(web.Server(lambda asked: self._answer(cluster, asked)))
        )
        await runner.setup()
        await web.TCPSite(runner, ip, 9094, ssl_context=tls).start()
        clients_tls = tls if self.built_with_tls else None
        self._servers.append(await asyncio.start_server(_refuse, ip, 9092, ssl=clients_tls))
        patch = {"status": {"podIP": ip, "podIPs": [{"ip": ip}]}}
        await self._client.patch(POD, self._namespace, pod["metadata"]["name"], patch, subresource="status")

    async def _answer(self, cluster, request):
        members, voters = self.members.setdefault(cluster, {}), self.voters.setdefault(cluster, [])
        if request.path == "/health":
            leader = hash(voters[0]) if voters and self.electing else None
            return web.json_response({"leader_id": leader}, status=200 if leader else 503)
        if request.path == "/membership":
            nodes = [{"id": hash(n), "addr": addr, "is_voter": n in voters} for n, addr in members.items()]
            return web.json_response({"nodes": nodes})
        self.posts.append(step := request.path.removeprefix("/api/v1/"))
        body = await request.json()
        if step == "change-membership":
            voters[:] = body["voters"]
            self.members[cluster] = {name: members[name] for name in voters}
        else:
            members |= {member["node_id"]: member["addr"] for member in body.get("members", [body])}
            voters += members if step == "bootstrap" else ()
        return web.json_response({"success": True})


async def _refuse(reader, writer):
    await reader.read(1024)
    writer.write(b"\0\0\0\x11REQUEST_TOO_LARGE")
    writer.close()


@asynccontextmanager
async def brokers(client, namespace):
    """Beside a hollow node, which makes the Pods ready."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as folder:
        identity = b"".join(Authority(Path(folder), "ca").issue("broker", hosts=LOOPBACK))
        tls.load_cert_chain(write_private(Path(folder, "broker.pem"), identity))
    running = Brokers(client, namespace, tls)
    task = asyncio.create_task(running.run())
    try:
        yield running
    finally:
        await end_tasks([task])
