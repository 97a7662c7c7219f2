"""Leases as typed values. Every write is conditional on the state that it was made from."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Final

from fleet.kube.client import Client
from fleet.kube.errors import Unreachable
from fleet.kube.kinds import LEASE, Obj

LABEL: Final = "fleet.reconciler/lease"
NOTE: Final = "fleet.reconciler/note"
VERBS: Final = ("get", "list", "create", "patch", "delete")


@dataclass(frozen=True, slots=True)
class Lease:
    name: str
    holder: str
    duration: int
    renewed: float
    """Wall time on the holder's clock. Others may only rely on whether it changes."""
    note: str = ""
    uid: str = ""
    version: str = ""


def went_back(known: Lease | None, found: Lease | None) -> bool:
    """Whether a later read shows an earlier state. Only a restore of etcd does that.

    It shows whatever the revisions have done since, because a holder writes its Lease every few seconds.
    """
    if known is None or found is None:
        return False
    same_term = (found.uid, found.holder) == (known.uid, known.holder)
    return int(found.version) < int(known.version) or (same_term and found.renewed < known.renewed)


class Leases:
    """Fleet's Leases in one namespace. No request takes longer than `timeout`."""

    def __init__(self, client: Client, namespace: str, timeout: float) -> None:
        self._client = client
        self._namespace = namespace
        self._timeout = timeout

    async def list(self) -> list[Lease]:
        """One consistent snapshot."""
        async with self._deadline():
            found = await self._client.items(LEASE, namespace=self._namespace, labels=LABEL)
        return [_parse(obj) for obj in found]

    async def find(self, name: str) -> Lease | None:
        async with self._deadline():
            obj = await self._client.find(LEASE, self._namespace, name)
        return _parse(obj) if obj else None

    async def create(self, lease: Lease) -> Lease:
        async with self._deadline():
            return _parse(await self._client.create(LEASE, self._body(lease), timeout=self._timeout))

    async def update(self, lease: Lease) -> Lease:
        # A patch, because the API server lets a PUT create a Lease, and a deleted one must stay deleted.
        body = self._body(lease)
        body["metadata"]["resourceVersion"] = lease.version
        async with self._deadline():
            obj = await self._client.patch(LEASE, self._namespace, lease.name, body, timeout=self._timeout)
        return _parse(obj)

    async def delete(self, lease: Lease) -> None:
        async with self._deadline():
            await self._client.delete(
                LEASE, self._namespace, lease.name, resource_version=lease.version, timeout=self._timeout
            )

    def _body(self, lease: Lease) -> Obj:
        renewed = datetime.fromtimestamp(lease.renewed, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return {
            "apiVersion": LEASE.api_version,
            "kind": LEASE.kind,
            "metadata": {
                "name": lease.name,
                "namespace": self._namespace,
                "labels": {LABEL: "true"},
                "annotations": {NOTE: lease.note},
            },
            "spec": {
                "holderIdentity": lease.holder,
                "leaseDurationSeconds": lease.duration,
                "renewTime": renewed,
            },
        }

    @asynccontextmanager
    async def _deadline(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._timeout):
                yield
        except TimeoutError:
            raise Unreachable(f"no answer within {self._timeout:.1f}s", sent=True) from None


def _parse(obj: Obj) -> Lease:
    metadata, spec = obj["metadata"], obj.get("spec") or {}
    renewed = spec.get("renewTime") or spec.get("acquireTime")
    return Lease(
        name=metadata["name"],
        holder=spec.get("holderIdentity") or "",
        duration=spec.get("leaseDurationSeconds") or 15,
        renewed=datetime.fromisoformat(renewed).timestamp() if renewed else 0.0,
        note=(metadata.get("annotations") or {}).get(NOTE, ""),
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
    )
