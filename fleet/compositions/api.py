"""The kinds of `eno.azure.io/v1` as typed values. The CRDs are generated from them."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec

from fleet.kube.kinds import Kind, Obj
from fleet.kube.meta import Partial, Record
from fleet.kube.schema import about, rule

ENO = "eno.azure.io/"
FINALIZER = ENO + "cleanup"
GROUP = "fleet.reconciler"
"""That of Fleet's own kinds."""

COMPOSITION = Kind("eno.azure.io", "v1", "Composition", "compositions")
SYNTHESIZER = Kind("eno.azure.io", "v1", "Synthesizer", "synthesizers", namespaced=False)
SLICE = Kind("eno.azure.io", "v1", "ResourceSlice", "resourceslices")
SYMPHONY = Kind("eno.azure.io", "v1", "Symphony", "symphonies")

MAX_SLICE_BYTES = 512 * 1024
"""A manifest that is larger gets a slice to itself."""

_Typed = TypeVar("_Typed", bound=Partial)
_TIMES = frozenset(("initialized", "synthesized", "reconciled", "ready", "canceled", "lastTransitionTime"))


class SynthesizerRef(Record, frozen=True):
    name: Annotated[str, about("The Synthesizer's name.")] = ""
    label_selector: Annotated[
        dict[str, Any] | None,
        about("Accepted, but selects nothing: give a name.", schema={"x-kubernetes-map-type": "atomic"}),
    ] = None


_SynthesizerField = Annotated[
    SynthesizerRef,
    about(
        "The program that produces the resources.",
        schema=rule("has(self.name) || has(self.labelSelector)", "needs a name or a labelSelector"),
    ),
]


class BoundObject(Record, frozen=True):
    name: Annotated[str, about("The object's name.", required=True)] = ""
    namespace: Annotated[str, about("By default the composition's own.")] = ""


class Binding(Record, frozen=True):
    """Gives one of the synthesizer's refs an object."""

    key: Annotated[str, about("The key of the ref.", required=True)] = ""
    resource: Annotated[BoundObject, about("An object of the ref's kind.", required=True)] = BoundObject()


class EnvVar(Record, frozen=True):
    """A variable in the synthesizer's environment."""

    name: Annotated[str, about("The variable's name.", required=True, schema={"maxLength": 100})] = ""
    value: str = ""


class Dependency(Record, frozen=True):
    """Another composition."""

    name: str = ""
    namespace: Annotated[str, about("By default this composition's own.")] = ""


class CompositionSpec(Record, frozen=True):
    """A synthesizer and what it is run with."""

    synthesizer: _SynthesizerField = SynthesizerRef()
    bindings: Annotated[tuple[Binding, ...], about("The synthesizer's inputs.")] = ()
    synthesis_env: Annotated[
        tuple[EnvVar, ...], about("The synthesizer's environment.", schema={"maxItems": 500})
    ] = ()
    depends_on: Annotated[
        tuple[Dependency, ...],
        about("What must be ready before this is synthesized, and outlives it.", schema={"maxItems": 50}),
    ] = ()


class InputRevision(Record, frozen=True):
    """The version of one input, and what its annotations say."""

    key: str = ""
    resource_version: str = ""
    revision: int | None = None
    synthesizer_generation: int | None = None
    composition_generation: int | None = None
    ignore_side_effects: bool | None = None


class SliceRef(Record, frozen=True):
    name: str = ""


class SynthesisResult(Record, frozen=True):
    """A message from the synthesizer, or about its run."""

    message: str = ""
    severity: Annotated[str, about("error, warning or info.")] = ""
    tags: dict[str, str] = {}


