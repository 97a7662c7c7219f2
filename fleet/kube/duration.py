"""Durations as Go writes them: `90s`, `1h30m`, `1.5ms`."""

import re
from decimal import Decimal

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_TERM = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})")
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_TERM.pattern})+)")
_MAX_LENGTH = 64


def parse_duration(text: str) -> float:
    """The duration in seconds. As in Go, it can be negative and is at most about 292 years."""
    if len(text) > _MAX_LENGTH or not _DURATION.fullmatch(text):
        raise ValueError(f"{text[:_MAX_LENGTH]!r} is not a duration such as 500ms, 90s or 1h30m")
    total = sum(int(Decimal(number) * _NANOSECONDS[unit]) for number, unit in _TERM.findall(text))
    if total >= 2**63:
        raise ValueError(f"{text!r} is longer than the longest duration, 292 years")
    return (-total if text[0] == "-" else total) / 10**9


def format_duration(seconds: float) -> str:
    """The duration without its zero parts, such as `1h30m`. `parse_duration` and Go both read it."""
    total = round(abs(seconds) * 10**9)
    if total == 0:
        return "0s"
    sign = "-" if seconds < 0 else ""
    if total < _NANOSECONDS["s"]:
        return f"{sign}{Decimal(total) / _NANOSECONDS['ms']:f}ms"
    hours, rest = divmod(total, _NANOSECONDS["h"])
    minutes, rest = divmod(rest, _NANOSECONDS["m"])
    parts = ((Decimal(hours), "h"), (Decimal(minutes), "m"), (Decimal(rest) / _NANOSECONDS["s"], "s"))
    return sign + "".join(f"{number:f}{unit}" for number, unit in parts if number)


def format_roughly(seconds: float) -> str:
    """As exact as a person needs it."""
    seconds = max(seconds, 0)
    return format_duration(round(seconds) if seconds < 3600 else round(seconds / 60) * 60)
