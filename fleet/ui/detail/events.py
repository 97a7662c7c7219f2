"""The Events about a composition and its resources."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fleet.compositions.api import COMPOSITION
from fleet.compositions.apply.plan import Entry
from fleet.kube.kinds import Obj
from fleet.kube.meta import Meta
from fleet.ui.detail.secrets import Secrets

SHOWN = 30
MESSAGE_LENGTH = 1024


class Event(NamedTuple):
    time: str
    kind: str
    name: str
    type: str
    reason: str
    message: str
    times: int


def event_of(obj: Obj) -> Event:
    subject, series = obj.get("involvedObject", {}), obj.get("series") or {}
    time = series.get("lastObservedTime") or obj.get("lastTimestamp") or obj["metadata"]["creationTimestamp"]
    texts = {field: obj.get(field, "") for field in ("type", "reason", "message")}
    times = series.get("count") or obj.get("count") or 1
    return Event(time, subject.get("kind", ""), subject.get("name", ""), times=times, **texts)


def latest_events(
    events: Iterable[Event], composition: Meta, nearby: Sequence[Entry], secrets: Secrets
) -> list[Obj]:
    """`nearby` are its resources on the cluster that the Events are from."""
    subjects = {(COMPOSITION.kind, composition.name)}
    subjects |= {e.target[1::2] for e in nearby if e.target.namespace == composition.namespace}
    own = sorted((event for event in events if (event.kind, event.name) in subjects), reverse=True)
    texts = ("name", "reason", "message")
    return [
        event._asdict()
        | {name: secrets.redactor.head(getattr(event, name), MESSAGE_LENGTH) for name in texts}
        for event in own[:SHOWN]
    ]
