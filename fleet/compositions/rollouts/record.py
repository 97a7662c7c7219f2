"""The stored state of one synthesizer's rollouts: a ConfigMap in the fleet's namespace."""

from datetime import datetime
from enum import StrEnum
from hashlib import blake2b
from typing import Final, NamedTuple

import msgspec
from msgspec.structs import replace

from fleet.compositions.api import InputRevision, Ref, Synthesizer, SynthesizerSpec
from fleet.kube.client import Client
from fleet.kube.kinds import CONFIG_MAP, Obj
from fleet.kube.meta import Record

LABEL: Final = "fleet.reconciler/rollout-record"
FORMAT: Final = "1"
NOBODY: Final = -1
"""The cut-off before the first wave."""
UNDONE: Final = "an undo has begun; if this lasts, run it again"
"""The halt with which an undo starts."""

_PREFIX: Final = "fleet-rollout-"
_LONGEST_NAME: Final = 253


class Version(Record, frozen=True):
    generation: int
    spec: SynthesizerSpec
    presumed: bool = False
    """It was in use before there were waves, so those that lag behind it still get it under the cooldown."""
    unproven: bool = False
    """No composition is known to have been healthy on it."""

    @staticmethod
    def of(synthesizer: Synthesizer, *, presumed: bool = False) -> "Version":
        return Version(synthesizer.metadata.generation, synthesizer.spec, presumed, unproven=True)

    def target(self, live: Synthesizer) -> Synthesizer:
        """The Synthesizer as it was then."""
        if self.generation == live.metadata.generation:
            return live
        return replace(live, metadata=replace(live.metadata, generation=self.generation), spec=self.spec)


class InputChange(Record, frozen=True):
    """A change of an input with `defer`. The input's values are never stored."""

    ref: Ref
    namespace: str
    name: str
    tried: tuple[InputRevision | None, ...]
    """The revisions that are not known to be good, the newest last. None stands for its absence."""

    def __str__(self) -> str:
        return f"{self.ref.resource.kind} {f'{self.namespace}/{self.name}'.lstrip('/')}"


class State(StrEnum):
    COMPLETE = "Complete"
    PROGRESSING = "Progressing"
    SOAKING = "Soaking"
    WAITING = "Waiting"
    PAUSED = "Paused"
    HALTED = "Halted"
    UNDOING = "Undoing"


class Rollout(Record, frozen=True):
    uid: str
    first: int
    """The first generation that is not known to be good."""
    good: Version | None = None
    """The last version that went to everyone. None if it was replaced before any Fleet recorded it."""
    former: Version | None = None
    """What was good before that, for an undo of a rollout that is complete."""
    candidate: Version | None = None
    input: InputChange | None = None
    """Is set if this is what rolls out. The candidate is then the good version."""
    superseded: tuple[Version, ...] = ()
    """Candidates that a further edit replaced. Compositions that have one keep it until their wave."""
    incumbent: Version | None = None
    """What was live when the waves were switched on, if an edit came before it was known to be in use."""
    born_by: int = 0
    """Compositions created after this second, by the API server's clock, are in no wave."""
    wave: int = 0
    """From 1. At 0 the compositions are being counted."""
    floor: int = NOBODY
    cutoff: int = NOBODY
    """The started waves are the ranks up to `cutoff`, and the present one is those above `floor`."""
    started: datetime | None = None
    """From when the deadline runs. None while it does not."""
    healthy_since: datetime | None = None
    confirming: bool = False
    """The soak is over, and every shard is asked once more."""
    waiting: str = ""
    halt: str = ""
    resumes_at: int = 0
    """With so many healthy, the cause of the halt has gone. At 0 only a person or an edit ends it."""
    paused: bool = False
    rings: tuple[str, ...] = ()
    """The selectors that the ranks go by, as they were before the first wave."""

    def is_undone_by(self, generation: int, spec: SynthesizerSpec) -> bool:
        return self.good is not None and generation > self.good.generation and spec == self.good.spec

    @property
    def last_good(self) -> Version | None:
        """The newest version that went to everyone, and on which a composition has been healthy."""
        return self.former if self.good and self.good.unproven else self.good

    @property
    def undoing(self) -> bool:
        candidate = self.candidate
        return candidate is not None and self.is_undone_by(candidate.generation, candidate.spec)

    @property
    def state(self) -> State:
        holds = {
            State.UNDOING: self.undoing,
            State.HALTED: self.halt,
            State.PAUSED: self.paused,
            State.COMPLETE: self.candidate is None,
            State.WAITING: self.waiting,
            State.SOAKING: self.healthy_since,
        }
        return next((state for state, true in holds.items() if true), State.PROGRESSING)

    @property
    def versions(self) -> list[Version]:
        return list(filter(None, (self.candidate, self.good, *self.superseded, self.former, self.incumbent)))

    def version(self, generation: int) -> Version | None:
        return next((version for version in self.versions if version.generation == generation), None)


