"""Which notices have been posted: a ConfigMap in the fleet's namespace, so that no restart repeats one."""

import base64
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from typing import Final

from fleet.kube.client import Client
from fleet.kube.kinds import CONFIG_MAP
from fleet.notifications.notices import ID_BYTES

NAME: Final = "fleet-notified"
MOST: Final = 170_000
"""As many as fit into a ConfigMap."""


class Ledger:
    """Only the duty writes it, and the fence of its shard keeps a former owner from doing so."""

    def __init__(self, client: Client, namespace: str, memory: float) -> None:
        """A notice is forgotten once it has been absent for `memory` seconds. No move takes so long."""
        self._client, self._namespace, self._memory = client, namespace, memory
        self._last_seen: dict[bytes, float] = {}
        self._is_loaded = False
        self._is_saved = True

    def __contains__(self, notice: bytes) -> bool:
        return notice in self._last_seen

    async def load(self, now: float) -> None:
        if self._is_loaded:
            return
        found = await self._client.find(CONFIG_MAP, self._namespace, NAME) or {}
        with suppress(KeyError):
            data = base64.b64decode(found["binaryData"]["v1"])
            self._last_seen = {data[at : at + ID_BYTES]: now for at in range(0, len(data), ID_BYTES)}
        self._is_loaded = True

    def review(self, present: Collection[bytes], now: float) -> None:
        """To forget is worth no write of its own."""
        self._last_seen = {
            notice: now if notice in present else seen
            for notice, seen in self._last_seen.items()
            if notice in present or now - seen < self._memory
        }

    def add(self, notices: Iterable[bytes], now: float) -> None:
        self._last_seen |= dict.fromkeys(notices, now)
        self._is_saved = False

    async def save(self) -> None:
        if self._is_saved:
            return
        newest = sorted(self._last_seen, key=self._last_seen.__getitem__, reverse=True)
        obj = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": self._namespace, "name": NAME},
            "binaryData": {"v1": base64.b64encode(b"".join(islice(newest, MOST))).decode()},
        }
        # Not an apply, which would need the right to patch.
        if await self._client.find(CONFIG_MAP, self._namespace, NAME, metadata_only=True):
            await self._client.replace(CONFIG_MAP, obj)
        else:
            await self._client.create(CONFIG_MAP, obj)
        self._is_saved = True
