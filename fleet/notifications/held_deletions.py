"""The held deletions of the whole fleet, on one shard, which watches only its own compositions."""

from collections import Counter
from collections.abc import Iterator

from fleet.compositions import tallies
from fleet.compositions.api import COMPOSITION, Composition, parse
from fleet.compositions.brake.check import hold_digest
from fleet.compositions.options import Options
from fleet.engine.manager import Engine
from fleet.engine.partitions import LABEL, parse_label
from fleet.kube.kinds import Obj
from fleet.notifications.notices import Notice, hold_of


class HeldDeletions:
    """Shards report a checksum of the holds in each partition. A partition is listed when that differs."""

    def __init__(self, engine: Engine, options: Options) -> None:
        self._engine, self._options = engine, options
        self._notices: dict[str, list[Notice]] = {}
        self._checksums: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Notice]:
        return (notice for notices in self._notices.values() for notice in notices)

    async def refresh(self) -> None:
        reported = self._reported()
        if not (stale := {p for p in {*reported, *self._checksums} if reported[p] != self._checksums[p]}):
            return
        notices: dict[str, list[Notice]] = {}
        checksums: Counter[str] = Counter()

        def look(obj: Obj) -> None:
            composition = parse(obj, Composition)
            if notice := hold_of(composition):
                partition = composition.metadata.labels[LABEL]
                notices.setdefault(partition, []).append(notice)
                checksums[partition] += hold_digest(composition)

        selectors = f"{LABEL} in ({','.join(sorted(stale))})", self._options.composition_label_selector
        namespace, labels = self._options.composition_namespace, ",".join(filter(None, selectors))
        await self._engine.client.list(COMPOSITION, look, namespace=namespace, labels=labels)
        for partition in stale:
            self._notices.pop(partition, None)
            del self._checksums[partition]
        self._notices |= notices
        self._checksums += checksums

    def _reported(self) -> Counter[str]:
        """For its own partitions, a shard needs no coordinator."""
        engine = self._engine
        totals = engine.limiter.totals.get(tallies.HELD_DELETIONS, {})
        others = {label: total for label, total in totals.items() if parse_label(label) not in engine.active}
        return Counter(others | engine.tally(tallies.HELD_DELETIONS))