class Change(Record, frozen=True):
    """One entry of the history: a generation, or a change of an input under it."""

    generation: int
    image: str = ""
    state: str = ""
    """That of the rollout while it lasts, and then Complete, Superseded or Undone."""
    started: datetime | None = None
    ended: datetime | None = None
    fields: tuple[str, ...] = ()
    """Those in which the spec differs from the good version before it."""
    input: str = ""
    restores: int = 0
    halt: str = ""
    halted: datetime | None = None


class StoredRollout(NamedTuple):
    """A record as it was read."""

    synthesizer: str
    resource_version: str
    rollout: Rollout | None
    """None if it is damaged, or in a format that this version of Fleet does not know."""
    history: tuple[Change, ...] = ()

    def of(self, live: Synthesizer) -> Rollout | None:
        """What was recorded of an earlier Synthesizer of that name does not count."""
        return self.rollout if self.rollout and self.rollout.uid == live.metadata.uid else None

    @property
    def problem(self) -> str:
        if self.rollout:
            return ""
        name = record_name(self.synthesizer)
        return f"the ConfigMap {name} is damaged, or from a newer Fleet; delete it to start afresh"


def record_name(synthesizer: str) -> str:
    if len(name := _PREFIX + synthesizer) <= _LONGEST_NAME:
        return name
    return f"{name[:200].rstrip('.-')}-{blake2b(name.encode(), digest_size=8).hexdigest()}"


def parse_record(obj: Obj) -> StoredRollout:
    meta, data = obj["metadata"], obj.get("data") or {}
    synthesizer = data.get("synthesizer", "")
    if record_name(synthesizer) != meta["name"]:
        return StoredRollout(meta["name"].removeprefix(_PREFIX), meta["resourceVersion"], None)
    try:
        known = data.get("format") == FORMAT
        rollout = msgspec.json.decode(data.get("rollout", ""), type=Rollout) if known else None
    except msgspec.DecodeError:
        rollout = None
    try:
        history = msgspec.json.decode(data.get("history", "[]"), type=tuple[Change, ...])
    except msgspec.DecodeError:
        history = ()  # Nothing is decided by it, so it holds no change.
    return StoredRollout(synthesizer, meta["resourceVersion"], rollout, history)


def record_object(namespace: str, stored: StoredRollout) -> Obj:
    """To write it is conditional on `stored.resource_version`."""
    metadata = {"namespace": namespace, "name": record_name(stored.synthesizer), "labels": {LABEL: "true"}}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata
        | ({"resourceVersion": stored.resource_version} if stored.resource_version else {}),
        "data": {
            "format": FORMAT,
            "synthesizer": stored.synthesizer,
            "rollout": msgspec.json.format(msgspec.json.encode(stored.rollout)).decode(),
            "history": msgspec.json.encode(stored.history).decode(),
        },
    }


def is_record(obj: Obj) -> bool:
    """`fleet release` takes the label off, which makes a record void."""
    return LABEL in (obj["metadata"].get("labels") or ())


async def read_record(client: Client, namespace: str, synthesizer: str) -> StoredRollout | None:
    found = await client.find(CONFIG_MAP, namespace, record_name(synthesizer))
    return parse_record(found) if found and is_record(found) else None


async def write_record(client: Client, namespace: str, stored: StoredRollout) -> Obj:
    write = client.replace if stored.resource_version else client.create
    return await write(CONFIG_MAP, record_object(namespace, stored))