class Synthesis(Record, frozen=True):
    """One run of the synthesizer."""

    uuid: str = ""
    observed_composition_generation: int = 0
    observed_synthesizer_generation: int = 0
    initialized: Annotated[datetime | None, about("When it was dispatched.")] = None
    synthesized: Annotated[datetime | None, about("When its output was stored.")] = None
    reconciled: Annotated[datetime | None, about("When all its resources had been written.")] = None
    ready: Annotated[datetime | None, about("When the last of its resources became ready.")] = None
    canceled: Annotated[datetime | None, about("When it failed or was given up.")] = None
    attempts: Annotated[int, about("Runs since the last success, this one included.")] = 0
    deferred: Annotated[bool, about("Whether it was subject to the rollout cooldown.")] = False
    resource_slices: Annotated[tuple[SliceRef, ...], about("Where its output is stored.")] = ()
    results: tuple[SynthesisResult, ...] = ()
    input_revisions: Annotated[tuple[InputRevision, ...], about("The inputs that it saw.")] = ()


class Simplified(Record, frozen=True):
    """The state in one word, and the first error."""

    status: str = ""
    error: str = ""


class Blocker(Record, frozen=True):
    name: str = ""
    namespace: str = ""
    reason: str = ""


class DependencyStatus(Record, frozen=True):
    """Which compositions hold back this one's synthesis or deletion."""

    blocked: bool = False
    reason: str = ""
    blocked_by: tuple[Blocker, ...] = ()


