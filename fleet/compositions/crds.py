"""The CustomResourceDefinitions of `eno.azure.io/v1`."""

from fleet.compositions import api
from fleet.engine.pause import PAUSED
from fleet.kube.kinds import Obj
from fleet.kube.schema import Column, definition

_READY = '.status.conditions[?(@.type=="Ready")]'
_AGE = Column("Age", ".metadata.creationTimestamp", "date")
# From the annotation, since nothing is written to what is paused.
_PAUSED = Column("Paused", ".metadata.annotations." + PAUSED.replace(".", "\\."))
_MESSAGE = Column("Message", f"{_READY}.message")
_COMPOSITION_COLUMNS = (
    Column("Synthesizer", ".spec.synthesizer.name"),
    _AGE,
    Column("Status", ".status.simplified.status"),
    _PAUSED,
    _MESSAGE,
)
_SYMPHONY_COLUMNS = (_AGE, Column("Status", f"{_READY}.reason"), _PAUSED, _MESSAGE)


def definitions() -> list[Obj]:
    return [
        definition(api.COMPOSITION, api.Composition, _COMPOSITION_COLUMNS),
        definition(api.SLICE, api.ResourceSlice),
        definition(api.SYMPHONY, api.Symphony, _SYMPHONY_COLUMNS),
        definition(api.SYNTHESIZER, api.Synthesizer, [Column("Image", ".spec.image")]),
    ]
