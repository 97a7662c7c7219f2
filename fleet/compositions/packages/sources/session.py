"""One visit to a source: its credentials, and a private folder that goes with it."""

import base64
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

import orjson

from fleet.compositions.errors import with_stderr
from fleet.compositions.packages.tools import ToolError, run_tool
from fleet.compositions.runners.interface import Printed
from fleet.engine.redaction import Redactor
from fleet.errors import UserError

PROXIES: Final = tuple(
    spelling for name in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY") for spelling in (name, name.lower())
)
KEYS: Final = {
    "username": ("username",),
    "password": ("password",),
    "token": ("bearerToken", "token"),
    "key": ("identity", "ssh-privatekey"),
    "known_hosts": ("known_hosts",),
    "docker": (".dockerconfigjson",),
    "ca": ("ca.crt",),
}
"""The entries of a source's Secret, as Flux and Kubernetes name them."""


class Session:
    def __init__(self, folder: Path, secret: Mapping[str, bytes], env: Mapping[str, str]) -> None:
        self.folder, self.archive = folder, folder / "archive"
        self._given = {name: secret[key] for name, keys in KEYS.items() for key in keys if secret.get(key)}
        self._hidden = [value for name, value in self._given.items() if name not in ("ca", "known_hosts")]
        self._env = {**env, "HOME": str(folder), "TMPDIR": str(folder)}

    def text(self, name: str) -> str:
        """Without the line break that `echo` or an editor leaves."""
        return self._given.get(name, b"").decode(errors="replace").strip("\r\n\ufeff")

    def file(self, name: str, content: str | None = None) -> str:
        """The path of a file with that entry of the Secret, or with the content. Empty if there is none."""
        if not (text := self.text(name).replace("\r\n", "\n") if content is None else content):
            return ""
        (path := self.folder / name).touch(0o600)
        path.write_text(f"{text}\n")
        return str(path)

    def authorization(self, host: str) -> str:
        """The value of that header, or empty."""
        if token := self.text("token").strip():
            return f"Bearer {token}"
        pair = f"{self.text('username')}:{self.text('password')}".encode()
        encoded = base64.b64encode(pair).decode() if pair != b":" else self._docker_login(host)
        self._hidden.append(encoded.encode())
        return encoded and f"Basic {encoded}"

    def redacted(self, text: str) -> str:
        return Redactor(self._hidden).ends(text, 500)

    async def run(self, command: Sequence[str], env: Mapping[str, str] = {}, stdin: bytes = b"") -> Printed:
        """Raises UserError."""
        try:
            return await run_tool(command, {**self._env, **env}, stdin)
        except ToolError as error:
            # The folder's name would make the same failure a new status each time.
            stderr = error.stderr.replace(bytes(self.folder), b".")
            raise UserError(with_stderr(str(error), stderr, Redactor(self._hidden))) from None

    def _docker_login(self, host: str) -> str:
        try:
            logins = orjson.loads(self.text("docker") or '{"auths": {}}')["auths"]
            for name, login in logins.items():
                if _registry(name) == _registry(host):
                    pair = f"{login.get('username')}:{login.get('password')}".encode()
                    return str(login.get("auth") or base64.b64encode(pair).decode())
        except (ValueError, LookupError, AttributeError, TypeError):
            raise UserError("the Secret's .dockerconfigjson is not a Docker config with auths") from None
        return ""


def _registry(name: str) -> str:
    return re.sub(r"^(index|registry-1)\.(?=docker\.io$)", "", name.rpartition("://")[2].partition("/")[0])


def checked_url(url: str, *schemes: str) -> str:
    """Raises UserError. Returns the host, with its port."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in schemes and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UserError(
            f"the source's URL must begin with {' or '.join(f'{s}://' for s in schemes)} and a host"
        )
    if parts.password or (parts.username and parts.scheme != "ssh"):
        raise UserError("the source's URL holds credentials; put them into its Secret")
    return parts.netloc
