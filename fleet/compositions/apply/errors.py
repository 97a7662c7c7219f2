"""Records why a resource could not be applied or deleted, without the values of Secrets."""

from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from fleet.compositions.api import COMPOSITION, Composition, ResourceState
from fleet.compositions.apply.plan import Entry
from fleet.compositions.context import Context
from fleet.compositions.directives.annotations import resolve
from fleet.compositions.errors import DirectiveError
from fleet.compositions.inputs.tracker import NotAllowed
from fleet.compositions.slices.job_outcomes import is_job, was_created
from fleet.engine.apply.applier import Refused
from fleet.engine.apply.inventory import Syncing
from fleet.engine.redaction import Redactor, secret_values
from fleet.kube.errors import (
    WAY_OUT,
    ApiError,
    Conflict,
    KubeError,
    NotFound,
    Throttled,
    UnknownKind,
    Unreachable,
)
from fleet.kube.kinds import SECRET

ERROR_LENGTH = 500
QUIET_FAILURES = 3
"""So often a passing failure is retried before the status tells of it."""


def is_unserved(error: Exception) -> bool:
    return isinstance(error, NotFound) and not error.details.get("name")


def is_quiet(error: Exception, state: ResourceState, failures: int) -> bool:
    """`failures` counts those before this one."""
    if isinstance(error, Syncing) and state.reconciled:
        return True  # However long a list takes, a restart writes nothing.
    passing = is_unserved(error) or isinstance(
        error, Conflict | Syncing | Throttled | UnknownKind | Unreachable
    )
    return passing and failures < QUIET_FAILURES


class ErrorRecorder:
    def __init__(self, context: Context, composition: Composition, entries: Sequence[Entry]) -> None:
        self._context = context
        self._composition = composition
        self._entries = entries
        self._redactor: Redactor | None = None

    async def record(self, entry: Entry, error: Exception) -> ResourceState:
        message = await self._blank(entry, error)
        if message != entry.state.reconciliation_error:
            removing = entry.resource.deleted or self._composition.metadata.deleting
            contested = isinstance(error, Refused) and error.retry_after
            reason = "DeleteFailed" if removing else "Contested" if contested else "ApplyFailed"
            self._context.engine.events.emit(
                COMPOSITION, self._composition.metadata, reason, f"{entry}: {message}"
            )
        state = replace(entry.state, reconciliation_error=message)
        if not self.fails_open(entry):
            return state
        if is_job(entry.resource) and not entry.resource.deleted:
            state = replace(state, deleted=not was_created(state))
        unchecked = entry.resource.deleted or not entry.resource.directives.checks
        return replace(
            state, reconciled=True, ready=state.ready or (datetime.now(UTC) if unchecked else None)
        )

    def fails_open(self, entry: Entry) -> bool:
        directives = entry.resource.directives
        if not (self._context.options.fail_open if directives.fail_open is None else directives.fail_open):
            return False
        try:
            handling = resolve(directives.settings, self._composition.metadata.annotations)
        except DirectiveError:
            return False
        return not (entry.resource.deleted and handling.foreground)

    async def _blank(self, entry: Entry, error: Exception) -> str:
        """The server quotes the values that it rejects, and a manifest may hold those of any Secret."""
        if not isinstance(error, ApiError):
            return Redactor(()).ends(str(error), ERROR_LENGTH)
        withheld = f"the server answered {error.code}; its message is withheld, since it may quote a Secret"
        if error.is_immutable:
            withheld += f"; a field is immutable, and {WAY_OUT}"
        resource = entry.resource
        has_other_values = resource.patch or resource.directives.overrides
        if resource.kind == SECRET.kind and has_other_values and not isinstance(error, NotFound):
            return withheld  # They are in no manifest, so they cannot be blanked.
        if self._has_locked and not isinstance(error, NotFound):
            return withheld  # Nor can those that no key opens.
        return await self._redact(str(error)) or withheld

    async def redact_reason(self, reason: str) -> str:
        """Of a health verdict. What follows its first colon is quoted from the resource."""
        own, _, quoted = reason.partition(": ")
        quoted = await self._redact(quoted) if quoted and not self._has_locked else ""
        return Redactor(()).head(own, ERROR_LENGTH) + (quoted and f": {quoted}")

    @property
    def _has_locked(self) -> bool:
        return any(entry.resource.locked for entry in self._entries)

    async def _redact(self, text: str) -> str:
        """Empty if the values of the composition's Secrets cannot be had."""
        if self._redactor is None:
            resources = (entry.resource for entry in self._entries)
            secrets = [r.obj() | {"apiVersion": "v1"} for r in resources if r.kind == SECRET.kind]
            try:
                secrets += await self._context.secrets(self._composition)
            except (KubeError, NotAllowed):
                return ""
            self._redactor = Redactor(secret_values(secrets))
        return self._redactor.ends(text, ERROR_LENGTH)
