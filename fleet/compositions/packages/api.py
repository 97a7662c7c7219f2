"""The kind Package as typed values. Its CRD is generated from them."""

# msgspec copies an empty default for each instance.
# ruff: noqa: RUF012

from typing import Annotated, Any

import msgspec

from fleet.compositions.api import GROUP, Conditions, Ref
from fleet.kube.kinds import Kind, Obj
from fleet.kube.meta import Partial, Record
from fleet.kube.schema import Column, about, definition

PACKAGE = Kind(GROUP, "v1", "Package", "packages", namespaced=False)

_Path = Annotated[str, about("A folder with a chart, a kustomization or manifests. By default the root.")]
_Insecure = Annotated[bool, about("Reach an OCI registry over plain HTTP.")]


class Remote(Record, frozen=True):
    secret: Annotated[str, about("The name of a Secret with credentials, in Fleet's namespace.")] = ""
    interval: Annotated[str, about("How often to look for a new revision.")] = "5m"


class HelmSource(Remote, frozen=True):
    """A chart in a repository."""

    repository: Annotated[str, about("An https://, http:// or oci:// URL.", required=True)] = ""
    chart: Annotated[str, about("The chart's name.", required=True)] = ""
    version: Annotated[str, about("Exact, or a range such as 6.x. By default the newest.")] = ""
    insecure: _Insecure = False


class GitSource(Remote, frozen=True):
    """A folder in a Git repository."""

    url: Annotated[str, about("An https://, http:// or ssh:// URL, or USER@HOST:PATH.", required=True)] = ""
    ref: Annotated[str, about("A branch, a tag or a whole commit id. By default the main branch.")] = ""
    path: _Path = ""


class OciSource(Remote, frozen=True):
    """A folder in an artifact, as `flux push artifact` makes it."""

    url: Annotated[str, about("oci://HOST/REPOSITORY", required=True)] = ""
    ref: Annotated[str, about("A tag or a digest. By default latest.")] = ""
    path: _Path = ""
    insecure: _Insecure = False


AnySource = HelmSource | GitSource | OciSource


class Source(Record, frozen=True):
    """One of helm, git and oci."""

    helm: HelmSource | None = None
    git: GitSource | None = None
    oci: OciSource | None = None


class PackageSpec(Record, frozen=True):
    """Either resources or a source. ${...} in resources and values is CEL."""

    resources: Annotated[tuple[Any, ...], about("Manifests.")] = ()
    source: Source = Source()
    refs: tuple[Ref, ...] = ()
    values: Annotated[dict[str, Any], about("For a chart.")] = {}
    values_from: Annotated[
        tuple[str, ...], about("Keys of refs whose entry values.yaml is merged over values, in order.")
    ] = ()
    allowed_values: Annotated[
        tuple[str, ...], about("The paths that a tenant's input in valuesFrom may set, such as ingress.host.")
    ] = ()
    upgrade_crds: Annotated[bool, about("Keep the CRDs of a chart's crds folder up to date.")] = (
        msgspec.field(default=False, name="upgradeCRDs")
    )

    @property
    def remote(self) -> AnySource | None:
        return self.source.helm or self.source.git or self.source.oci


class PackageStatus(Record, frozen=True):
    observed_generation: int = 0
    revision: Annotated[str, about("What the Synthesizer is pinned to.")] = ""
    conditions: Conditions = ()


class Package(Partial, frozen=True):
    """Manifests, a chart or a folder that compositions name as their synthesizer."""

    spec: PackageSpec = PackageSpec()
    status: PackageStatus = PackageStatus()


def package_definition() -> Obj:
    ready = '.status.conditions[?(@.type=="Ready")]'
    columns = [
        Column("Revision", ".status.revision"),
        Column("Status", f"{ready}.reason"),
        Column("Error", f"{ready}.message"),
    ]
    return definition(PACKAGE, Package, columns)
