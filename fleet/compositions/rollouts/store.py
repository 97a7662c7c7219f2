"""A shard's cache of the rollout records, and its writes to them. Each write is conditional."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from fleet.compositions.api import SYNTHESIZER, Synthesizer
from fleet.compositions.rollouts.history import with_history
from fleet.compositions.rollouts.record import (
    LABEL,
    Rollout,
    StoredRollout,
    is_record,
    parse_record,
    record_name,
    write_record,
)
from fleet.compositions.rollouts.settings import is_gated
from fleet.compositions.rollouts.wave_transitions import begun, taken_over
from fleet.engine.informer import Informer, Source
from fleet.engine.manager import Engine
from fleet.kube.errors import Conflict, NotFound
from fleet.kube.kinds import CONFIG_MAP, NAMESPACE
from fleet.kube.meta import Partial


class RolloutStore:
    def __init__(
        self, engine: Engine, changed: Callable[[StoredRollout | None, StoredRollout | None], None]
    ) -> None:
        self.records: dict[str, StoredRollout] = {}
        """By the synthesizer's name."""
        self.earlier: dict[str, Synthesizer] = {}
        """For a synthesizer without a record, the version that was in use before an edit."""
        self._changed = changed
        self._client, self._namespace = engine.client, engine.namespace
        self._informer: Informer[StoredRollout] = engine.add(
            Informer(
                engine.client,
                CONFIG_MAP,
                lambda obj, _: parse_record(obj),
                self._record_changed,
                namespace=engine.namespace,
                labels=LABEL,
            )
        )

    def first_state(self, live: Synthesizer) -> Rollout:
        rollout = begun(live, self.earlier.get(live.metadata.name))
        replaced = self.records.get(live.metadata.name)
        return taken_over(rollout, replaced.rollout) if replaced and replaced.rollout else rollout

    async def begin(self, live: Synthesizer, rollout: Rollout) -> None:
        """Write the first record of this Synthesizer, over any that is void."""
        name, replaced = live.metadata.name, self.records.get(live.metadata.name)
        found = await self._client.find(SYNTHESIZER, "", name, metadata_only=True)
        if found is None or found["metadata"]["uid"] != live.metadata.uid:
            return  # The cache is behind, and the record may be that of its successor.
        version = replaced.resource_version if replaced else ""
        if not replaced and (
            taken := await self._client.find(CONFIG_MAP, self._namespace, record_name(name))
        ):
            if is_record(taken):
                self._informer.remember(taken)
                return
            version = taken["metadata"]["resourceVersion"]
        try:
            await self.write(StoredRollout(name, version, rollout))
        except NotFound:  # A shard that has no coordinator may be the first to use the namespace.
            with suppress(Conflict):
                await self._client.create(
                    NAMESPACE,
                    {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self._namespace}},
                )
            await self.write(StoredRollout(name, "", rollout))

    async def write(self, stored: StoredRollout) -> None:
        stored = with_history(stored, datetime.now(UTC))
        self._informer.remember(await write_record(self._client, self._namespace, stored))

    async def discard(self, stored: StoredRollout) -> bool:
        """False if the server says that the Synthesizer still needs it."""
        found = await self._client.find(SYNTHESIZER, "", stored.synthesizer, metadata_only=True)
        if found and is_gated(msgspec.convert(found, Partial)):
            return False
        with suppress(NotFound):
            name = record_name(stored.synthesizer)
            await self._client.delete(
                CONFIG_MAP, self._namespace, name, resource_version=stored.resource_version
            )
        return True

    def _record_changed(self, old: StoredRollout | None, new: StoredRollout | None, source: Source) -> None:
        if new:
            self.records[new.synthesizer] = new
        elif old:
            self.records.pop(old.synthesizer, None)
        self._changed(old, new)
