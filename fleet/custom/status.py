"""The status that one reconcile builds up, and the least patch that stores it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
import msgspec.inspect as types

from fleet.custom.errors import Misuse
from fleet.custom.model import without_nulls
from fleet.kube.kinds import Obj


class Draft:
    def __init__(self, fields: Mapping[str, types.Field], stored: Obj, *, keeps_empty: bool) -> None:
        """`keeps_empty` is false for built-in kinds, which store no zero, false or empty value."""
        self.stored = stored
        self._fields = fields
        self._keeps_empty = keeps_empty
        self._wanted = dict(stored)

    def set(self, name: str, value: Any) -> None:
        if name not in self._fields:
            raise Misuse(f"the status has no field {name}; it has: {', '.join(self._fields) or 'none'}")
        try:
            value = without_nulls(msgspec.to_builtins(value, str_keys=True))
        except TypeError as error:
            raise Misuse(f"status.{name} is not JSON: {error}") from None
        stored_as = self._fields[name].encode_name
        if value is None or not (value or self._keeps_empty or stored_as in self.stored):
            self._wanted.pop(stored_as, None)
        else:
            self._wanted[stored_as] = value

    def set_condition(self, condition: Obj, now: datetime) -> None:
        """Other conditions stay as they are, and this one keeps its time unless its status changes."""
        conditions = list(self._wanted.get("conditions") or ())
        old: Obj = next(
            (c for c in self.stored.get("conditions") or () if c.get("type") == condition["type"]), {}
        )
        since = old.get("lastTransitionTime") if old.get("status") == condition["status"] else None
        new = condition | {"lastTransitionTime": since or now.strftime("%Y-%m-%dT%H:%M:%SZ")}
        if not self._keeps_empty:
            # Many built-in kinds have no observedGeneration here, and some have fields of their own.
            new = {key: value for key, value in (old | new).items() if value or key in old}
            if "observedGeneration" not in old:
                new.pop("observedGeneration", None)
        at = next((i for i, c in enumerate(conditions) if c.get("type") == new["type"]), len(conditions))
        conditions[at : at + 1] = [new]
        self.set("conditions", conditions)

    def acknowledge(self, generation: int) -> None:
        if "observed_generation" in self._fields:
            self.set("observed_generation", generation)

    def patch(self) -> Obj:
        """Empty if there is nothing to write."""
        return merge_patch(self.stored, self._wanted)


def merge_patch(old: Obj, new: Obj) -> Obj:
    patch: Obj = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if inner := merge_patch(old[key], value):
                patch[key] = inner
        elif key not in old or old[key] != value:
            patch[key] = value
    return patch
