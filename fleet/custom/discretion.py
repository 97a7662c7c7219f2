"""What may be said of a reconcile in logs, Events and conditions."""

import base64
import binascii
import traceback
from contextlib import suppress
from pathlib import Path

from fleet.custom.errors import Misuse, NotOwned, PermanentError
from fleet.engine.owned.writing import Refused
from fleet.kube.errors import KubeError, one_line
from fleet.kube.kinds import Obj

_SHORTEST = 4
"""To blank a value such as `1` would garble every message, and give the value away by doing so."""
_MEANT_TO_BE_READ = (PermanentError, NotOwned, Misuse, Refused, KubeError)
_FRAMES = 4
_LONGEST = 1000
_OWN_CODE = Path(__file__).parent


def is_bug(error: BaseException) -> bool:
    """Whether it is none of the failures that a correct controller meets with."""
    return not isinstance(error, _MEANT_TO_BE_READ)


class Discretion:
    """Remembers the Secrets that pass through one reconcile, to keep their values out of what it says."""

    def __init__(self) -> None:
        self._values: set[str] = set()

    def notice(self, obj: Obj) -> None:
        if obj.get("kind") != "Secret":
            return
        for field in ("data", "stringData"):
            values = obj.get(field)
            for value in map(str, values.values() if isinstance(values, dict) else ()):
                self._values |= {value, base64.b64encode(value.encode(errors="replace")).decode()}
                with suppress(binascii.Error, ValueError):
                    raw = base64.b64decode(value, validate=True)
                    self._values |= {raw.decode(errors="replace"), repr(raw)[2:-1]}

    def blank(self, text: str) -> str:
        forms = {
            form.strip() for value in self._values for form in (value, repr(value)[1:-1], *value.splitlines())
        }
        for form in sorted(forms, key=len, reverse=True):
            if len(form) >= _SHORTEST:
                text = text.replace(form, "[redacted]")
        return one_line(text)

    def describe(self, error: BaseException) -> str:
        """For an Event, which tenants can read. A bug's text could quote anything, so it is left out."""
        return f"{type(error).__name__} at {_places(error)}" if is_bug(error) else self.blank(str(error))

    def trace(self, error: BaseException) -> str:
        """For the log."""
        text = "".join(traceback.format_exception_only(error))
        return f"{self.blank(text)[:_LONGEST]} (at {_places(error)})"


def _places(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not Path(frame.filename).is_relative_to(_OWN_CODE)] or frames
    places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in theirs]
    if len(places) > _FRAMES:
        places[_FRAMES - 1 : -1] = ["..."]
    return " > ".join(places)
