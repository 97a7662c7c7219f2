"""The API server's verbs, on plain dicts."""

import asyncio
import builtins
import copy
import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Self

from fleet.kube import encoding
from fleet.kube.coalescing import Coalescer
from fleet.kube.config import Cluster
from fleet.kube.connection import Connection
from fleet.kube.credentials import Credentials
from fleet.kube.decoding import LineDecoder, ListDecoder, decode
from fleet.kube.encoding import APPLY, JSON
from fleet.kube.errors import NotFound, Unreachable, from_status
from fleet.kube.kinds import Kind, Obj
from fleet.kube.slow_requests import SlowRequests
from fleet.kube.transport import ApiRequest, Gate, Observer, Transport

_MERGE_PATCH = "application/merge-patch+json"
_JSON_PATCH = "application/json-patch+json"
# An aggregated API may not offer metadata alone.
_METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
_METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"
_CHUNK = 128 * 1024
"""How much of a stream is parsed before other tasks get a turn: a millisecond or two."""

Veto = Callable[[str, Kind, str, str], None]
VETO: ContextVar[Veto | None] = ContextVar("veto", default=None)
"""Is told the server, kind, namespace and name of each of a task's writes, and raises to stop one.

It is asked last, after every wait for a turn, a connection or the gate.
"""


@asynccontextmanager
async def connect(
    cluster: Cluster,
    *,
    gate: Gate | None = None,
    observe: Observer | None = None,
    qps: float = 0,
    agent: str = "fleet",
    coalesce: bool = False,
) -> AsyncIterator["Client"]:
    """A client with connections of its own. Sends nothing yet; raises UserError for a bad kubeconfig.

    `gate` is awaited just before each attempt at a write goes on the wire, and may block or raise. A dry
    run is not a write. `observe` gets the verb, kind and status of each attempt, or 0 if there was no answer.
    """
    transport = Transport(
        await Credentials.load(cluster), gate, observe, qps, agent, Coalescer() if coalesce else None
    )
    try:
        yield Client(transport)
    finally:
        await transport.close()


