"""One reconcile of a user's root: call their function, prune, store the status and return a Result."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
import orjson

from fleet.custom.children import Children
from fleet.custom.context import Context
from fleet.custom.controller import Controller
from fleet.custom.errors import Misuse, NotYet, PermanentError
from fleet.custom.failures import describe, is_bug, trace
from fleet.custom.invocation import ControllerState, Invocation
from fleet.custom.metrics import metrics_of
from fleet.custom.model import status_fields
from fleet.custom.owned_cache import OwnedCache
from fleet.custom.status import StatusDraft
from fleet.custom.watched_cache import WatchedCache
from fleet.engine.apply.applier import Refused
from fleet.engine.apply.cluster import TargetCluster
from fleet.engine.apply.observed import compact
from fleet.engine.apply.owner_claims import Address, Owner
from fleet.engine.apply.registry import TargetClusters
from fleet.engine.informer import Source
from fleet.engine.manager import Engine
from fleet.engine.metrics import RECONCILE_ERRORS
from fleet.engine.partitions import Key
from fleet.engine.pause import Paused
from fleet.engine.ratelimiter import Backoff, RateLimiter
from fleet.engine.reconcile import Priority, Reconciler, Result, done, priority_of, requeue_after
from fleet.engine.redaction import Redactor
from fleet.engine.tasks import in_own_task
from fleet.kube.errors import ApiError, Conflict, NotFound, UnknownKind, Unlisted, Unreachable
from fleet.kube.kinds import Obj
from fleet.kube.meta import Meta, Partial
from fleet.logs import REDACT

log = logging.getLogger(__name__)


class Root(Partial, frozen=True):
    """Kept as bytes and parsed for each reconcile, so that no user's code runs inside a watch."""

    state: bytes = b""


class _Failure(NamedTuple):
    inputs: object
    """What the failed reconcile read. Only a change to that cuts its back-off short, or the echo of its own
    writes would make it spin."""
    permanent: bool


