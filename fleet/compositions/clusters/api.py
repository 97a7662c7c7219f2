"""The kind TargetCluster as typed values. Its CRD is generated from them."""

from typing import Annotated, Any, Final

import msgspec

from fleet.compositions.api import GROUP, Conditions
from fleet.compositions.target_name import NAME
from fleet.engine import partitions
from fleet.errors import UserError
from fleet.kube.kinds import Kind, Obj
from fleet.kube.meta import Partial, Record
from fleet.kube.schema import Column, about, definition
from fleet.kube.selectors import Selector, selector_in

TARGET_CLUSTER: Final = Kind(GROUP, "v1", "TargetCluster", "targetclusters", namespaced=False)
IN_USE: Final = "fleet.reconciler/in-use"
"""The finalizer."""
REBUILT: Final = "fleet.reconciler/rebuilt"
"""An annotation with the uid of a kube-system that someone has confirmed to be the right one."""


class SecretRef(Record, frozen=True):
    name: Annotated[str, about("It holds a kubeconfig, or Argo CD's server and config.", required=True)] = ""
    namespace: Annotated[str, about("By default Fleet's own.")] = ""


class ClusterSpec(Record, frozen=True):
    """How to reach the cluster, and who may use it."""

    secret: Annotated[SecretRef, about("The credentials.", required=True)] = SecretRef()
    # Untyped, or the server would drop a misspelt field, and leave a selector of everything.
    tenants: Annotated[
        dict[str, Any] | None,
        about("A label selector of the namespaces that may use it. An absent one selects none, and {} all."),
    ] = None
    spread: Annotated[bool, about("Every shard talks to it, each for its own tenants.")] = False


class ClusterStatus(Record, frozen=True):
    """What Fleet last saw of the cluster."""

    uid: Annotated[str, about("That of the cluster's kube-system. With another, work stops.")] = ""
    new_uid: Annotated[str, about("That of the cluster that answers now, if it is another.")] = ""
    version: str = ""
    conditions: Conditions = ()


class ClusterObject(Partial, frozen=True):
    """A cluster that compositions can send their resources to."""

    spec: ClusterSpec = ClusterSpec()
    status: ClusterStatus = ClusterStatus()


def parse_cluster(obj: Obj) -> ClusterObject:
    obj["metadata"].get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
    return msgspec.convert(obj, ClusterObject)


def tenants_of(cluster: ClusterObject) -> Selector | None:
    """None admits nobody. Raises UserError."""
    if not NAME.fullmatch(cluster.metadata.name):
        raise UserError("its name is a label on its compositions, so it can have 63 characters at most")
    tenants = cluster.spec.tenants
    return None if tenants is None else selector_in(tenants, "spec.tenants")


def partition_key(name: str) -> str:
    return f"cluster/{name}"


def home_of(name: str) -> int:
    """The partition that talks to it, and that keeps its status."""
    return partitions.partition_of("", partition_key(name))


def cluster_definition() -> Obj:
    ready = '.status.conditions[?(@.type=="Ready")]'
    columns = [
        Column("Status", f"{ready}.reason"),
        Column("Version", ".status.version"),
        Column("Error", f"{ready}.message"),
    ]
    return definition(TARGET_CLUSTER, ClusterObject, columns)
