"""Answers a chart's questions about the cluster, under the rules for bindings."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Final

from fleet.compositions.api import Composition, Ref, SynthesisResult
from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.helm_protocol import ClusterFacts, Lookup
from fleet.compositions.inputs.tracker import LOOKED_UP, SHARED_INPUT, is_shared, must_be_shared
from fleet.compositions.options import Options
from fleet.engine.redaction import Redactor
from fleet.kube.client import Client
from fleet.kube.discovery import Discovery
from fleet.kube.errors import ApiError, UnknownKind
from fleet.kube.kinds import SECRET, Kind, Obj

_MOST_RECORDED: Final = 20

Stored = Callable[[Kind, str, str], Awaitable[Obj | None]]
"""The manifest of this namespace and name in the composition's current output."""


class Lookups:
    """Those of one synthesis."""

    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        composition: Composition,
        options: Options,
        stored: Stored | None = None,
    ) -> None:
        self._client, self._discovery, self._stored = client, discovery, stored
        self._composition, self._options = composition, options
        self._foreign_secrets: dict[str, None] = {}

    async def facts(self) -> ClusterFacts:
        kinds = await self._discovery.kinds()
        return ClusterFacts(
            version=(await self._client.request("GET", "/version"))["gitVersion"],
            kinds=[(kind.api_version, kind.kind, kind.plural, kind.namespaced) for kind in kinds],
            is_upgrade=self._composition.status.current_synthesis is not None,
            answers=[],
        )

    async def answer(self, lookup: Lookup) -> list[Obj]:
        """Raises SynthesisFailed: told that a Secret is absent, a chart makes up a new password."""
        try:
            kind = await self._discovery.kind(lookup.api_version, lookup.kind)
            return await self._read(kind, lookup.namespace if kind.namespaced else "", lookup.name)
        except (ApiError, UnknownKind, PermissionError) as error:
            # Neither the name nor the server's words are shown: the chart may have made them of a Secret.
            cause = (
                f"the server answers {error.code} {error.reason}" if isinstance(error, ApiError) else error
            )
            subject = Redactor(()).head(lookup.kind, 63)
            raise SynthesisFailed(f"the chart's lookup of a {subject} failed: {cause}") from None

    def results(self) -> Sequence[SynthesisResult]:
        """Names the Secrets whose values the output may hold, for whoever quotes it later."""
        if not (names := list(self._foreign_secrets)):
            return ()
        tags = {LOOKED_UP: ",".join(names) if len(names) <= _MOST_RECORDED else "too-many"}
        return (SynthesisResult(message="the chart has looked up Secrets", severity="info", tags=tags),)

    async def _read(self, kind: Kind, namespace: str, name: str) -> list[Obj]:
        composition, options = self._composition, self._options
        if (kind.namespaced or not name) and not options.may_refer(composition.metadata.namespace, namespace):
            where = "another namespace" if namespace else "the whole cluster"
            raise PermissionError(f"--shared-namespaces does not open {where}")
        own = await self._stored(kind, namespace, name) if name and self._stored else None
        if not name:
            found = await self._client.items(kind, namespace=namespace)
        elif live := await self._client.find(kind, namespace, name):
            found = [live]
        else:  # It may be applied at any moment, and with it the password that was made up last time.
            found = [own] if own else []
        needs_label = name and not own and must_be_shared(Ref(), kind, name, composition, options)
        if needs_label and not any(map(is_shared, found)):
            raise PermissionError(f"it does not exist, or lacks the label {SHARED_INPUT}=true")
        if kind == SECRET and not own:
            for meta in (obj["metadata"] for obj in found):
                self._foreign_secrets[f"{meta['namespace']}/{meta['name']}/{meta['resourceVersion']}"] = None
        return [{"apiVersion": kind.api_version, "kind": kind.kind} | obj for obj in found]