class CustomReconciler(Reconciler[Root]):
    optional = True
    has_own_inventory = True

    def __init__(
        self, engine: Engine, controller: Controller[Any], on_error: Callable[[BaseException], None] | None
    ) -> None:
        declared = controller.resource.__declared__
        self.kind = declared.kind
        self.finalizer = controller.finalizer
        self.namespace = controller.namespace
        self.labels = controller.labels
        self._engine = engine
        self._controller = controller
        self._on_error = on_error
        self._cache = engine.add(self)
        owned = OwnedCache(engine, self.kind, controller)
        clusters = engine.add(TargetClusters(engine, TargetCluster(engine, controller.name, inventory=owned)))
        children = Children(clusters.local, owned, finalized=bool(self.finalizer))
        watched = {
            watch.kind: engine.add(WatchedCache(engine, watch, self._on_watched_change))
            for watch in controller.watches
        }
        self._shared = ControllerState(engine, controller, owned, children, watched)
        self._decode = msgspec.json.Decoder(controller.resource).decode
        self._status_fields = status_fields(controller.resource)
        self._keeps_empty = declared.crd or (
            "." in self.kind.group and not self.kind.group.endswith(".k8s.io")
        )
        self._retries: RateLimiter[Key] = RateLimiter(Backoff(*controller.backoff))
        self._failures: dict[Key, _Failure] = {}
        self._watched_changed: set[Key] = set()
        """Roots for which a watched object has changed since their last reconcile began."""
        self._metrics = metrics_of(controller.name)

    def parse(self, obj: Obj) -> Root:
        return Root(metadata=msgspec.convert(obj["metadata"], Meta), state=compact(obj))

    async def reconcile(self, key: Key, root: Root | None) -> Result:
        if root is None or (root.metadata.deleting and self.finalizer not in root.metadata.finalizers):
            self._retries.forget(key)
            self._forget_last_run(key)
            self._engine.limiter.withdraw(key)
            return done("is gone")
        try:
            await self._shared.owned.open()
            for watched in self._shared.watched.values():
                watched.check()
        except (UnknownKind, Unlisted) as error:  # The workqueue retries, but emits no Event.
            self._engine.events.emit(self.kind, root.metadata, "ReconcileFailed", str(error))
            await self._retract_ready(root, str(error))
            raise
        versions = {address: child.version for address, child in self._shared.owned.of(key)}
        failure = self._failures.get(key)
        if failure and failure.inputs == _inputs(root, versions) and key not in self._watched_changed:
            if failure.permanent:
                return done("waits for a change, after a permanent error")
            if wait := self._retries.remaining(key):
                return requeue_after(wait, "backs off", Priority.RESYNC)
        self._forget_last_run(key)
        with self._metrics.seconds.time():
            self._metrics.runs.inc()
            return await self._invocation(key, root, versions)

    async def _retract_ready(self, root: Root, why: str) -> None:
        """Set Ready to Unknown while the function cannot run. Only on the controller's own CRD."""
        draft = StatusDraft(self._status_fields, orjson.loads(root.state), Redactor(), keeps_empty=True)
        if self._controller.resource.__declared__.crd:
            for condition in draft.stored.get("conditions") or ():
                if (condition.get("type"), condition.get("status")) == ("Ready", "True"):
                    unknown = {"status": "Unknown", "reason": "KindUnavailable", "message": why}
                    draft.set_condition(condition | unknown, datetime.now(UTC))
        await self._store(root, draft)

    async def _invocation(self, key: Key, root: Root, versions: dict[Address, int]) -> Result:
        obj = orjson.loads(root.state)
        redactor = Redactor(bounded=False)
        redactor.learn(obj)
        REDACT.set(redactor.blank)  # Each run of a key has a context of its own.
        draft = StatusDraft(self._status_fields, obj, redactor, keeps_empty=self._keeps_empty)
        invocation = Invocation(self._shared, Owner.of(self.kind, root.metadata), draft, versions, redactor)
        error = await self._attempt(root, invocation)
        if not invocation.queued:
            self._engine.limiter.withdraw(key)
            if error is None or isinstance(error, PermanentError):
                draft.acknowledge(root.metadata.generation)
        try:
            if error is None and root.metadata.deleting and not invocation.queued:
                await self._remove_finalizer(key, root)
            else:
                root = await self._store(root, draft)
        except (Conflict, NotFound):
            raise  # The cache is behind, or the root is gone. The engine deals with both.
        except ApiError as refusal:
            error, invocation.queued = refusal, False
            self._engine.limiter.withdraw(key)  # Hold no permit during the back-off.
        return self._result(key, root, invocation, error)

    async def _attempt(self, root: Root, invocation: Invocation) -> BaseException | None:
        """Call the function and prune. Returns the error, if any; a pause or a cancellation is raised."""
        deleting, children = root.metadata.deleting, self._shared.children
        task = asyncio.current_task()
        assert task is not None
        try:
            if function := self._controller.cleanup if deleting else self._controller.reconcile:
                await self._call(function, self._typed(root), invocation)
            if not invocation.queued:
                await (
                    children.remove_uncollected(invocation.owner)
                    if deleting
                    else children.prune(invocation.owner, invocation.wanted)
                )
        except BaseException as error:
            if task.cancelling():
                raise asyncio.CancelledError from None
            if isinstance(error, Paused):
                raise  # No failure, and no back-off: the end of the pause enqueues the root.
            return error
        return None

    def _typed(self, root: Root) -> Any:
        try:
            return self._decode(root.state)
        except msgspec.ValidationError as error:
            raise PermanentError(
                f"it cannot be read as {self._controller.resource.__name__}: {error}"
            ) from None

    async def _call(
        self,
        function: Callable[[Any, Context], Awaitable[None]],
        resource: Any,
        invocation: Invocation,
    ) -> None:
        async def outcome() -> BaseException | None:
            try:
                await function(resource, Context(invocation))
            except BaseException as error:  # Out of a task, a SystemExit would end the loop.
                return _first(error)
            return None

        error = None
        try:
            async with asyncio.timeout(self._controller.timeout) as deadline:
                # Before Python 3.13 a TaskGroup that fails leaves its task marked as being cancelled.
                error = await in_own_task(outcome)
        except TimeoutError:
            if not deadline.expired():
                raise
        finally:
            invocation.end()
        if deadline.expired():
            raise Misuse(f"it was cancelled after {self._controller.timeout:g} s")
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError  # The user's function swallowed it.
        if error is not None:
            raise error

    async def _store(self, root: Root, draft: StatusDraft) -> Root:
        """Returns the root as it is with that status."""
        if not (patch := draft.patch()):
            return root
        meta = root.metadata
        body = {"metadata": {"resourceVersion": meta.resource_version}, "status": patch}
        try:
            stored = await self._engine.client.patch(
                self.kind,
                meta.namespace,
                meta.name,
                body,
                subresource="status",
                manager=self._controller.name,
            )
        except NotFound:
            if await self._engine.client.find(self.kind, meta.namespace, meta.name, metadata_only=True):
                raise ApiError(404, "NotFound", f"{self.kind.resource} have no status subresource") from None
            raise
        self._cache.remember(stored)
        return self.parse(stored) if not meta.generation else root

    async def _remove_finalizer(self, key: Key, root: Root) -> None:
        meta = root.metadata
        others = [name for name in meta.finalizers if name != self.finalizer]
        patch = {"metadata": {"resourceVersion": meta.resource_version, "finalizers": others}}
        self._cache.remember(await self._engine.client.patch(self.kind, key.namespace, key.name, patch))

    def _result(self, key: Key, root: Root, invocation: Invocation, error: BaseException | None) -> Result:
        if invocation.queued:
            return done("waits for a permit")
        if isinstance(error, NotYet):
            return requeue_after(min(invocation.again, error.seconds), "raised NotYet", Priority.RESYNC)
        if error is None:
            self._retries.forget(key)
            if resync := self._controller.resync:
                # Jitter, so that roots that were listed together drift apart.
                invocation.again_after(resync * random.uniform(0.9, 1))
            return requeue_after(invocation.again, "succeeded", Priority.RESYNC)
        self._report(invocation, error)
        reason, delay = f"failed with {type(error).__name__}", self._retries.when(key, _spec(root))
        if isinstance(error, Refused) and error.retry_after:
            return requeue_after(error.retry_after, reason, Priority.RESYNC)
        permanent = isinstance(error, PermanentError)
        self._failures[key] = _Failure(_inputs(root, invocation.versions), permanent)
        return done(reason) if permanent else requeue_after(delay, reason, Priority.RESYNC)

    def _report(self, invocation: Invocation, error: BaseException) -> None:
        self._metrics.errors.inc()
        RECONCILE_ERRORS.labels(self.kind.kind).inc()  # The engine never sees this error.
        if self._on_error:
            self._on_error(error)
        meta, status = invocation.owner.meta, invocation.status
        known = status.stored.get("observedGeneration") == meta.generation and not status.patch()
        # The watches report an outage once, and a restart need not repeat what the status already says.
        if not (isinstance(error, Unreachable) or (isinstance(error, PermanentError) and known)):
            reason = "CleanupFailed" if meta.deleting else "ReconcileFailed"
            invocation.emit(reason, describe(error), warning=True)
        if is_bug(error):
            log.error("%s: %s", invocation.owner.claimant.key, trace(error, invocation.redactor))

    def _on_watched_change(self, key: Key, source: Source) -> None:
        self._watched_changed.add(key)
        self._engine.workqueue.enqueue(key, priority_of(source))

    def _forget_last_run(self, key: Key) -> None:
        self._failures.pop(key, None)
        self._watched_changed.discard(key)
        for watched in self._shared.watched.values():
            watched.forget(key)


def _first(error: BaseException) -> BaseException:
    """A task of a TaskGroup ends the reconcile as the function itself would."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _inputs(root: Root, children: dict[Address, int]) -> object:
    return _spec(root), root.metadata.labels, root.metadata.annotations, children


def _spec(root: Root) -> object:
    """Kinds such as ConfigMap have no generation, and for them every change counts."""
    meta = root.metadata
    return meta.uid, meta.deleting, meta.generation or meta.resource_version
