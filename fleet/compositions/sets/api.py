"""The kind CompositionSet as typed values. Its CRD is generated from them."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from typing import Annotated, Any

import msgspec

from fleet.compositions.api import GROUP, Conditions
from fleet.kube.kinds import Kind, Obj
from fleet.kube.meta import Partial, Record
from fleet.kube.schema import Column, about, definition

COMPOSITION_SET = Kind(GROUP, "v1", "CompositionSet", "compositionsets", namespaced=False)


class SetSpec(Record, frozen=True):
    """Who the members are, and what each gets. With several sources, they are every combination."""

    # Untyped, or the server would drop a misspelt field, and leave a selector of everything.
    namespaces: Annotated[
        dict[str, Any] | None, about("A label selector. An absent one selects nothing, and {} everything.")
    ] = None
    clusters: Annotated[dict[str, Any] | None, about("The same, of TargetClusters.")] = None
    items: Annotated[tuple[dict[str, Any], ...] | None, about("Objects, each with a name.")] = msgspec.field(
        default=None, name="list"
    )
    template: Annotated[
        dict[str, Any], about("The metadata and the spec of a Composition. ${...} is CEL.", required=True)
    ] = {}
    prune: Annotated[bool, about("Deleting the set deletes its compositions.")] = False


class SetStatus(Record, frozen=True, omit_defaults=False):
    """How many members there are, by their health."""

    observed_generation: int = 0
    members: int = 0
    ready: int = 0
    progressing: int = 0
    degraded: int = 0
    leaving: Annotated[int, about("Those that the set no longer selects, and that are still there.")] = 0
    updated: Annotated[int, about("Those that the newest template has reached.")] = 0
    failed: Annotated[int, about("Those whose composition cannot be made or changed.")] = 0
    failures: Annotated[tuple[str, ...], about("The first few of those, and why.")] = ()
    conditions: Conditions = ()


class CompositionSet(Partial, frozen=True):
    """Keeps one composition for each selected namespace or cluster, or each item of a list."""

    spec: SetSpec = SetSpec()
    status: SetStatus | None = None


def set_definition() -> Obj:
    ready = '.status.conditions[?(@.type=="Ready")]'
    counts = [Column(name.title(), f".status.{name}", "integer") for name in ("members", "ready", "updated")]
    columns = [*counts, Column("Status", f"{ready}.reason"), Column("Error", f"{ready}.message")]
    return definition(COMPOSITION_SET, CompositionSet, columns)
