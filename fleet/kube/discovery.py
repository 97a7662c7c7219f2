"""Which kinds the server has, and where."""

import asyncio
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from fleet.kube.client import Client
from fleet.kube.encoding import JSON
from fleet.kube.errors import ApiError, KubeError, NotFound, UnknownKind, Unlisted
from fleet.kube.kinds import CRD, Kind, Obj

API_SERVICE = Kind("apiregistration.k8s.io", "v1", "APIService", "apiservices", namespaced=False)
AGGREGATED = ",".join(
    [
        *(
            f"{JSON};g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
            for version in ("v2", "v2beta1")
        ),
        JSON,
    ]
)


@dataclass(frozen=True, slots=True)
class _Served:
    kind: Kind
    short_names: tuple[str, ...] = ()


@lru_cache(maxsize=32)
def _shared(served: tuple[_Served, ...]) -> tuple[tuple[_Served, ...], Mapping[tuple[str, str], Kind]]:
    """Servers with equal answers share one copy. Of two resources for a kind, the first is preferred."""
    return served, {(each.kind.api_version, each.kind.kind): each.kind for each in reversed(served)}


class Discovery:
    """Keeps a kind for a while after it is last listed: just after a restart, the server lists too few."""

    def __init__(self, client: Client, patience: float | None = None, refresh_pause: float = 1) -> None:
        """If the server is silent for `patience` seconds, all who wait for it get Unlisted."""
        self.refresh_pause = refresh_pause
        self.remember_seconds = 300.0
        self._client = client
        self._patience = patience
        self._unlisted_since: dict[tuple[str, str], float] = {}
        self._kinds: Mapping[tuple[str, str], Kind] = {}
        self._served: tuple[_Served, ...] = ()
        """The latest answer, in the server's order of preference."""
        self._stale: set[str] = set()
        """The API versions whose aggregated server does not answer."""
        self._missing: set[tuple[str, str]] = set()
        self._lock = asyncio.Lock()
        self._began = -math.inf
        self._failure: KubeError | None = None

    def cached(self, api_version: str, kind: str) -> Kind | None:
        return self._kinds.get((api_version, kind))

    def forget(self, kind: Kind) -> None:
        """Call this after a 404 for the kind's path."""
        self._kinds = {key: each for key, each in self._kinds.items() if key != (kind.api_version, kind.kind)}
        self._served = tuple(served for served in self._served if served.kind != kind)

    async def kind(self, api_version: str, kind: str) -> Kind:
        """Raises UnknownKind. A kind that was found missing within the last second is refused at once."""
        key = api_version, kind
        if key not in self._kinds and (
            key not in self._missing or time.monotonic() > self._began + self.refresh_pause
        ):
            await self._refresh()
        if key in self._kinds:
            return self._kinds[key]
        self._missing.add(key)
        if api_version in self._stale:
            raise UnknownKind(
                f"the aggregated API {api_version} is not available, so it has no {kind[:80]!r}"
            )
        others = [served.kind.api_version for served in self._served if served.kind.kind == kind]
        hint = f"it has {kind} in {', '.join(others)}" if others else "is its CRD installed?"
        raise UnknownKind(f"the server has no kind {kind[:80]!r} in {api_version[:80]!r}; {hint}")

    async def kinds(self) -> list[Kind]:
        """All that the server has now, or had a moment ago."""
        await self._refresh(
            self.refresh_pause / 5
        )  # Each synthesis of a chart waits for this with its permit.
        return list(self._kinds.values())

    async def find(self, name: str) -> Kind:
        """The kind meant by `deploy`, `Deployment`, `deployments.apps` or `deployments.v1.apps`."""
        if (kind := _match(self._served, name)) is None:
            await self._refresh()
            kind = _match(self._served, name)
        if kind is None:
            raise UnknownKind(f"the server has no kind {name[:80]!r}; `kubectl api-resources` lists them")
        return kind

    async def locate(self, group: str, kind: str) -> Kind | None:
        """A version of the kind that is served now, or None if it is proven that there is no such kind.

        Raises when it cannot tell: a CRD defines the kind but serves no version, or an aggregated API
        claims the group and does not list the kind.
        """
        await self._refresh()
        for served in self._served:
            if (served.kind.group, served.kind.kind) == (group, kind):
                return served.kind
        return await self._defined(group, kind) or await self._registered(group, kind)

    async def _defined(self, group: str, kind: str) -> Kind | None:
        names = [crd["metadata"]["name"] for crd in await self._client.items(CRD, metadata_only=True)]
        defined = False
        for name in names:
            if name.partition(".")[2] == group and (crd := await self._client.find(CRD, "", name)):
                if found := [served for served in kinds_of(crd) if served.kind == kind]:
                    return found[0]
                defined |= crd["spec"]["names"]["kind"] == kind
        if defined:
            raise UnknownKind(f"a CRD defines {kind}.{group}, but no version of it is served")
        return None

    async def _registered(self, group: str, kind: str) -> Kind | None:
        specs = [service["spec"] for service in await self._client.items(API_SERVICE)]
        specs = [spec for spec in specs if spec.get("group", "") == group]
        for spec in specs:
            if not spec.get("service"):
                for served in await self._version(group, spec["version"]):
                    if served.kind.kind == kind:
                        return served.kind
        if any(spec.get("service") for spec in specs):
            raise UnknownKind(
                f"an aggregated API claims the group {group}, and may be down: it lists no {kind}"
            )
        return None

    async def _refresh(self, pause: float | None = None) -> None:
        """Returns once a request that began after this call is answered. Concurrent callers share it."""
        asked, before = time.monotonic(), self._failure
        async with self._lock:
            timed_out = self._failure is not before and isinstance(self._failure, Unlisted)
            if self._began <= asked and not timed_out:
                await asyncio.sleep(max(0.0, self._began + (pause or self.refresh_pause) - time.monotonic()))
                began = time.monotonic()
                try:
                    async with asyncio.timeout(self._patience):
                        self._served = (*await self._root("/api"), *await self._root("/apis"))
                except TimeoutError:
                    self._failure = Unlisted(f"cannot reach {self._client.server}: no answer in time")
                except KubeError as error:
                    self._failure = error
                else:
                    self._failure = None
                    self._take_in(began)
                self._missing.clear()
                self._began = began
            if self._failure is not None:
                raise self._failure.with_traceback(None)

    def _take_in(self, now: float) -> None:
        self._served, listed = _shared(self._served)
        since = {key: self._unlisted_since.get(key, now) for key in self._kinds.keys() - listed.keys()}
        self._unlisted_since = {key: at for key, at in since.items() if now - at < self.remember_seconds}
        kept = {key: self._kinds[key] for key in self._unlisted_since}
        self._kinds = {**kept, **listed} if kept else listed

    async def _root(self, path: str) -> list[_Served]:
        document = await self._client.request("GET", path, accept=AGGREGATED)
        if document.get("kind") == "APIGroupDiscoveryList":
            self._stale = {
                f"{group['metadata'].get('name')}/{version['version']}"
                for group in document.get("items") or ()
                for version in group.get("versions") or ()
                if version.get("freshness") == "Stale"
            }
            return list(_aggregated(document))
        # Before 1.27, and behind some proxies, each version takes a request of its own.
        versions = [("", version) for version in document.get("versions", ())]
        for group in document.get("groups", ()):
            versions += [(group["name"], version["version"]) for version in group["versions"]]

        async def if_available(group: str, version: str) -> list[_Served]:
            try:
                return await self._version(group, version)
            except ApiError:
                return []  # A broken aggregated API must not hide the others.

        answers = await asyncio.gather(*(if_available(*version) for version in versions))
        return [served for answer in answers for served in answer]

    async def _version(self, group: str, version: str) -> list[_Served]:
        try:
            document = await self._client.request(
                "GET", f"/apis/{group}/{version}" if group else f"/api/{version}"
            )
        except NotFound:
            return []
        return [
            _Served(
                Kind(group, version, resource["kind"], resource["name"], resource["namespaced"]),
                tuple(resource.get("shortNames") or ()),
            )
            for resource in document.get("resources") or ()
            if "/" not in resource["name"]
        ]


