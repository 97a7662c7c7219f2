"""What one synthesis of a chart learns of the cluster, and of the output before it."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Final

from fleet.compositions.api import FORCE, Composition, SynthesisResult
from fleet.compositions.helm_protocol import TAKEN_OVER, ClusterFacts, Lookup
from fleet.compositions.inputs.lookups import Lookups
from fleet.compositions.inputs.tracker import LOOKED_UP
from fleet.compositions.slices.hook_progress import progress_in
from fleet.compositions.slices.model import Slice
from fleet.kube.client import Client
from fleet.kube.errors import Forbidden, Invalid
from fleet.kube.kinds import SECRET, Obj

_RENDERED: Final = "fleet.reconciler/rendered"
"""The tag of a result: a digest of the chart and the values that the output was rendered from."""


class Release:
    def __init__(
        self,
        client: Client,
        lookups: Lookups,
        composition: Composition,
        slices: Callable[[], Awaitable[list[Slice]]] | None = None,
    ) -> None:
        """`slices` reads those of the current synthesis."""
        self._client, self._lookups, self._composition, self._slices = client, lookups, composition, slices
        self._results: list[SynthesisResult] = []
        self.takes_over = False
        """Whether Helm or Flux has installed the release, and this is Fleet's first output for it."""

    async def facts(self, name: str) -> ClusterFacts:
        facts = await self._lookups.facts()
        if facts.is_upgrade:
            facts.is_upgrade = not progress_in(await self._stored()).is_uninstalled
        elif record := await self._helms_record(name):
            facts.is_upgrade, facts.record, self.takes_over = True, record, True
        return facts

    async def answer(self, lookup: Lookup) -> list[Obj]:
        return await self._lookups.answer(lookup)

    async def rendered_from(self, digest: str) -> list[str] | None:
        """The stored manifests, if they came of the same digest and no new synthesis was asked for."""
        self._results = [SynthesisResult("the chart was rendered", "info", {_RENDERED: digest})]
        meta, current = self._composition.metadata, self._composition.status.current_synthesis
        if not current or self._results[0] not in current.results:
            return None
        status = self._composition.status
        forced = (each and each.uuid for each in (current, status.in_flight_synthesis))
        slices = await self._stored()
        resources = [resource for slice_ in slices for resource in slice_.resources if not resource.deleted]
        whole = len(slices) == len(current.resource_slices) and not any(each.fault for each in resources)
        if not whole or meta.annotations.get(FORCE, "") in forced:
            return None
        self._results += (
            result
            for result in current.results
            if LOOKED_UP in result.tags or (result.severity == "warning" and not result.tags)
        )
        return [resource.manifest for resource in resources]

    def results(self) -> Sequence[SynthesisResult]:
        return (*self._results, *self._lookups.results())

    async def _stored(self) -> list[Slice]:
        return await self._slices() if self._slices else []

    async def _helms_record(self, name: str) -> str:
        """The Secret in which Helm keeps the release. An identity that may not list those finds none."""
        with suppress(Forbidden, Invalid):
            records = await self._client.items(
                SECRET,
                namespace=self._composition.metadata.namespace,
                labels="owner=helm,status in (deployed,failed)",
                metadata_only=True,
            )
            own = [meta for record in records if (meta := record["metadata"])["labels"].get("name") == name]
            # One that Fleet has taken over before says nothing of what is there now.
            if own and not any(TAKEN_OVER in meta["labels"] for meta in own):
                return str(max(own, key=lambda meta: meta["creationTimestamp"])["name"])
        return ""
