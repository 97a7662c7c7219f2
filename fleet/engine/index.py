"""A map from one value to many, which forgets a value when nothing is left under it."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class Index(Generic[K, V]):
    def __init__(self) -> None:
        self._values: dict[K, dict[V, None]] = {}

    def __getitem__(self, key: K) -> list[V]:
        return list(self._values.get(key, ()))

    def move(self, value: V, old: Iterable[K], new: Iterable[K]) -> None:
        for key in old:
            if values := self._values.get(key):
                values.pop(value, None)
                if not values:
                    del self._values[key]
        for key in new:
            self._values.setdefault(key, {})[value] = None
