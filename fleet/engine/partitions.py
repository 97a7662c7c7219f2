"""How roots are divided into partitions, and the selectors that find them."""

from collections.abc import Iterable
from typing import Final, NamedTuple
from zlib import crc32

from fleet.kube.meta import Meta

COUNT: Final = 1024
"""Stored in labels on every cluster that runs Fleet, so it never changes."""

CLUSTER: Final = COUNT
"""The extra partition that holds no objects, only the duties that exist once."""

LABEL: Final = "fleet.reconciler/partition"
SPREAD_LABEL: Final = "fleet.reconciler/spread"

_LABELS: Final = tuple(f"{partition:03x}" for partition in range(COUNT))
_PARTITIONS: Final = {value: partition for partition, value in enumerate(_LABELS)}

UNPARTITIONED: Final = f"{LABEL} notin ({','.join(_LABELS)})"
"""Selects objects whose label is missing or junk."""


class Key(NamedTuple):
    """Names a root: an object that a controller reconciles."""

    kind: str
    namespace: str
    name: str

    @property
    def tenant(self) -> str:
        return self.namespace or self.name

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


def partition_of(namespace: str, name: str, *, spread: bool = False) -> int:
    key = name if not namespace else f"{namespace}/{name}" if spread else namespace
    return crc32(key.encode()) % COUNT


def label_of(partition: int) -> str:
    return _LABELS[partition]


def parse_label(value: str | None) -> int | None:
    return _PARTITIONS.get(value or "")


def partition_on(meta: Meta) -> int:
    """The partition of a root in a shard's cache, which its label decides."""
    partition = parse_label(meta.labels.get(LABEL))
    assert partition is not None
    return partition


def selector(partitions: Iterable[int]) -> str:
    values = ",".join(_LABELS[partition] for partition in sorted(partitions))
    return f"{LABEL} in ({values})" if values else f"{LABEL},!{LABEL}"
