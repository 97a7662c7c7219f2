"""A Package as its Synthesizer pins it: the spec, and the revision that its source was resolved to."""

from functools import lru_cache
from typing import Final, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from fleet.compositions.api import SynthesizerSpec
from fleet.compositions.cel.templates import Template
from fleet.compositions.helm_protocol import PACKAGE_SCHEME
from fleet.compositions.packages.api import PackageSpec, Remote, Source
from fleet.compositions.pinning.synthesizer import check_size, pinning
from fleet.errors import UserError
from fleet.kube.duration import parse_duration
from fleet.kube.meta import Record

_VARIABLES: Final = ("composition", "env", "inputs")
SHORTEST_INTERVAL: Final = 1


class Revision(Record, frozen=True):
    name: str
    """For people: a chart's version, or a ref with the start of its digest."""
    digest: str
    """A commit, or the SHA-256 of a chart's archive or of an artifact's manifest."""
    manifest: str = ""
    """For a chart in a registry, the digest under which it stays when its tag moves."""


class Snapshot(Record, frozen=True):
    format: Literal[1]
    spec: PackageSpec
    revision: Revision | None = None
    archive: bytes = b""
    """A local folder that stands in for the source, in `fleet render` and `fleet diff`."""


class Compiled(NamedTuple):
    snapshot: Snapshot
    resources: Template
    values: Template


def synthesizer_spec(spec: PackageSpec, revision: Revision | None, archive: bytes = b"") -> SynthesizerSpec:
    """An edit of the interval changes no output, so it is left out."""
    sources = msgspec.structs.asdict(spec.source).items()
    source = Source(**{kind: replace(each, interval=Remote().interval) for kind, each in sources if each})
    snapshot = Snapshot(1, replace(spec, source=source), revision, archive)
    return pinning(PACKAGE_SCHEME + (revision.name if revision else "inline"), snapshot, spec.refs)


@lru_cache(maxsize=256)
def compiled(command: tuple[str, ...]) -> Compiled:
    """Raises UserError."""
    try:
        snapshot = msgspec.json.decode("".join(command), type=Snapshot)
    except msgspec.DecodeError:
        raise UserError("the Synthesizer's command is damaged, or from a newer Fleet") from None
    resources = Template(snapshot.spec.resources, "spec.resources", _VARIABLES)
    return Compiled(snapshot, resources, Template(snapshot.spec.values, "spec.values", _VARIABLES))


def interval_of(remote: Remote) -> float:
    try:
        return max(parse_duration(remote.interval), SHORTEST_INTERVAL)
    except ValueError as error:
        raise UserError(f"the source's interval: {error}") from None


def check(spec: PackageSpec) -> None:
    """Raises UserError for all that is wrong with it, as far as that shows without the source."""
    given = [each for each in (spec.resources, *msgspec.structs.astuple(spec.source)) if each]
    if len(given) != 1:
        raise UserError("spec needs exactly one of resources, source.helm, source.git and source.oci")
    if spec.resources:
        refuse_values(spec, "spec.resources")
    if unknown := [key for key in spec.values_from if all(ref.key != key for ref in spec.refs)]:
        raise UserError(f"spec.valuesFrom has {unknown[0][:100]!r}, which is the key of no ref")
    if spec.remote:
        interval_of(spec.remote)
    check_size(pinned := synthesizer_spec(spec, None))
    compiled(pinned.command)


def refuse_values(spec: PackageSpec, what: str) -> None:
    if spec.values or spec.values_from:
        raise UserError(f"spec.values and spec.valuesFrom are for a chart, which {what} is not")
