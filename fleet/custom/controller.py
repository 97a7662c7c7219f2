"""What a user says about a controller."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

from fleet.custom.errors import Misuse
from fleet.custom.model import API_VERSION, Resource
from fleet.kube.selectors import parse_selector

if TYPE_CHECKING:
    from fleet.custom.context import Context

R = TypeVar("R", bound=Resource)

CONTAINERS = ("v1/Namespace", "apiextensions.k8s.io/v1/CustomResourceDefinition")
"""Children that Fleet looks into before their root goes, since they take other objects along."""


@dataclass(frozen=True)
class Watch:
    """A kind that every shard caches, such as `Watch("v1/Secret", labels="shop.example.com/key")`.

    An object is reconciled again whenever something that it read from this cache changes, appears or goes.
    """

    kind: str
    _: KW_ONLY
    labels: str = ""
    """A label selector. What it does not match is not cached, and reads as absent."""

    def __post_init__(self) -> None:
        split_kind(self.kind)
        _check_selector(self.labels)


@dataclass(frozen=True)
class Controller(Generic[R]):
    """A kind, and the function that brings one object of it in order.

    Run it with `fleet run --controllers module:attribute`.
    """

    resource: type[R]
    reconcile: Callable[[R, "Context"], Awaitable[None]]
    _: KW_ONLY
    owns: Sequence[str] = ()
    """The kinds of the children, such as `apps/v1/Deployment`."""
    watches: Sequence[Watch] = ()
    cleanup: Callable[[R, "Context"], Awaitable[None]] | None = None
    """Runs in place of `reconcile` once an object is being deleted. A finalizer waits for it to return."""
    limits: Mapping[str, int] = field(default_factory=dict)
    """For each name that `Context.limit` is given, how many may hold it at once in the whole fleet."""
    needs: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The verbs that it uses on kinds that it neither owns nor watches. They are checked at the start."""
    name: str = ""
    """The field manager, and the prefix of the metrics. By default `KIND-controller`."""
    finalizer: str = ""
    """By default `fleet.reconciler/NAME` if there is a cleanup, and otherwise none."""
    namespace: str = ""
    """Handle only the objects in this namespace, and have children in no other."""
    labels: str = ""
    """Handle only the objects that match this label selector."""
    resync: float | None = None
    """Reconcile every object again after this many seconds, although nothing has changed."""
    backoff: tuple[float, float] = (1, 300)
    """The seconds to wait after a first failure, and the most that doubling them may come to."""
    timeout: float = 300
    """The seconds after which a reconcile is cancelled, and counts as failed."""

    def __post_init__(self) -> None:
        if not (isinstance(self.resource, type) and hasattr(self.resource, "__declared__")):
            raise Misuse('a Controller needs a class such as `class Site(Resource, api_version="a.com/v1")`')
        kind = self.resource.__declared__.kind
        if not self.name:
            object.__setattr__(self, "name", f"{kind.kind.lower()}-controller")
        if not self.finalizer and (self.cleanup or any(kind in self.owns for kind in CONTAINERS)):
            object.__setattr__(self, "finalizer", f"fleet.reconciler/{self.name}")
        first, longest = self.backoff
        rules = [
            (inspect.iscoroutinefunction(self.reconcile), "reconcile must be an async function"),
            (not self.cleanup or inspect.iscoroutinefunction(self.cleanup), "cleanup must be async too"),
            (not isinstance(self.owns, str), "owns must be a list of kinds"),
            (not any(isinstance(v, str) for v in self.needs.values()), "needs must give lists of verbs"),
            (all(isinstance(watch, Watch) for watch in self.watches), "watches must be a list of Watch"),
            (all(type(n) is int and n > 0 for n in self.limits.values()), "a limit must be 1 or more"),
            (re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", self.name), "name must be like my-controller"),
            (re.fullmatch(r"([-a-z0-9.]+/[-\w.]{1,63})?", self.finalizer), "finalizer must be DOMAIN/NAME"),
            (kind.namespaced or not self.namespace, "a cluster-scoped kind has no namespace"),
            (self.resync is None or self.resync > 0, "resync must be positive"),
            (0 < first <= longest, "backoff must be two positive numbers, the smaller first"),
            (self.timeout > 0, "timeout must be positive"),
        ]
        for kept, message in rules:
            if not kept:
                raise Misuse(f"the controller of {kind.kind}: {message}")
        if len({watch.kind for watch in self.watches}) < len(self.watches):
            raise Misuse(f"the controller of {kind.kind}: a kind can be watched only once")
        for other in (*self.owns, *self.needs):
            split_kind(other)
        _check_selector(self.labels)


def split_kind(name: str) -> tuple[str, str]:
    """`apps/v1/Deployment` as an API version and a kind."""
    if not (isinstance(name, str) and (parts := re.fullmatch(f"({API_VERSION})/([A-Z]\\w*)", name))):
        raise Misuse(f"a kind is written as v1/ConfigMap or apps/v1/Deployment, not {name!r:.80}")
    return parts[1], parts[2]


def _check_selector(labels: str) -> None:
    try:
        parse_selector(labels)
    except ValueError as error:
        raise Misuse(f"labels: {error}") from None
