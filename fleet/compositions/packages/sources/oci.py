"""An artifact in an OCI registry. Helm pulls only charts, so this speaks the protocol itself."""

import re
import ssl
from hashlib import sha256
from typing import Final

import aiohttp
import msgspec

from fleet.compositions.packages.api import OciSource
from fleet.compositions.packages.snapshot import Revision
from fleet.compositions.packages.sources.session import Session, checked_url
from fleet.compositions.packages.tools import MAX_BYTES
from fleet.errors import UserError

_ACCEPT: Final = (
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"
)
_MAX_DOCUMENT: Final = 4 * 2**20
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_TAG = re.compile(r"\w[\w.-]{0,127}")
_REPOSITORY = re.compile(r"[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*")


class _Layer(msgspec.Struct):
    digest: str


class _Manifest(msgspec.Struct):
    layers: list[_Layer]


class _Token(msgspec.Struct):
    token: str = ""
    access_token: str = ""


async def resolve(source: OciSource, session: Session) -> Revision:
    if _DIGEST.fullmatch(ref := source.ref.strip() or "latest"):
        return Revision(ref[:19], ref.removeprefix("sha256:"))
    if not _TAG.fullmatch(ref):
        raise UserError(f"{ref[:200]!r} is neither a tag nor a digest")
    digest = sha256(await _read(source, session, "manifests", ref, _MAX_DOCUMENT)).hexdigest()
    return Revision(f"{ref}@{digest[:12]}", digest)


async def download(source: OciSource, revision: Revision, session: Session) -> None:
    manifest = await _read(source, session, "manifests", f"sha256:{revision.digest}", _MAX_DOCUMENT)
    try:
        layer = msgspec.json.decode(manifest, type=_Manifest).layers[0].digest
    except (msgspec.DecodeError, IndexError):
        layer = ""
    if not _DIGEST.fullmatch(layer):
        raise UserError("the registry has no artifact with a layer under that name")
    session.archive.write_bytes(await _read(source, session, "blobs", layer, MAX_BYTES))


async def _read(source: OciSource, session: Session, part: str, ref: str, limit: int) -> bytes:
    host = checked_url(source.url, "oci")
    if not _REPOSITORY.fullmatch(repository := source.url.partition(host)[2].strip("/")):
        raise UserError("the source's URL must be oci://HOST/REPOSITORY, with the tag in ref")
    server = "registry-1.docker.io" if host == "docker.io" else host
    url = f"{'http' if source.insecure else 'https'}://{server}/v2/{repository}/{part}/{ref}"
    try:
        trust = ssl.create_default_context(cadata=session.text("ca") or None)
        # It sends no Authorization along with a redirect to another host.
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trust), trust_env=True) as http:
            content, claimed = await _get(http, url, session.authorization(host), limit)
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise UserError(session.redacted(f"cannot read from {host}: {error}")) from None
    actual = f"sha256:{sha256(content).hexdigest()}"
    if any(_DIGEST.fullmatch(each) and each != actual for each in (ref, claimed)):
        raise UserError(f"what {host} sent does not have the digest that it should")
    return content


async def _get(http: aiohttp.ClientSession, url: str, authorization: str, limit: int) -> tuple[bytes, str]:
    """The content, and the digest that the registry says it has."""
    async with http.get(url, headers=_headers(authorization)) as response:
        challenge = response.headers.get("WWW-Authenticate", "")
        if response.status != 401 or not challenge.lower().startswith("bearer "):
            return await _content(response, limit), response.headers.get("Docker-Content-Digest", "")
    asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    if not (realm := asked.pop("realm", "")).startswith(("https://", url.partition("//")[0])):
        raise UserError("the registry asks for credentials over plain HTTP")
    async with http.get(realm, params=asked, headers=_headers(authorization)) as response:
        token = msgspec.json.decode(await _content(response, _MAX_DOCUMENT), type=_Token)
    async with http.get(url, headers=_headers(f"Bearer {token.token or token.access_token}")) as response:
        return await _content(response, limit), response.headers.get("Docker-Content-Digest", "")


def _headers(authorization: str) -> dict[str, str]:
    return {"Accept": _ACCEPT} | ({"Authorization": authorization} if authorization else {})


async def _content(response: aiohttp.ClientResponse, limit: int) -> bytes:
    if response.status != 200:
        advice = {401: "; check the source's secret", 404: "; check its url and ref"}.get(response.status, "")
        raise UserError(f"the registry answers {response.status}{advice}")
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > limit:
            raise UserError(f"the registry sends more than {limit // 2**20} MiB")
    return bytes(content)
