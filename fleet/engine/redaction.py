"""Keeps the values of input Secrets out of what a synthesizer says."""

import base64
import binascii
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from fleet.kube.kinds import Obj

BLANK = "[redacted]"

_RUN = 12
"""So many bytes in common with a secret are blanked, which catches one that was cut, wrapped or escaped."""
_SHORTEST_LINE = 6
_THOROUGH_BYTES = 32 * 1024
_MOST_SECRETS, _MOST_BYTES = 2000, 256 * 1024
_BLOCK = re.compile(b".{%d}" % _RUN, re.DOTALL)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def secret_values(inputs: Iterable[Obj]) -> list[bytes]:
    """The decoded values of the Secrets among the inputs."""
    values: list[bytes] = []
    for obj in inputs:
        if obj.get("kind") != "Secret" or obj.get("apiVersion", "v1") != "v1":
            continue
        values += (str(text).encode() for text in (obj.get("stringData") or {}).values())
        for encoded in (obj.get("data") or {}).values():
            try:
                values.append(base64.b64decode(str(encoded or ""), validate=True))
            except (binascii.Error, ValueError):
                values.append(str(encoded).encode())
    return [value for value in dict.fromkeys(values) if value]


def redact(text: str, secrets: Sequence[bytes]) -> str:
    return Redactor(secrets).head(text, len(text))


class Redactor:
    """Makes untrusted text fit to show: bounded, printable and without the secrets.

    The secrets are looked for a little beyond the cut, so that none is left half shown.
    """

    def __init__(self, secrets: Sequence[bytes]) -> None:
        self._secrets = secrets

    def head(self, text: str, limit: int) -> str:
        shown = self._show(b"", _encode(text[:limit]), _encode(text[limit : limit + _RUN]))
        return shown + "..." if len(text) > limit else shown

    def middle(self, text: str, start: int, limit: int) -> str:
        end = start + limit
        parts = text[max(start - _RUN, 0) : start], text[start:end], text[end : end + _RUN]
        return "..." * (start > 0) + self._show(*map(_encode, parts)) + "..." * (len(text) > end)

    def tail(self, data: bytes, limit: int) -> str:
        shown = self._show(data[-limit - _RUN : -limit], data[-limit:], b"")
        return "..." + shown if len(data) > limit else shown

    def _show(self, before: bytes, body: bytes, after: bytes) -> str:
        if self._secrets and body:
            hidden = self._hidden(before + body + after)[len(before) : len(before) + len(body)]
            runs = re.finditer(b"\x00+|\x01+", hidden)
            body = b"".join(BLANK.encode() if run[0][0] else body[run.start() : run.end()] for run in runs)
        return _UNPRINTABLE.sub("", _COLOUR.sub("", body.decode(errors="replace")))

    def _hidden(self, data: bytes) -> bytearray:
        """One for each byte that belongs to a secret, zero for the others."""
        if len(self._secrets) > _MOST_SECRETS or sum(map(len, self._secrets)) > _MOST_BYTES:
            # Searching for so much would hold up the event loop.
            return bytearray(b"\x01" * len(data))
        hidden = bytearray(len(data))
        for length, pieces in self._pieces.items():
            for at in range(len(data) - length + 1):
                if data[at : at + length] in pieces:
                    hidden[at : at + length] = b"\x01" * length
        return hidden

    @cached_property
    def _pieces(self) -> dict[int, set[bytes]]:
        """What to blank, by length. Of very long secrets only consecutive blocks are kept, not every run."""
        pieces: dict[int, set[bytes]] = {}
        budget = _THOROUGH_BYTES
        for form in sorted({form for secret in self._secrets for form in _forms(secret) if form}, key=len):
            found = pieces.setdefault(min(len(form), _RUN), set())
            found.add(form[-_RUN:])
            budget -= len(form)
            for offset in range(_RUN if budget >= 0 else 1):
                found.update(_BLOCK.findall(form, offset))
        return pieces


def _forms(secret: bytes) -> Iterator[bytes]:
    """The ways in which a program is likely to print a secret."""
    yield secret
    for value in {secret, secret.strip()}:
        encoded = base64.b64encode(value)
        yield from (value, encoded)
        if len(value) >= _SHORTEST_LINE:
            # Inside a longer text, base64 depends on the offset, and its two ends on the neighbours.
            yield encoded[: len(value) * 4 // 3]
            yield from (base64.b64encode(value[skip:])[: (len(value) - skip) * 4 // 3] for skip in (1, 2))
    if len(secret) <= _THOROUGH_BYTES:
        yield base64.urlsafe_b64encode(secret)
        yield repr(secret)[2:-1].encode()
        with suppress(UnicodeDecodeError):
            for ascii_only in (True, False):
                yield json.dumps(secret.decode(), ensure_ascii=ascii_only)[1:-1].encode()
        yield from (
            line for line in map(bytes.strip, secret.splitlines()) if _SHORTEST_LINE <= len(line) < _RUN
        )


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")
