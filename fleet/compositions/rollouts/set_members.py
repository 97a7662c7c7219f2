"""Lets the waves that spread a Synthesizer spread the template of a CompositionSet too."""

from msgspec.structs import replace

from fleet.compositions.api import INTERRUPTED, Composition, Synthesis, SynthesizerRef
from fleet.compositions.inputs.revisions import IGNORE_SIDE_EFFECTS
from fleet.compositions.rollouts.members import BEFORE
from fleet.compositions.set_member import LEAVING, stamp_on
from fleet.compositions.synthesizer_version import Origin
from fleet.compositions.timing import utc_now


def synthesizers_of(composition: Composition | None) -> list[str]:
    """Those whose rollouts reach it: its own, and that of its set."""
    if composition is None:
        return []
    own, stamp = composition.spec.synthesizer.name, stamp_on(composition.metadata)
    return [own, stamp.synthesizer] if stamp and stamp.synthesizer != own else [own]


def seen_by(synthesizer: str, composition: Composition) -> Composition:
    """For decisions only. To its set, a member has run the version of the template that it has."""
    meta, status = composition.metadata, composition.status
    if synthesizer == composition.spec.synthesizer.name or (stamp := stamp_on(meta)) is None:
        return composition
    origin, since = Origin(*stamp.origin), min(stamp.since, meta.generation)

    def on_template(synthesis: Synthesis | None) -> Synthesis | None:
        if synthesis is None or synthesis.observed_composition_generation < since:
            return None
        return replace(
            synthesis,
            uuid=origin.stamp(synthesis.uuid),
            observed_synthesizer_generation=origin.generation,
            observed_composition_generation=meta.generation,
        )

    flight, current = on_template(status.in_flight_synthesis), on_template(status.current_synthesis)
    if (status.in_flight_synthesis or status.current_synthesis) and not (flight or current):
        # It has the template, and its synthesis is still to come.
        due = Synthesis(observed_composition_generation=since, canceled=utc_now(), results=(INTERRUPTED,))
        flight = on_template(due)
    annotations = {BEFORE: stamp.before} | ({IGNORE_SIDE_EFFECTS: "true"} if LEAVING in meta.labels else {})
    return Composition(
        metadata=replace(meta, annotations=meta.annotations | {IGNORE_SIDE_EFFECTS: ""} | annotations),
        spec=replace(composition.spec, synthesizer=SynthesizerRef(synthesizer)),
        status=replace(
            status,
            in_flight_synthesis=flight,
            current_synthesis=current,
            previous_synthesis=on_template(status.previous_synthesis),
        ),
    )
