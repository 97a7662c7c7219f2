"""What a controller is to the driver and to the shards."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleet.kube.client import Client
from fleet.kube.kinds import Kind, Obj

if TYPE_CHECKING:  # The driver imports this module, and starts faster without the engine.
    from fleet.engine.manager import Engine


@dataclass(frozen=True, slots=True)
class Need:
    """A kind that must be served, and the verbs that Fleet must be allowed on it."""

    kind: Kind
    verbs: tuple[str, ...]
    subresource: str = ""
    namespace: str = ""
    name: str = ""
    """If the verbs are needed only on objects of this name."""
    if_served: Kind | None = None
    """If they are needed only where the CRD of this kind is installed."""


class EngineController(ABC):
    """A controller's settings. The driver pickles it and every shard installs its own copy."""

    @abstractmethod
    def install(self, engine: "Engine") -> None:
        """Register reconcilers, informers, duties and services with `engine.add`, before the engine runs."""

    def crds(self) -> Sequence[Obj]:
        return ()

    def needs(self) -> Sequence[Need]:
        """What the driver checks before it starts any shard."""
        return ()

    def limits(self) -> Mapping[str, int]:
        """Fleet-wide limits by name, with the number of permits of each."""
        return {}

    def paces(self) -> Mapping[str, float]:
        """Fleet-wide paces by name, with the seconds between two slots of each."""
        return {}

    def service(self, client: Client) -> AbstractAsyncContextManager[object]:
        """What the driver hosts on every replica, standbys included, such as a webhook."""
        return nullcontext()
