"""A serving certificate from files that are replaced while the server runs, as a mounted Secret's are."""

import logging
import ssl
from pathlib import Path

from fleet.errors import UserError

log = logging.getLogger(__name__)


class Certificates:
    """Looks at the files at each handshake. While they are no valid pair, the last one that was stays."""

    def __init__(self, folder: Path) -> None:
        self._files = (folder / "tls.crt", folder / "tls.key")
        self._seen = self._stamp()
        try:
            self.context = self._current = self._load()
        except OSError as error:
            raise UserError(f"--webhook-cert-dir: {self._problem(error)}") from None
        self.context.sni_callback = self._handshake

    def _handshake(self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _: object) -> None:
        stamp = self._stamp()
        if stamp != self._seen:
            self._seen = stamp
            try:
                self._current = self._load()
                log.info("Loaded the webhook's new certificate")
            except OSError as error:
                log.warning("Keeping the webhook's certificate: %s", self._problem(error))
        connection.context = self._current

    def _stamp(self) -> list[tuple[int, int, int]]:
        try:
            return [(stat.st_ino, stat.st_ctime_ns, stat.st_size) for stat in map(Path.stat, self._files)]
        except OSError:
            return []

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
        context.load_cert_chain(*self._files, password="")
        return context

    def _problem(self, error: OSError) -> str:
        certificate, key = self._files
        if isinstance(error, ssl.SSLError):
            return f"{certificate} and {key.name} are not a PEM certificate and its unencrypted key"
        return f"cannot read {certificate} and {key.name}: {str(error.strerror).lower()}"