def kinds_of(crd: Obj) -> list[Kind]:
    """The versions that a stored CRD serves, the storage version first. Empty until it is established."""
    spec, status = crd["spec"], crd.get("status") or {}
    if not any(c["type"] == "Established" and c["status"] == "True" for c in status.get("conditions") or ()):
        return []
    names = status["acceptedNames"]
    return [
        Kind(spec["group"], version["name"], names["kind"], names["plural"], spec["scope"] == "Namespaced")
        for version in sorted(spec["versions"], key=lambda version: not version["storage"])
        if version["served"]
    ]


def _aggregated(document: Obj) -> Iterator[_Served]:
    for group in document.get("items") or ():
        name = group["metadata"].get("name", "")
        for version in group.get("versions") or ():
            for resource in version.get("resources") or ():
                if kind := (resource.get("responseKind") or {}).get("kind"):
                    yield _Served(
                        Kind(
                            name,
                            version["version"],
                            kind,
                            resource["resource"],
                            resource["scope"] == "Namespaced",
                        ),
                        tuple(resource.get("shortNames") or ()),
                    )


def _match(known: Sequence[_Served], name: str) -> Kind | None:
    """As in kubectl, a full name wins over a short one, and a whole group over the start of one."""
    word, _, where = name.strip().lower().partition(".")
    named = [served.kind for served in known if word in (served.kind.plural, served.kind.kind.lower())]
    named += [served.kind for served in known if word in served.short_names]
    exact = [kind for kind in named if where in ("", kind.group, f"{kind.version}.{kind.group}")]
    return next(iter(exact or [kind for kind in named if kind.group.startswith(where)]), None)
