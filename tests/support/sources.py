"""Real servers for the sources of Packages, on loopback and each behind credentials."""

import asyncio
import base64
import io
import json
import os
import socket
import ssl
import subprocess
import tarfile
from contextlib import asynccontextmanager, contextmanager
from hashlib import sha256

import aiohttp
from aiohttp import web

from fleet.local import tools
from fleet.local.pki import Authority, write_private
from fleet.local.ports import free_ports
from support.packages import write_files
from support.processes import tethered
from support.waiting import eventually

LOGIN = {"username": "reader", "password": "open-sesame"}
BASIC = "Basic " + base64.b64encode(b"reader:open-sesame").decode()
_HTPASSWD = "reader:$2y$04$abcdefghijklmnopqrstuuXcjcm5avyCiJoD2uS24xa2lb6fjMB3G"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def certificate(folder):
    """The paths of an authority's certificate, and of a certificate and key for 127.0.0.1."""
    (folder / "pki").mkdir(exist_ok=True)
    authority = Authority(folder / "pki", "sources")
    files = dict(
        zip(("server.crt", "server.key"), authority.issue("server", hosts=["127.0.0.1"]), strict=True)
    )
    return authority.file, *(write_private(folder / "pki" / name, content) for name, content in files.items())


class Server:
    """`fault` is None, "down" or "slow"."""

    def __init__(self, handle, accepted=(BASIC,)):
        self._handle, self._accepted = handle, accepted
        self.fault, self.requests = None, []

    async def _answer(self, request):
        self.requests.append(request.path)
        while self.fault == "slow":
            await asyncio.sleep(0.05)
        if self.fault == "down":
            return web.Response(status=503)
        if self._accepted and request.headers.get("Authorization") not in self._accepted:
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="sources"'})
        return await self._handle(request)

    @asynccontextmanager
    async def running(self, tls=None):
        context = None
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(*tls)
        runner = web.ServerRunner(web.Server(self._answer))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            self.fault = None
            await runner.cleanup()


class GitRepository:
    def __init__(self, folder):
        self.folder = folder / "site"
        run("git", "init", "--quiet", "--initial-branch=main", self.folder)

    def git(self, *arguments):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        return run("git", "-C", self.folder, *identity, *arguments).strip()

    def push(self, files):
        write_files(self.folder, files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=change")
        return self.git("rev-parse", "HEAD")

    def over_http(self, accepted=(BASIC,)):
        async def backend(request):
            env = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(self.folder.parent),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
                "PATH_INFO": request.path,
                "QUERY_STRING": request.query_string,
                "REQUEST_METHOD": request.method,
                "CONTENT_TYPE": request.content_type,
            }
            given = {"input": await request.read(), "env": env, "capture_output": True}
            done = await asyncio.to_thread(subprocess.run, ["git", "http-backend"], **given)
            head, _, body = done.stdout.partition(b"\r\n\r\n")
            headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
            return web.Response(status=int(headers.pop("Status", "200")[:3]), body=body, headers=headers)

        return Server(backend, accepted)

    @asynccontextmanager
    async def over_ssh(self):
        """Yields the URL and the Secret's entries. OpenSSH runs as a user that only its sandbox has."""
        programs, folder = tools.conda_program("sshd", "openssh", "10.5p1").parent, self.folder.parent
        (port,) = free_ports(1)
        for name in ("host", "client"):
            run(programs / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
        (folder / "passwd").write_text(f"git:*:1000:1000::{folder}:/bin/sh\n")
        options = {
            "ListenAddress": f"127.0.0.1:{port}",
            "HostKey": folder / "host",
            "AuthorizedKeysFile": folder / "client.pub",
            "StrictModes": "no",
            "PidFile": "none",
            "PerSourcePenalties": "no",
            "AcceptEnv": "GIT_PROTOCOL",
            "SetEnv": f"PATH={os.environ['PATH']}",
            "SshdSessionPath": programs.parent / "libexec/sshd-session",
            "SshdAuthPath": programs.parent / "libexec/sshd-auth",
        }
        sandbox = [
            tools.bubblewrap(),
            "--dev-bind",
            "/",
            "/",
            "--unshare-user",
            "--uid",
            "1000",
            "--gid",
            "1000",
        ]
        sandbox += ["--die-with-parent", "--ro-bind", folder / "passwd", "/etc/passwd"]
        with _process(
            *sandbox, programs / "sshd", "-Def", "/dev/null", *(f"-o{k}={v}" for k, v in options.items())
        ):
            await _listening(port)
            known = f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}"
            yield (
                f"ssh://git@127.0.0.1:{port}{self.folder}",
                {"identity": (folder / "client").read_text(), "known_hosts": known},
            )


