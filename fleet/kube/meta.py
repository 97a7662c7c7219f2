"""Object metadata, typed and without the parts that Fleet never reads."""

from datetime import datetime

import msgspec


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel", gc=False):
    """The base of every typed part of an object. Unknown fields are dropped when it is parsed."""


class OwnerReference(Record, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False
    block_owner_deletion: bool = False


class Meta(Record, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def deleting(self) -> bool:
        return self.deletion_timestamp is not None

    def controller(self, kind: str) -> OwnerReference | None:
        """The reference to the object of this kind that controls this one."""
        return next((ref for ref in self.owner_references if ref.controller and ref.kind == kind), None)


class Partial(Record, frozen=True):
    """An object of which only the metadata matters. Typed objects extend it."""

    metadata: Meta = Meta()
