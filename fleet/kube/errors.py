"""What can go wrong with a request, as exceptions that callers tell apart."""

import re
from typing import Any

import orjson

from fleet.kube.kinds import Obj

WAY_OUT = "that cannot change in place: undo it, rename the object, or delete it to have it created anew"

_IMMUTABLE = re.compile(
    r"\b(is|are) immutable|\b(may not|cannot) (be )?change|updates to statefulset spec for fields other"
)
_VALUE = re.compile(r"(?:Invalid|Duplicate|Unsupported) value: ")
_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[][{}()]|[:,] ')
_LONGEST_VALUE = 120


class KubeError(Exception):
    """A request failed."""

    may_have_landed: bool = False
    """Whether the server may have carried out the request, or may still do so."""


class Unreachable(KubeError):
    """No whole answer came. `sent` is False only if nothing left this process."""

    def __init__(self, message: str, sent: bool = True) -> None:
        super().__init__(message)
        self.sent = self.may_have_landed = sent


class UnknownKind(KubeError):
    """Discovery does not list a kind. That does not prove that it is absent."""


class Unlisted(KubeError):
    """A kind has failed to be listed for longer than a blip lasts."""


class ApiError(KubeError):
    """The server answered with a failure."""

    def __init__(
        self,
        code: int,
        reason: str = "",
        message: str = "",
        details: Obj | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(code, reason, message)
        self.code = code
        self.reason = reason
        self.message = message or f"the server answered with status {code}"
        self.details = details or {}
        self.retry_after = retry_after
        self.may_have_landed = code >= 500

    def __str__(self) -> str:
        return self.message

    @property
    def is_immutable(self) -> bool:
        """Whether it refuses a change that only a new object can have."""
        return self.code == 422 and _IMMUTABLE.search(self.message) is not None

    def caused_by(self, reason: str) -> bool:
        """Whether the Status lists this cause, such as `NamespaceTerminating`."""
        return any(cause.get("reason") == reason for cause in self.details.get("causes") or ())


class NotFound(ApiError):
    """The object, its namespace or the whole path is missing."""

    plural = ""
    """The resource that was asked for, where the client knows it."""

    def names(self, name: str) -> bool:
        """Whether the server says that this very object is missing."""
        if self.reason != "NotFound" or not name or self.details.get("name") != name:
            return False
        # An object can have the same name as its missing namespace.
        return self.details.get("kind") != "namespaces" or self.plural == "namespaces"


class Conflict(ApiError):
    """A precondition failed, or the object already exists."""


class Gone(ApiError):
    """The server no longer has that resourceVersion."""


class Unauthorized(ApiError):
    """The credentials were not accepted, or could not be renewed."""


class Forbidden(ApiError):
    """Authorization or admission said no."""


class Invalid(ApiError):
    """The request is malformed or too large, or the object fails validation."""


class Throttled(ApiError):
    """The server is too busy, and stayed so for as long as the client waited."""


_BY_CODE: dict[int, type[ApiError]] = {
    400: Invalid,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    413: Invalid,
    422: Invalid,
    429: Throttled,
}


def from_status(status: Obj, code: int = 500, retry_after: float | None = None) -> ApiError:
    """The exception for a Status object."""
    code = status.get("code") or code
    details = status.get("details") or {}
    if retry_after is None:
        retry_after = details.get("retryAfterSeconds")
    message = status.get("message", "")
    if code == 422 and isinstance(message, str):
        message = _without_long_values(message)
    error = _BY_CODE.get(code, ApiError)(code, status.get("reason", ""), message, details, retry_after)
    if error.is_immutable:
        error.message += f"; {WAY_OUT}"
    return error


def _without_long_values(message: str) -> str:
    """The server quotes a value before it says what is wrong with it, be that a whole Pod template.

    None is cut short, since a part of a secret is harder to recognise than the whole.
    """
    kept, start = "", 0
    while found := _VALUE.search(message, start):
        end = _end_of_value(message, found.end())
        value = message[found.end() : end]
        kept += message[start : found.end()] + (value if len(value) <= _LONGEST_VALUE else "...")
        start = end
    return kept + message[start:]


def _end_of_value(message: str, start: int) -> int:
    """It is JSON, or Go's syntax from an older server. `start` if its brackets are never closed."""
    depth = 0
    for token in _TOKEN.finditer(message, start):
        depth += (token[0] in "[{(") - (token[0] in "]})")
        if depth < 0 or (depth == 0 and token[0] in (": ", ", ")):
            return token.start()
    return start if depth else len(message)


def from_response(code: int, body: bytes, retry_after: str = "") -> ApiError:
    """The exception for a failed response. Proxies, and the server's outer layers, answer in plain text."""
    status: Any
    try:
        status = orjson.loads(body)
    except orjson.JSONDecodeError:
        status = None
    if 300 <= code < 400:
        status = {"message": f"the server answered with a redirect ({code}), which Fleet does not follow"}
    elif not isinstance(status, dict) or status.get("kind") != "Status":
        status = {"message": one_line(body[:200].decode(errors="replace"))}
    return from_status(status, code, float(retry_after) if retry_after.isdecimal() else None)


def one_line(text: str) -> str:
    """Other people's text, without line breaks or anything that a terminal would act on."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())