def package_chart(folder, files, into):
    """Returns the archive's path."""
    return (
        run(tools.helm(), "package", write_files(folder, files), "--destination", into)
        .split(": ")[-1]
        .strip()
    )


class ChartRepository(Server):
    def __init__(self, folder, accepted=(BASIC,)):
        super().__init__(self._file, accepted)
        self.folder = folder / "repository"
        self.folder.mkdir()

    def push(self, files=None, source=None):
        archive = package_chart(source or self.folder.parent / "chart", files or {}, self.folder)
        run(tools.helm(), "repo", "index", self.folder)
        return archive

    async def _file(self, request):
        return web.FileResponse(self.folder / request.path.strip("/"))


class Registry:
    """The CNCF's Distribution, over TLS."""

    def __init__(self, folder):
        self.folder = folder
        self.authority, *self._tls = certificate(folder)
        self.host = f"127.0.0.1:{free_ports(1)[0]}"
        self.trust = ssl.create_default_context(cafile=self.authority)

    @asynccontextmanager
    async def running(self):
        program = tools.apt_program("docker-registry", "docker-registry", "docker-registry")
        config = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(self.folder / "registry")}},
            "auth": {"htpasswd": {"realm": "sources", "path": str(self.folder / "htpasswd")}},
            "http": {
                "addr": self.host,
                "tls": dict(zip(("certificate", "key"), map(str, self._tls), strict=True)),
            },
        }
        write_files(self.folder, {"registry.yml": config, "htpasswd": _HTPASSWD})
        with _process(program, "serve", self.folder / "registry.yml"):
            await _listening(int(self.host.partition(":")[2]))
            yield self

    def docker_config(self):
        return json.dumps({"auths": {self.host: {"auth": BASIC.split()[1]}}})

    def push_chart(self, files):
        archive = package_chart(self.folder / "chart", files, self.folder)
        login = write_files(self.folder, {"docker.json": self.docker_config()}) / "docker.json"
        run(
            tools.helm(),
            "push",
            archive,
            f"oci://{self.host}/charts",
            f"--ca-file={self.authority}",
            f"--registry-config={login}",
        )

    async def push_artifact(self, tag, files):
        """In the format of `flux push artifact`. Returns the file in which the registry keeps its layer."""
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
            tar.add(write_files(self.folder / "artifact", files), ".")
        base = f"https://{self.host}/v2/site"
        connector = aiohttp.TCPConnector(ssl=self.trust)
        async with aiohttp.ClientSession(
            connector=connector, headers={"Authorization": BASIC}, raise_for_status=True
        ) as http:

            async def blob(media, content):
                digest = f"sha256:{sha256(content).hexdigest()}"
                location = (await http.post(f"{base}/blobs/uploads/")).headers["Location"]
                await http.put(f"{location}&digest={digest}", data=content)
                return {
                    "mediaType": f"application/vnd.cncf.flux.{media}",
                    "digest": digest,
                    "size": len(content),
                }

            media, layer = (
                "application/vnd.oci.image.manifest.v1+json",
                await blob("content.v1.tar+gzip", buffer.getvalue()),
            )
            manifest = {
                "schemaVersion": 2,
                "mediaType": media,
                "config": await blob("config.v1+json", b"{}"),
                "layers": [layer],
            }
            await http.put(
                f"{base}/manifests/{tag}", data=json.dumps(manifest), headers={"Content-Type": media}
            )
        return next(self.folder.glob(f"registry/**/blobs/**/{layer['digest'][7:]}/data"))

    def behind_tokens(self):
        """As public registries are: the password buys a token, and only that is good for a read."""

        async def handle(request):
            given = request.headers.get("Authorization")
            if request.path == "/token":
                is_right = given == BASIC and request.query["scope"] == "repository:site:pull"
                return web.json_response({"token": "bought"}, status=200 if is_right else 401)
            if given != "Bearer bought":
                challenge = f'Bearer realm="{server.url}/token",service="test",scope="repository:site:pull"'
                return web.Response(status=401, headers={"WWW-Authenticate": challenge})
            headers = {"Authorization": BASIC, "Accept": request.headers["Accept"]}
            async with (
                aiohttp.ClientSession() as http,
                http.get(f"https://{self.host}{request.path}", headers=headers, ssl=self.trust) as answer,
            ):
                return web.Response(status=answer.status, body=await answer.read())

        server = Server(handle, accepted=())
        return server


@contextmanager
def _process(*command):
    with subprocess.Popen(tethered(*map(str, command))) as process:
        try:
            yield
        finally:
            process.kill()


async def _listening(port):
    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    await eventually(accepts)
