"""A map from one value to many, which forgets a value when nothing is left under it."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)

_FEW = 8
"""Most keys have one value, and a tuple takes a quarter of a dict's memory."""


class Index(Generic[K, V]):
    def __init__(self) -> None:
        self._values: dict[K, tuple[V, ...] | dict[V, None]] = {}

    def __getitem__(self, key: K) -> list[V]:
        return list(self._values.get(key, ()))

    def __contains__(self, key: K) -> bool:
        return key in self._values

    def keys(self) -> list[K]:
        return list(self._values)

    def move(self, value: V, old: Iterable[K], new: Iterable[K]) -> None:
        for key in old:
            self._remove(key, value)
        for key in new:
            self._add(key, value)

    def _add(self, key: K, value: V) -> None:
        values = self._values.get(key, ())
        if isinstance(values, dict):
            values[value] = None
        elif value not in values:
            values = (*values, value)
            self._values[key] = values if len(values) <= _FEW else dict.fromkeys(values)

    def _remove(self, key: K, value: V) -> None:
        values = self._values.get(key, ())
        if value not in values:
            return
        if len(values) == 1:
            del self._values[key]
        elif isinstance(values, dict):
            del values[value]
        else:
            self._values[key] = tuple(each for each in values if each != value)
