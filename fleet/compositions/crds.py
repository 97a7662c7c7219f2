"""The CustomResourceDefinitions of `eno.azure.io/v1`."""

from fleet.compositions import api
from fleet.kube.kinds import Obj
from fleet.kube.schema import Column, definition

_COMPOSITION_COLUMNS = (
    Column("Synthesizer", ".spec.synthesizer.name"),
    Column("Age", ".status.currentSynthesis.synthesized", "date"),
    Column("Status", ".status.simplified.status"),
    Column("Error", ".status.simplified.error"),
)


def definitions() -> list[Obj]:
    return [
        definition(api.COMPOSITION, api.Composition, _COMPOSITION_COLUMNS),
        definition(api.SLICE, api.ResourceSlice),
        definition(api.SYMPHONY, api.Symphony),
        definition(api.SYNTHESIZER, api.Synthesizer, [Column("Image", ".spec.image")]),
    ]