class Client:
    """Every method raises KubeError when it fails.

    A request waits out 429s for up to a minute, and is repeated with renewed credentials after a 401. If a
    kept connection breaks under it, it is sent once more, unless doing it twice could differ from doing
    it once. A write with a `timeout` tells the server to give up after that many seconds, waits out 429s no
    longer than that, and is never sent again after an unknown outcome.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._user = ""
        self.server = transport.server
        self.namespace = transport.namespace
        """The one that the kubeconfig's context names, for commands that take an object's name."""
        self.watch_seconds = 60
        """A watch asks to be ended after one to one and a half times this. Longer silence is a failure."""
        self.on_answer: Callable[[Obj, bool], None] = lambda obj, wrote: None
        """Is shown each single object that is read or written."""

    @property
    def qps(self) -> float:
        """The most requests a second, watches aside. 0 means no limit."""
        return self._transport.qps

    @qps.setter
    def qps(self, value: float) -> None:
        self._transport.qps = value

    def beside(self, cluster: Cluster) -> AbstractAsyncContextManager["Client"]:
        """A client of another cluster, behind the same gate."""
        own = self._transport
        return connect(cluster, gate=own.gate, observe=own.observe, qps=own.qps, agent=own.agent)

    def guard(self, gate: Gate, observe: Observer, slow: SlowRequests) -> None:
        """Adds a gate ahead of the one that it has, and an observer."""
        own = self._transport
        last_gate, other_observer = own.gate, own.observe

        async def both_gates() -> None:
            await gate()
            if last_gate:
                await last_gate()

        def both_observers(verb: str, kind: str, code: int) -> None:
            observe(verb, kind, code)
            if other_observer:
                other_observer(verb, kind, code)

        own.gate, own.observe, own.slow = both_gates, both_observers, slow

    def acting_as(self, user: str) -> Self:
        """A client on the same connections, whose every request impersonates that user."""
        other = copy.copy(self)
        other._user = user
        return other

    async def pass_gate(self, kind: Kind, namespace: str, name: str) -> None:
        """Waits, or raises, as a write to that object would before it is sent. Nothing is sent."""
        if gate := self._transport.gate:
            await gate()
        if veto := VETO.get():
            veto(self.server, kind, namespace, name)

    async def get(self, kind: Kind, namespace: str, name: str, *, metadata_only: bool = False) -> Obj:
        accept = _METADATA if metadata_only else JSON
        call = ApiRequest(
            "GET", encoding.object_path(kind, namespace, name), {"Accept": accept}, "get", kind.kind
        )
        obj = await self._send(call, kind)
        self.on_answer(obj, False)
        return _typed(obj, kind) if metadata_only else obj

    async def find(self, kind: Kind, namespace: str, name: str, *, metadata_only: bool = False) -> Obj | None:
        """None proves that the object is absent. A path that is not served still raises NotFound."""
        try:
            return await self.get(kind, namespace, name, metadata_only=metadata_only)
        except NotFound as error:
            if error.names(name):
                return None
            raise

    async def create(
        self, kind: Kind, obj: Obj, *, timeout: float | None = None, manager: str = "fleet"
    ) -> Obj:
        namespace, name = encoding.identity(obj)
        path = kind.path(encoding.segment(namespace, "namespace") if kind.namespaced else "")
        call = encoding.write_request(
            "POST", "create", kind, path, obj, JSON, timeout, {"fieldManager": manager}
        )
        call.repeatable &= bool(name)
        return await self._change(call, kind, namespace, name)

    async def replace(
        self,
        kind: Kind,
        obj: Obj,
        *,
        subresource: str = "",
        dry_run: bool = False,
        timeout: float | None = None,
        manager: str = "fleet",
    ) -> Obj:
        path = encoding.object_path(kind, *encoding.identity(obj), subresource)
        call = encoding.write_request(
            "PUT", "update", kind, path, obj, JSON, timeout, {"fieldManager": manager}, dry_run
        )
        return await self._change(call, kind, *encoding.identity(obj))

    async def apply(
        self,
        kind: Kind,
        obj: Obj,
        *,
        manager: str = "fleet",
        dry_run: bool = False,
        timeout: float | None = None,
    ) -> Obj:
        """Server-side apply, taking fields from other managers where they conflict."""
        path = encoding.object_path(kind, *encoding.identity(obj))
        params = {"fieldManager": manager, "force": "true"}
        call = encoding.write_request("PATCH", "apply", kind, path, obj, APPLY, timeout, params, dry_run)
        return await self._change(call, kind, *encoding.identity(obj))

    async def patch(
        self,
        kind: Kind,
        namespace: str,
        name: str,
        patch: Obj | builtins.list[Obj],
        *,
        subresource: str = "",
        dry_run: bool = False,
        timeout: float | None = None,
        manager: str = "fleet",
    ) -> Obj:
        """A merge patch if it is a dict, a JSON patch if it is a list."""
        merge = isinstance(patch, dict)
        path = encoding.object_path(kind, namespace, name, subresource)
        media = _MERGE_PATCH if merge else _JSON_PATCH
        call = encoding.write_request(
            "PATCH", "patch", kind, path, patch, media, timeout, {"fieldManager": manager}, dry_run
        )
        call.repeatable &= merge or dry_run
        return await self._change(call, kind, namespace, name)

    async def delete(
        self,
        kind: Kind,
        namespace: str,
        name: str,
        *,
        uid: str = "",
        resource_version: str = "",
        propagation: str = "Background",
        timeout: float | None = None,
        manager: str = "fleet",
    ) -> Obj:
        """Returns the object or a Status, as the server chooses. A delete records no `manager`."""
        conditions = {
            key: value for key, value in (("uid", uid), ("resourceVersion", resource_version)) if value
        }
        options = {"propagationPolicy": propagation, "preconditions": conditions}
        path = encoding.object_path(kind, namespace, name)
        call = encoding.write_request("DELETE", "delete", kind, path, options, JSON, timeout, {})
        return await self._change(call, kind, namespace, name)

    async def list(
        self,
        kind: Kind,
        each: Callable[[Obj], None],
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
        not_older_than: int | None = 0,
    ) -> int:
        """Hands each item to `each` as it arrives, and returns the list's resourceVersion.

        `not_older_than` is 0 for any state of the server's watch cache, and None for a consistent read.
        """
        params = {"labelSelector": labels, "fieldSelector": fields}
        if not_older_than is not None:
            params |= {"resourceVersion": str(not_older_than), "resourceVersionMatch": "NotOlderThan"}
        headers = {"Accept": _METADATA_LIST if metadata_only else JSON}
        call = ApiRequest(
            "GET", encoding.collection(kind, namespace, params), headers, "list", kind.kind, stream=True
        )
        stream, _ = await self._exchange(call, kind)
        decoder = ListDecoder()
        try:
            while True:
                try:
                    data = await stream.read(_CHUNK)
                except OSError as error:
                    raise self._transport.broken(error) from error
                for item in decoder.feed(data):
                    each(_typed(item, kind))
                if not data:
                    break
                await asyncio.sleep(0)
        finally:
            self._transport.release(stream)
        try:
            return decoder.version()
        except ValueError:
            raise self._garbled() from None

    async def items(
        self,
        kind: Kind,
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
    ) -> builtins.list[Obj]:
        """A consistent list, all in memory."""
        items: list[Obj] = []
        await self.list(
            kind,
            items.append,
            namespace=namespace,
            labels=labels,
            fields=fields,
            metadata_only=metadata_only,
            not_older_than=None,
        )
        return items

    async def watch(
        self,
        kind: Kind,
        version: int,
        *,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        metadata_only: bool = False,
    ) -> AsyncGenerator[tuple[str, Obj], None]:
        """The events after `version`, bookmarks included, until the server ends this one request."""
        seconds = random.randint(self.watch_seconds, self.watch_seconds * 3 // 2)
        params = {
            "watch": "true",
            "resourceVersion": str(version),
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
            "labelSelector": labels,
            "fieldSelector": fields,
        }
        target, headers = (
            encoding.collection(kind, namespace, params),
            {"Accept": _METADATA if metadata_only else JSON},
        )
        call = ApiRequest("GET", target, headers, "watch", kind.kind, timeout=seconds, stream=True)
        stream, _ = await self._exchange(call, kind)
        decoder = LineDecoder()
        try:
            while data := await stream.read(_CHUNK):
                # An answer that came with its echo goes first, or the echo would pass for somebody's change.
                await asyncio.sleep(0)
                for event in decoder.feed(data):
                    if event["type"] == "ERROR":
                        raise from_status(event["object"])
                    yield event["type"], _typed(event["object"], kind) if metadata_only else event["object"]
        except OSError as error:
            raise self._transport.broken(error) from error
        except (ValueError, KeyError):
            raise self._garbled() from None
        finally:
            self._transport.release(stream)

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, str] | None = None,
        body: Any = None,
        accept: str = JSON,
        content_type: str = JSON,
        timeout: float | None = None,
        write: bool | None = None,
    ) -> Obj:
        """Any other request with a JSON answer. All but a GET is a write, unless `write` says otherwise."""
        return await self._send(
            encoding.raw_request(method, path, params, body, accept, content_type, timeout, write)
        )

    async def read(
        self, path: str, *, params: Mapping[str, str] | None = None, timeout: float | None = None
    ) -> bytes:
        """A GET that is not answered in JSON, such as a Pod's log or `/readyz`."""
        _, body = await self._exchange(
            encoding.raw_request("GET", path, params, None, "*/*", JSON, timeout, False), None
        )
        return body

    async def _exchange(self, call: ApiRequest, kind: Kind | None) -> tuple[Connection, bytes]:
        call.user = self._user
        try:
            return await self._transport.send(call)
        except NotFound as error:
            error.plural = kind.plural if kind else ""
            raise

    async def _change(self, call: ApiRequest, kind: Kind, namespace: str, name: str) -> Obj:
        if call.write and (veto := VETO.get()):
            call.check = partial(veto, self.server, kind, namespace if kind.namespaced else "", name)
        obj = await self._send(call, kind)
        if call.write:
            self.on_answer(obj, True)
        return obj

    async def _send(self, call: ApiRequest, kind: Kind | None = None) -> Obj:
        _, body = await self._exchange(call, kind)
        try:
            return decode(body)
        except ValueError:
            raise self._garbled() from None

    def _garbled(self) -> Unreachable:
        return Unreachable(f"{self.server} did not answer as a Kubernetes API server does")


def _typed(obj: Obj, kind: Kind) -> Obj:
    obj["apiVersion"], obj["kind"] = kind.api_version, kind.kind
    return obj
