"""What Fleet's containers in a synthesis Pod run: `fetch` before the synthesizer, and `deliver` after it.

It starts twice for each synthesis, so it imports little. It never prints what it carries.

A message is a line of JSON, followed by as many bytes as its `sizes` add up to. A connection carries one
message each way.
"""

import hashlib
import json
import os
import shutil
import socket
import ssl
import stat
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fleet.compositions.runners.limits import MAX_OUTPUT_BYTES

VERSION = 1
SHARED = Path("/.fleet")
TICKET = Path("/.fleet-ticket/ticket")
SHELL = "busybox"
MAX_STDERR_BYTES = 64 * 1024
MAX_LINE_BYTES = 1024
KILLED = 128 + 9

_CONNECT_SECONDS = 5
"""A new Pod's network policy can take a moment to come into force."""
_SILENCE_SECONDS = 30


class TransferError(Exception):
    pass


def header(parts: Sequence[bytes | bytearray] = (), **fields: Any) -> bytes:
    return json.dumps(fields | {"sizes": [len(part) for part in parts]}).encode() + b"\n"


def copy_shell(mode: int) -> None:
    if not (shell := shutil.which(SHELL)):
        raise TransferError(f"there is no {SHELL} on the PATH; --synthesis-image must be Fleet's image")
    shutil.copyfile(shell, SHARED / SHELL)
    (SHARED / SHELL).chmod(mode)


def _fetch(ticket: dict[str, Any]) -> int:
    copy_shell(0o555)
    (SHARED / "tmp").mkdir()
    for name in ("stdout", "stderr"):
        os.mkfifo(SHARED / f"{name}.pipe")
    for name, content in zip(("variables", "stdin"), exchange(ticket, verb="fetch"), strict=True):
        (SHARED / name).write_bytes(content)
    return 0


def _deliver(ticket: dict[str, Any]) -> int:
    status = int(_read("status", 8))
    parts = _read("stdout", MAX_OUTPUT_BYTES + 1), _read("stderr", MAX_STDERR_BYTES)
    exchange(ticket, parts, verb="deliver", status=status)
    print(f"The synthesizer ended with status {status}.")
    return status


def _read(name: str, limit: int) -> bytes:
    """The synthesizer could have left a link to the ticket in the file's place."""
    with os.fdopen(os.open(SHARED / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise TransferError(f"the synthesizer replaced {SHARED / name}")
        return file.read(limit)


def exchange(ticket: dict[str, Any], parts: Sequence[bytes] = (), **fields: Any) -> list[bytes]:
    with connect(ticket) as connection, connection.makefile("rb") as stream:
        for piece in (header(parts, token=ticket["token"], **fields), *parts):
            connection.sendall(piece)
        if not (line := stream.readline(MAX_LINE_BYTES)):
            raise TransferError("the shard refused the token: it was used already, or the synthesis is over")
        sizes = json.loads(line)["sizes"]
        received = [stream.read(size) for size in sizes]
    if list(map(len, received)) != sizes:
        raise TransferError("the shard hung up halfway")
    return received


def connect(ticket: dict[str, Any]) -> ssl.SSLSocket:
    """Returns only a connection to the holder of the very certificate that the ticket names."""
    connection = tls_context().wrap_socket(connect_tcp(ticket["host"], ticket["port"]))
    try:
        check_certificate(ticket, connection.getpeercert(binary_form=True))
    except TransferError:
        connection.close()
        raise
    return connection


def tls_context() -> ssl.SSLContext:
    """It accepts any certificate, so `check_certificate` must follow."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def check_certificate(ticket: dict[str, Any], certificate: bytes | None) -> None:
    if hashlib.sha256(certificate or b"").hexdigest() != ticket["certificate"]:
        raise TransferError(f"what answers at {ticket['host']} is not the shard that started this Pod")


def connect_tcp(host: str, port: int) -> socket.socket:
    deadline = time.monotonic() + _CONNECT_SECONDS
    while True:
        try:
            plain = socket.create_connection((host, port), timeout=_CONNECT_SECONDS / 2)
        except OSError as error:
            if time.monotonic() > deadline:
                raise TransferError(
                    f"cannot reach the shard at {host}, port {port} ({error.strerror or error}); "
                    "check --synthesis-address and the network policies"
                ) from None
            time.sleep(0.2)
        else:
            plain.settimeout(_SILENCE_SECONDS)
            return plain


def main(verb: Callable[[dict[str, Any]], int]) -> int | str:
    try:
        ticket = json.loads(TICKET.read_bytes())
        if ticket["version"] != VERSION:
            raise TransferError("--synthesis-image holds another version of Fleet than the shard runs")
        return verb(ticket)
    except (TransferError, OSError) as error:
        return str(error)
    except ValueError:
        return "the synthesizer's exit status, or the shard's answer, is damaged"


if __name__ == "__main__":
    sys.exit(main({"fetch": _fetch, "deliver": _deliver}[sys.argv[1]]))
