"""How a held removal and its approval are stored on a composition."""

from typing import Final, NamedTuple

from fleet.compositions.api import Composition, Result, Synthesis
from fleet.kube.meta import Meta

APPROVED: Final = "fleet.reconciler/approved-removal"
"""An annotation with the code of the one removal that may go ahead."""
_CODE = "fleet.reconciler/removal"
"""A tag on the first result of a synthesis that is held."""


class Hold(NamedTuple):
    code: str
    """Stands for these very resources, and for the synthesis that has them. So it is good only once."""
    summary: str
    listing: str
    """The resources, one on a line."""

    def results(self) -> tuple[Result, ...]:
        return (
            Result(message=self.summary, severity="error", tags={_CODE: self.code}),
            Result(message=self.listing, severity="info"),
        )

    def is_approved(self, meta: Meta) -> bool:
        return meta.annotations.get(APPROVED, "").strip().lower() == self.code


def hold_in(results: tuple[Result, ...]) -> Hold | None:
    if len(results) != 2 or not (code := results[0].tags.get(_CODE)):
        return None
    return Hold(code, results[0].message, results[1].message)


def hold_on(flight: Synthesis | None) -> Hold | None:
    return hold_in(flight.results) if flight and flight.canceled else None


def unapproved(composition: Composition) -> Hold | None:
    """The removal that waits for a person. None if the composition is deleted, which is never held."""
    hold, meta = hold_on(composition.status.in_flight_synthesis), composition.metadata
    return hold if hold and not (meta.deleting or hold.is_approved(meta)) else None
