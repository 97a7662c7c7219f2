"""Keeps the values of Secrets out of statuses, Events, logs and diffs, for every controller."""

import base64
import binascii
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from fleet.kube.documents import DocumentError, parse_documents
from fleet.kube.kinds import Obj

BLANK = "[redacted]"

_RUN = 12
"""So many bytes in common with a secret are blanked, which catches one that was cut, wrapped or escaped."""
_SHORT = 4
"""Anything shorter is blanked only where it stands by itself, and not inside a word, a name or a number."""
_SHORTEST_IN_BASE64 = 6
_THOROUGH_BYTES = 32 * 1024
_MOST_SECRETS, _MOST_BYTES = 2000, 256 * 1024
_BLOCK = re.compile(b".{%d}" % _RUN, re.DOTALL)
_SHORT_SETTING = re.compile(rb"""[\w"']: +["']?([^\s"',{}]{6,11})(?![^\s"',}])""")
"""A value in a Secret that is a whole values file. A chart prints it without what stands around it."""
_JOINED_AFTER = re.compile(rb"[.-]?[A-Za-z0-9]|(;[0-9]+)+m")
_JOINED_BEFORE = re.compile(rb"[A-Za-z0-9][.-]?\Z")
_ESCAPE_BEFORE = re.compile(rb"(\\[a-z]|(\\x|\\u..|%)[0-9A-Fa-f]{2}|\[[0-9;]*m)\Z")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def secret_values(inputs: Iterable[Obj]) -> list[bytes]:
    """The decoded values of the Secrets among the inputs."""
    values: list[bytes] = []
    for obj in inputs:
        if obj.get("kind") != "Secret" or obj.get("apiVersion", "v1") != "v1":
            continue
        values += (_bytes(text) for text in _values(obj.get("stringData")))
        for encoded in _values(obj.get("data")):
            try:
                values.append(base64.b64decode(_bytes(encoded), validate=True))
            except binascii.Error:
                values.append(_bytes(encoded))
            if isinstance(encoded, bytes):  # In a manifest of a user's controller, it is yet to be encoded.
                values.append(encoded)
    return [value for value in dict.fromkeys(values) if value]


def _values(field: object) -> Iterator[object]:
    """Also of a malformed Secret, whose values are the likeliest to be quoted in an error."""
    if isinstance(field, dict | list):
        for member in field.values() if isinstance(field, dict) else field:
            yield from _values(member)
    elif field is not None:
        yield field


def _bytes(value: object) -> bytes:
    return value if isinstance(value, bytes) else _encode(str(value))


class Redactor:
    """Makes untrusted text fit to show: bounded, printable and without the secrets.

    The secrets are looked for a little beyond the cut, so that none is left half shown.
    """

    def __init__(self, secrets: Sequence[bytes] = (), *, bounded: bool = True) -> None:
        """If `bounded`, all text is withheld when there is too much to look for."""
        self._secrets = dict.fromkeys(secrets)
        self._bounded = bounded

    def learn(self, obj: Obj) -> None:
        """Keep this object's values out too, if it is a Secret."""
        if fresh := [value for value in secret_values([obj]) if value not in self._secrets]:
            self._secrets |= dict.fromkeys(fresh)
            vars(self).pop("_pieces", None)

    def blank(self, text: str) -> str:
        """The whole text, changed in nothing but the secrets."""
        if not (self._secrets and text):
            return text
        data = _encode(text)
        blanked = self._blanked(b"", data, b"")
        return text if blanked == data else blanked.decode(errors="replace")

    def head(self, text: str, limit: int) -> str:
        shown = self._show(b"", _encode(text[:limit]), _encode(text[limit : limit + _RUN]))
        return shown + "..." if len(text) > limit else shown

    def ends(self, text: str, limit: int) -> str:
        """For an error, whose subject comes first and whose cause often comes last."""
        if len(text) <= limit:
            return self.head(text, limit)
        half = limit // 2
        return self.head(text, half) + self.middle(text, len(text) - half, half).removeprefix("...")

    def middle(self, text: str, start: int, limit: int) -> str:
        end = start + limit
        parts = text[max(start - _RUN, 0) : start], text[start:end], text[end : end + _RUN]
        return "..." * (start > 0) + self._show(*map(_encode, parts)) + "..." * (len(text) > end)

    def tail(self, data: bytes, limit: int) -> str:
        shown = self._show(data[-limit - _RUN : -limit], data[-limit:], b"")
        return "..." + shown if len(data) > limit else shown

    def _show(self, before: bytes, body: bytes, after: bytes) -> str:
        if self._secrets and body:
            body = self._blanked(before, body, after)
        return _UNPRINTABLE.sub("", _COLOUR.sub("", body.decode(errors="replace")))

    def _blanked(self, before: bytes, body: bytes, after: bytes) -> bytes:
        hidden = self._hidden(before + body + after)[len(before) : len(before) + len(body)]
        runs = re.finditer(b"\x00+|\x01+", hidden)
        return b"".join(BLANK.encode() if run[0][0] else body[run.start() : run.end()] for run in runs)

    def _hidden(self, data: bytes) -> bytearray:
        """One for each byte that belongs to a secret, zero for the others."""
        if self._bounded and (
            len(self._secrets) > _MOST_SECRETS or sum(map(len, self._secrets)) > _MOST_BYTES
        ):
            # Searching for so much would hold up the event loop.
            return bytearray(b"\x01" * len(data))
        hidden = bytearray(len(data))
        for length, pieces in self._pieces.items():
            for at in range(len(data) - length + 1):
                if data[at : at + length] in pieces and (
                    length >= _SHORT or _is_alone(data, at, at + length)
                ):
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


def _is_alone(data: bytes, start: int, end: int) -> bool:
    """An escape such as `\\n`, `%20` or a colour ends in a letter or a digit, but joins nothing."""
    if _JOINED_AFTER.match(data, end):
        return False
    near = max(start - 2 * _RUN, 0)
    return not _JOINED_BEFORE.search(data, near, start) or bool(_ESCAPE_BEFORE.search(data, near, start))


def _forms(secret: bytes) -> Iterator[bytes]:
    """The ways in which a program is likely to print a secret."""
    yield secret
    for value in {secret, secret.strip()}:
        encoded = base64.b64encode(value)
        yield from (value, encoded)
        if len(value) >= _SHORTEST_IN_BASE64:
            # Inside a longer text, base64 depends on the offset, and its two ends on the neighbours.
            yield encoded[: len(value) * 4 // 3]
            yield from (base64.b64encode(value[skip:])[: (len(value) - skip) * 4 // 3] for skip in (1, 2))
    if len(secret) <= _THOROUGH_BYTES:
        yield base64.urlsafe_b64encode(secret)
        yield repr(secret)[2:-1].encode()
        with suppress(UnicodeDecodeError):
            yield repr(secret.decode())[1:-1].encode()
            for ascii_only in (True, False):
                yield json.dumps(secret.decode(), ensure_ascii=ascii_only)[1:-1].encode()
        yield from (line for line in map(bytes.strip, secret.splitlines()) if _SHORT <= len(line) < _RUN)
        yield from _SHORT_SETTING.findall(secret)
        yield from _short_strings(secret)


def _short_strings(secret: bytes) -> list[bytes]:
    """Those of a Secret that is a whole YAML or JSON file, however they are quoted there."""
    try:
        documents = parse_documents(secret, "") if b":" in secret and len(secret) <= _MOST_BYTES else []
    except DocumentError:
        return []
    strings = (_encode(value) for value in _values(documents) if isinstance(value, str))
    return [string for string in strings if _SHORT <= len(string) < _RUN]


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")
