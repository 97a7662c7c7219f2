"""A chart in a repository or a registry, through the real helm."""

import re
from hashlib import sha256

import orjson

from fleet.compositions.packages.api import HelmSource
from fleet.compositions.packages.snapshot import Revision
from fleet.compositions.packages.sources.session import Session, checked_url
from fleet.errors import UserError
from fleet.kube.documents import parse_documents

_NAME = re.compile(r"\w[\w./-]{0,200}")
_MANIFEST = re.compile(r"^Digest: (sha256:[0-9a-f]{64})$", re.MULTILINE)
_HAS_DIGESTS = re.compile(rb"""digest"?: ?["']?(sha256:)?[0-9a-f]{64}""")


async def resolve(source: HelmSource, session: Session) -> Revision:
    said = await _pull(source, session, source.version)
    digest = _digest(session)
    # Helm itself does not hold an archive against the index.
    for index in (file.read_bytes() for file in session.folder.glob(".cache/helm/repository/*-index.yaml")):
        if digest.encode() not in index and _HAS_DIGESTS.search(index):
            raise UserError("the chart's archive does not have the digest that the repository's index gives")
    chart, _ = await session.run(["helm", "show", "chart", "--", str(session.archive)])
    version = str(parse_documents(chart, "Chart.yaml")[0]["version"])
    return Revision(version, digest, found[1] if (found := _MANIFEST.search(said)) else "")


async def download(source: HelmSource, revision: Revision, session: Session) -> None:
    if not session.archive.exists():
        await _pull(source, session, revision.name, revision.manifest)
    if _digest(session) != revision.digest:
        raise UserError(f"the archive of version {revision.name} no longer has the digest that was pinned")


async def _pull(source: HelmSource, session: Session, version: str, manifest: str = "") -> str:
    host = checked_url(source.repository, "https", "http", "oci")
    if not _NAME.fullmatch(source.chart):
        raise UserError(f"{source.chart[:100]!r} is not the name of a chart")
    (into := session.folder / "pulled").mkdir()
    flags = [f"--ca-file={authority}"] if (authority := session.file("ca")) else []
    if source.repository.startswith("oci://"):
        chart = f"{source.repository.rstrip('/')}/{source.chart}" + (manifest and f"@{manifest}")
        flags += [f"--plain-http={source.insecure}", f"--registry-config={_login(host, session)}"]
    else:
        chart = f"source/{source.chart}"
        await _add_repository(source, session, flags)
    flags += [f"--destination={into}", *([] if manifest else [f"--version={version}"])]
    said = await session.run(["helm", "pull", *flags, "--", chart])
    next(into.iterdir()).rename(session.archive)
    return b"".join(said).decode(errors="replace")


async def _add_repository(source: HelmSource, session: Session, flags: list[str]) -> None:
    if session.text("token"):
        raise UserError("Helm sends no token to a chart repository; give it as password, with a username")
    login = [f"--username={name}", "--password-stdin"] if (name := session.text("username")) else []
    command = ["helm", "repo", "add", *flags, *login, "--", "source", source.repository]
    await session.run(command, stdin=session.text("password").encode())


def _login(host: str, session: Session) -> str:
    """A Docker config of its own: the Secret's could name a credential helper, which is a program."""
    scheme, _, value = session.authorization(host).partition(" ")
    name = "https://index.docker.io/v1/" if host.endswith("docker.io") else host
    logins = {name: {"auth" if scheme == "Basic" else "registrytoken": value}} if value else {}
    return session.file("registry.json", orjson.dumps({"auths": logins}).decode())


def _digest(session: Session) -> str:
    return sha256(session.archive.read_bytes()).hexdigest()
