"""What the watch last showed of each Job with a TTL. It may be gone before its composition gets to look."""

from collections import OrderedDict
from typing import NamedTuple

from fleet.compositions.slices.job_outcomes import JobOutcome, has_ttl, run_of
from fleet.engine.apply.inventory import Inventory
from fleet.engine.apply.observed import ObservedObject
from fleet.engine.apply.owner_claims import Address
from fleet.engine.informer import Source
from fleet.engine.manager import Engine
from fleet.kube.kinds import Obj

REMEMBERED = 10_000
"""Each is needed only until the reconcile that its event causes."""


class LastSeen(NamedTuple):
    uid: str
    run: JobOutcome
    deleted: bool = False
    """The watch has shown its deletion, and so every state before that."""


class JobWatch:
    def __init__(self) -> None:
        self._jobs: OrderedDict[tuple[str, str], LastSeen] = OrderedDict()
        self._names: dict[str, tuple[str, str]] = {}

    def get(self, address: Address) -> LastSeen | None:
        return self._jobs.get(address[1:])

    def note(self, address: Address, job: Obj) -> None:
        name, uid = address[1:], job["metadata"].get("uid", "")
        self._forget(name)
        if has_ttl(job):
            self._jobs[name], self._names[uid] = LastSeen(uid, run_of(job)), name
        if len(self._jobs) > REMEMBERED:
            self._forget(next(iter(self._jobs)))

    def note_deletion(self, uid: str) -> None:
        if name := self._names.get(uid):
            self._jobs[name] = self._jobs[name]._replace(deleted=True)

    def _forget(self, name: tuple[str, str]) -> None:
        if last := self._jobs.pop(name, None):
            self._names.pop(last.uid, None)


class InventoryWithJobs(Inventory):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.jobs = JobWatch()

    def _record(self, address: Address, obj: Obj) -> ObservedObject:
        if address.kind.kind == "Job" and address.kind.group == "batch":
            self.jobs.note(address, obj)
        return super()._record(address, obj)

    def _changed(self, old: ObservedObject | None, new: ObservedObject | None, source: Source) -> None:
        if old and new is None and source is Source.EVENT:
            self.jobs.note_deletion(old.uid)
        super()._changed(old, new, source)
