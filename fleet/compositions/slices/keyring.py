"""The keys that slices are sealed with: the entries of one Secret in Fleet's namespace."""

import asyncio
import base64
import hashlib
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from fleet.engine.informer import Informer
from fleet.kube.client import Client
from fleet.kube.errors import Conflict, KubeError, NotFound
from fleet.kube.kinds import NAMESPACE, SECRET, Obj

if TYPE_CHECKING:  # The library takes 6 MB, so it is loaded with the first Secret.
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

log = logging.getLogger(__name__)

NAME = "fleet-sealing-key"
KEY_BYTES = 32

Keys = tuple["AESGCM", ...]
"""Each of them opens, and the first seals."""


def keys_in(secret: Obj | None) -> Keys:
    """There are several once a backup has been applied over the key that replaced it."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    entries = sorted((secret or {}).get("data", {}).items(), reverse=True)
    values = (base64.b64decode(value or "") for _, value in entries)
    return tuple(AESGCM(hashlib.sha256(value).digest()) for value in values if len(value) >= KEY_BYTES)


class Keyring:
    """Asks the server nothing before it is first needed. From then on it follows the Secret."""

    def __init__(self, client: Client, namespace: str, on_change: Callable[[], None]) -> None:
        self._client = client
        self._namespace = namespace
        self._needed = asyncio.Event()
        self._turn = asyncio.Lock()
        self._cache = Informer(
            client,
            SECRET,
            lambda obj, _: keys_in(obj),
            lambda *_: on_change(),
            namespace=namespace,
            fields=f"metadata.name={NAME}",
        )

    async def run(self) -> None:
        await self._needed.wait()
        await self._cache.run()

    @property
    def known(self) -> Keys:
        """They may be behind, so what they do not open is locked only if `read` agrees."""
        return self._cache.get(self._namespace, NAME) or ()

    async def read(self) -> Keys:
        return self._take_in(await self._client.find(SECRET, self._namespace, NAME))

    async def sealing_key(self) -> "AESGCM":
        """Makes one if there is none. Of shards that race, all use the one that the server took."""
        async with self._turn:
            keys = self.known or await self.read() or await self._create()
        if not keys:
            raise KubeError(
                f"Secret {self._namespace}/{NAME} has no key of {KEY_BYTES} bytes or more to seal a Secret "
                "with; restore it from a backup"
            )
        return keys[0]

    async def _create(self) -> Keys:
        """It has no owner and no label, so that no uninstall or clean-up takes it along."""
        key = {f"key-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}": secrets.token_urlsafe(KEY_BYTES)}
        metadata = {"namespace": self._namespace, "name": NAME}
        obj = {"apiVersion": "v1", "kind": SECRET.kind, "metadata": metadata, "stringData": key}
        try:
            created = await self._client.create(SECRET, obj)
        except Conflict:
            return await self.read()
        except NotFound:
            home = {"apiVersion": "v1", "kind": NAMESPACE.kind, "metadata": {"name": self._namespace}}
            with suppress(Conflict):
                await self._client.create(NAMESPACE, home)
            with suppress(Conflict):
                await self._client.create(SECRET, obj)
            return await self.read()
        log.info("Made the key that seals Secrets in slices; back up Secret %s/%s", self._namespace, NAME)
        return self._take_in(created)

    def _take_in(self, secret: Obj | None) -> Keys:
        self._needed.set()
        if secret:
            self._cache.remember(secret)
        return keys_in(secret)
