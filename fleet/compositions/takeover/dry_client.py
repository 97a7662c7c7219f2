"""A client that turns each write into a dry run on the server, and notes what it would have done."""

import builtins
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from fleet.engine.cache import name_of
from fleet.engine.owned.claims import MARKS
from fleet.kube.client import Client, connect
from fleet.kube.config import Cluster
from fleet.kube.errors import NotFound
from fleet.kube.kinds import Kind, Obj

_Place = tuple[str, str, str]


@dataclass(slots=True)
class Trace:
    """What the requests of one task would do to the one object that they concern."""

    before: Obj | None = None
    after: Obj | None = None
    """None if nothing was written."""
    deleted: bool = False
    migrated: bool = False
    """Fields changed their manager. What the next apply then removes, no dry run can show."""


_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing() -> Iterator[Trace]:
    trace = Trace()
    token = _trace.set(trace)
    try:
        yield trace
    finally:
        _trace.reset(token)


@asynccontextmanager
async def connect_dry(cluster: Cluster, qps: float = 0) -> AsyncIterator["DryClient"]:
    async def shut() -> None:
        raise RuntimeError("a preflight was about to write")

    # The gate stops any write that finds a way round the methods below.
    async with connect(cluster, gate=shut, qps=qps) as client:
        yield DryClient(client)


class DryClient(Client):
    """Later reads show the claims and deletions of earlier dry runs, so that two claimants meet."""

    def __init__(self, client: Client) -> None:
        super().__init__(client._transport)
        self._marks: dict[_Place, dict[str, str] | None] = {}
        """The marks among the annotations of each object that was changed. None if it was deleted."""

    def has_changed(self, kind: Kind, namespace: str, name: str) -> bool:
        return (kind.resource, namespace, name) in self._marks

    def beside(self, cluster: Cluster) -> AbstractAsyncContextManager[Client]:
        return connect_dry(cluster, self.qps)

    async def get(self, kind: Kind, namespace: str, name: str, *, metadata_only: bool = False) -> Obj:
        obj = await super().get(kind, namespace, name, metadata_only=metadata_only)
        if (trace := _trace.get()) is None or metadata_only:
            return obj
        if self.has_changed(kind, namespace, name):
            if (marks := self._marks[kind.resource, namespace, name]) is None:
                raise NotFound(404, "NotFound", details={"name": name})
            annotations = obj["metadata"].get("annotations") or {}
            obj["metadata"]["annotations"] = {k: v for k, v in annotations.items() if k not in MARKS} | marks
        trace.before = trace.before or obj
        return obj

    async def apply(self, kind: Kind, obj: Obj, *, dry_run: bool = False, **options: Any) -> Obj:
        if self._marks.get((kind.resource, *name_of(obj)), {}) is None:
            return self._note(kind, obj, dry_run)  # The server still has what was to be deleted first.
        return self._note(kind, await super().apply(kind, obj, dry_run=True, **options), dry_run)

    async def replace(self, kind: Kind, obj: Obj, *, dry_run: bool = False, **options: Any) -> Obj:
        return self._note(kind, await super().replace(kind, obj, dry_run=True, **options), dry_run)

    async def patch(
        self,
        kind: Kind,
        namespace: str,
        name: str,
        patch: Obj | builtins.list[Obj],
        *,
        dry_run: bool = False,
        **options: Any,
    ) -> Obj:
        answer = await super().patch(kind, namespace, name, patch, dry_run=True, **options)
        if (trace := _trace.get()) and not isinstance(patch, dict):
            trace.migrated |= any(op.get("path") == "/metadata/managedFields" for op in patch)
        return self._note(kind, answer, dry_run)

    async def delete(self, kind: Kind, namespace: str, name: str, **_: Any) -> Obj:
        # The server takes its options from the body; the query is for the audit log.
        answer = await self.request(
            "DELETE",
            kind.path(namespace, name),
            params={"dryRun": "All"},
            body={"dryRun": ["All"]},
            write=False,
        )
        if trace := _trace.get():
            trace.deleted = True
            self._marks[kind.resource, namespace, name] = None
        return answer

    def _note(self, kind: Kind, answer: Obj, meant_as_dry_run: bool) -> Obj:
        if (trace := _trace.get()) and not meant_as_dry_run:
            trace.after = answer
            if trace.before and answer != trace.before:
                annotations = answer["metadata"].get("annotations") or {}
                marks = {key: value for key, value in annotations.items() if key in MARKS}
                self._marks[kind.resource, *name_of(answer)] = marks
        return answer