class Condition(Record, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    observed_generation: int = 0
    last_transition_time: datetime | None = None


Conditions = Annotated[tuple[Condition, ...], about("The Ready condition, for `kubectl wait`.")]


class CompositionStatus(Record, frozen=True):
    """What Fleet has done with the composition."""

    simplified: Simplified | None = None
    in_flight_synthesis: Annotated[Synthesis | None, about("The run that is under way, or failed.")] = None
    current_synthesis: Annotated[Synthesis | None, about("The run whose output is being applied.")] = None
    previous_synthesis: Annotated[Synthesis | None, about("The run before the current one.")] = None
    input_revisions: Annotated[tuple[InputRevision, ...], about("The inputs as they are now.")] = ()
    dependency_status: DependencyStatus | None = None
    conditions: Conditions = ()


class Composition(Partial, frozen=True):
    """Runs a synthesizer with inputs, and keeps the resources that it prints in place."""

    spec: CompositionSpec = CompositionSpec()
    status: CompositionStatus = CompositionStatus()


class RefResource(Record, frozen=True):
    group: str = ""
    version: str = ""
    kind: Annotated[str, about("The input's kind.", required=True)] = ""
    name: Annotated[str, about("Names one object for every composition that does not bind the key.")] = ""
    namespace: str = ""


class Ref(Record, frozen=True):
    """An input that the program takes."""

    key: Annotated[str, about("What bindings and the program call this input.", required=True)] = ""
    resource: Annotated[RefResource, about("What the input is.", required=True)] = RefResource()
    defer: Annotated[bool, about("Changes to this input wait for the rollout cooldown.")] = False
    optional: Annotated[bool, about("The program can run without it.", schema={"default": False})] = False


class PodOverrides(Record, frozen=True):
    """Settings for the Pod that runs a synthesis."""

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    resources: Annotated[dict[str, Any], about("As in a container's spec.")] = {}
    affinity: Annotated[dict[str, Any], about("As in a Pod's spec.")] = {}


class SynthesizerSpec(Record, frozen=True):
    """A program and its inputs."""

    image: Annotated[str, about("A container image, or python://package.module:function.")] = ""
    command: Annotated[tuple[str, ...], about("The program and its arguments.")] = ("synthesize",)
    refs: tuple[Ref, ...] = ()
    pod_overrides: PodOverrides = PodOverrides()
    exec_timeout: Annotated[str, about("Has no effect; see --synthesis-timeout.")] = "10s"
    pod_timeout: Annotated[str, about("Has no effect; see --synthesis-timeout.")] = "2m"


class SynthesizerStatus(Record, frozen=True):
    pass


class Synthesizer(Partial, frozen=True):
    """A program that turns a composition's inputs into resources."""

    spec: Annotated[
        SynthesizerSpec,
        about(
            "A program and its inputs.",
            schema=rule(
                "duration(self.execTimeout) <= duration(self.podTimeout)",
                "execTimeout cannot be longer than podTimeout",
            ),
        ),
    ] = SynthesizerSpec()
    status: SynthesizerStatus = SynthesizerStatus()


class SliceEntry(Record, frozen=True):
    manifest: Annotated[str, about("The resource, as JSON.")] = ""
    deleted: Annotated[bool, about("The resource has left the output and is to be removed.")] = False


class SliceSpec(Record, frozen=True):
    synthesis_uuid: str = msgspec.field(default="", name="synthesisUUID")
    resources: tuple[SliceEntry, ...] = ()


class ResourceState(Record, frozen=True):
    reconciled: bool = False
    ready: datetime | None = None
    deleted: bool = False
    reconciliation_error: str = ""


class SliceStatus(Record, frozen=True):
    resources: Annotated[tuple[ResourceState, ...], about("One entry for each of spec.resources.")] = ()


class ResourceSlice(Partial, frozen=True):
    """A part of one synthesis's output, and the state of each resource in it."""

    spec: SliceSpec = SliceSpec()
    status: SliceStatus = SliceStatus()


class VariationDependency(Record, frozen=True):
    synthesizer: Annotated[str, about("The synthesizer of another variation.")] = ""


class Variation(Record, frozen=True):
    """One composition of the symphony."""

    synthesizer: _SynthesizerField = SynthesizerRef()
    labels: Annotated[dict[str, str], about("For the composition. An empty value removes the key.")] = {}
    annotations: Annotated[dict[str, str], about("For the composition. An empty value removes the key.")] = {}
    bindings: Annotated[tuple[Binding, ...], about("Replace the symphony's, by key.")] = ()
    synthesis_env: Annotated[
        tuple[EnvVar, ...], about("Wins over the symphony's, by name.", schema={"maxItems": 25})
    ] = ()
    depends_on: Annotated[
        tuple[VariationDependency, ...], about("What must be ready first.", schema={"maxItems": 50})
    ] = ()
    optional: Annotated[bool, about("The symphony's status does not wait for it.")] = False


class SymphonySpec(Record, frozen=True):
    """The compositions to keep, and what they share."""

    variations: tuple[Variation, ...] = ()
    bindings: Annotated[tuple[Binding, ...], about("Inputs for every variation.")] = ()
    synthesis_env: Annotated[
        tuple[EnvVar, ...], about("Environment for every variation.", schema={"maxItems": 50})
    ] = ()


class SymphonyStatus(Record, frozen=True):
    """The times by which every variation that is not optional had come so far."""

    observed_generation: int = 0
    synthesized: datetime | None = None
    reconciled: datetime | None = None
    ready: datetime | None = None
    conditions: Conditions = ()


class Symphony(Partial, frozen=True):
    """Keeps one composition for each of its variations."""

    spec: SymphonySpec = SymphonySpec()
    status: SymphonyStatus = SymphonyStatus()


def parse(obj: Obj, kind: type[_Typed]) -> _Typed:
    """Never fails on a stored object. The server takes times that are not RFC 3339; they read as unset."""
    try:
        return msgspec.convert(obj, kind)
    except msgspec.ValidationError:
        return msgspec.convert({**obj, "status": _without_odd_times(obj.get("status", {}))}, kind)


def _without_odd_times(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_odd_times(member) for member in value]
    if isinstance(value, dict):
        return {k: _without_odd_times(v) for k, v in value.items() if not (k in _TIMES and _is_odd_time(v))}
    return value


def _is_odd_time(value: Any) -> bool:
    try:
        msgspec.convert(value, datetime | bool)
    except msgspec.ValidationError:
        return True
    return False


FORCE = ENO + "force-resynthesis"
OUTCOME = "fleet.reconciler/outcome"
"""A tag on the result of a synthesis that Fleet itself ended."""
INTERRUPTED = SynthesisResult(
    message="The synthesis was interrupted or overtaken by a change.",
    severity="info",
    tags={OUTCOME: "interrupted"},
)


def in_flight(composition: Composition) -> Synthesis | None:
    """The synthesis that counts against the concurrency limit."""
    flight = composition.status.in_flight_synthesis
    return flight if flight and not flight.canceled else None


def was_interrupted(synthesis: Synthesis) -> bool:
    return any(result.tags == INTERRUPTED.tags for result in synthesis.results)
