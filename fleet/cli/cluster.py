"""`fleet cluster`."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, TypeVar

import typer

from actors.leases import read_fleet
from fleet.cli.columns import columns
from fleet.cli.flags import ClusterFlags, OutputFlag, flag, namespace_name
from fleet.cli.signature import flattened
from fleet.cli.subjects import advising
from fleet.compositions.api import COMPOSITION, Composition, parse
from fleet.compositions.clusters import registration
from fleet.compositions.clusters.api import (
    IN_USE,
    REBUILT,
    TARGET_CLUSTER,
    ClusterObject,
    home_of,
    parse_cluster,
)
from fleet.compositions.clusters.controller import users_of
from fleet.compositions.clusters.credentials import read_credentials, secret_of
from fleet.compositions.sets.counts import health_of
from fleet.compositions.status.phase import is_away
from fleet.compositions.target_name import NAME, TARGET, target_on
from fleet.errors import UserError
from fleet.kube.client import Client, connect
from fleet.kube.config import load_profile, server_url
from fleet.kube.errors import Forbidden, KubeError, NotFound
from fleet.kube.install import apply_all
from fleet.kube.kinds import NAMESPACE, SECRET, Obj
from fleet.kube.selectors import Selector, parse_selector
from fleet.logs import printable

T = TypeVar("T")

_HEALTHS = ("ready", "progressing", "degraded", "unknown")
_REVOKE_SECONDS = 10

_flag = partial(flag, "Target")
_Name = Annotated[str, typer.Argument(metavar="NAME", help="The TargetCluster.")]

command = typer.Typer(add_completion=False, help="Add, list and remove the clusters that resources go to.")


@dataclass(frozen=True)
class Hub:
    cluster: ClusterFlags
    namespace: Annotated[str, flag("Cluster", "Where the fleet's Leases are.", "NAME")] = "fleet-system"

    def run(self, action: Callable[[Client, str], Awaitable[T]]) -> T:
        namespace = namespace_name("--namespace", self.namespace)

        async def connected() -> T:
            async with advising(self.cluster.cluster()) as client:
                return await action(client, namespace)

        return asyncio.run(connected())


@command.command("add")
@flattened
def _add(
    target: Annotated[str, typer.Argument(metavar="CONTEXT", help="The kubeconfig's context of the target.")],
    hub: Hub,
    name: Annotated[str | None, _flag("The TargetCluster's. By default the context's.", "NAME")] = None,
    tenants: Annotated[
        str | None, _flag("The namespaces that may use it; * is all. By default none.", "SELECTOR")
    ] = None,
    labels: Annotated[str, _flag("Labels for sets and rings to select it by.", "KEY=VALUE,...")] = "",
    role: Annotated[str, _flag("The ClusterRole that Fleet gets there.", "NAME")] = "cluster-admin",
    server: Annotated[str | None, _flag("Its address from the hub, if that is another.", "URL")] = None,
    target_kubeconfig: Annotated[
        str | None, _flag("The file with CONTEXT, if it is another.", "FILE")
    ] = None,
) -> None:
    """Make a ServiceAccount on the target, and its Secret and a TargetCluster on the hub."""
    if not NAME.fullmatch(name := name or target):
        raise UserError(
            f"{name[:80]!r} is not up to 63 small letters, digits, dots and dashes; give a --name"
        )
    own = hub.cluster.cluster()
    there = replace(own, kubeconfig=target_kubeconfig or own.kubeconfig, context=target).resolved()
    profile = load_profile(there)
    url = server_url(server, "--server") if server else profile.url
    if profile.server.insecure_skip_tls_verify or not url.startswith("https://"):
        raise UserError(f"the context {target} does without TLS checks, which Fleet refuses for a target")
    spec = {} if tenants is None else {"tenants": _as_object(_selector("--tenants", tenants))}
    wanted = _as_object(_selector("--labels", labels))
    if "matchExpressions" in wanted:
        raise UserError("--labels must be like ring=canary,region=eu")

    async def add(client: Client, namespace: str) -> None:
        if await client.find(TARGET_CLUSTER, "", name):
            raise UserError(f"there is a TargetCluster {name} already; edit it, or give another --name")
        secret = await client.find(SECRET, namespace, registration.secret_name(name), metadata_only=True)
        if secret and not _is_made_for(secret, name):
            raise UserError(f"the Secret {namespace}/{registration.secret_name(name)} is someone else's")
        await client.get(NAMESPACE, "", namespace, metadata_only=True)
        account = await registration.account_name(client, name)
        async with advising(there) as remote:
            token = await registration.grant(remote, account, role)
        kubeconfig = registration.kubeconfig_for(profile, url, token)
        await apply_all(
            client,
            registration.registration(name, namespace, kubeconfig, wanted.get("matchLabels", {}), spec),
        )
        print(printable(f"Added {name}. Fleet acts there as kube-system/{account}, with the role {role}."))

    hub.run(add)
    if tenants is None:
        print(f"No namespace may use it until you set spec.tenants: kubectl edit targetcluster {name}")


@command.command("list")
@flattened
def _list(
    hub: Hub,
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Only this one.", show_default=False)] = "",
    output: OutputFlag = "text",
) -> None:
    """Show each cluster's status, version and shard, and the health of its compositions."""

    async def survey(client: Client, namespace: str) -> list[Obj]:
        found = (
            [await _find(client, name)] if name else map(parse_cluster, await client.items(TARGET_CLUSTER))
        )
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

        def count(obj: Obj) -> None:
            each = parse(obj, Composition)
            counts[target_on(each.metadata)]["unknown" if is_away(each) else health_of(each)] += 1

        await client.list(COMPOSITION, count, labels=f"{TARGET}={name}" if name else TARGET)
        fleet = None
        with suppress(Forbidden):
            fleet = await read_fleet(client, namespace)
        rows = []
        for cluster in found:
            owner = fleet.owner(home_of(cluster.metadata.name)) if fleet else None
            shard = "all" if cluster.spec.spread else owner.name if owner and owner.live else None
            rows.append(_row(cluster, shard, counts[cluster.metadata.name]))
        return rows

    rows = hub.run(survey)
    print(
        json.dumps(rows, indent=2)
        if output == "json"
        else "\n".join(map(printable, _describe(rows))).rstrip()
    )


@command.command("confirm")
@flattened
def _confirm(name: _Name, hub: Hub) -> None:
    """Say that a cluster was rebuilt. Fleet then applies all of its compositions to the new one."""

    async def confirm(client: Client, _: str) -> None:
        if not (uid := (await _find(client, name)).status.new_uid):
            raise UserError(f"Fleet has not found {name} rebuilt, so there is nothing to confirm")
        await client.patch(TARGET_CLUSTER, "", name, {"metadata": {"annotations": {REBUILT: uid}}})
        print(printable(f"Confirmed that {name} is now the cluster whose kube-system has the uid {uid}."))

    hub.run(confirm)


@command.command("remove")
@flattened
def _remove(
    name: _Name,
    hub: Hub,
    abandon: Annotated[
        bool,
        _flag("It is gone for good: let its compositions go without their resources.", None, "--abandon"),
    ] = False,
) -> None:
    """Delete a TargetCluster that no composition uses, and what `add` made with it."""

    async def remove(client: Client, namespace: str) -> None:
        cluster = await _find(client, name)
        if (users := await users_of(client, name)) and not abandon:
            raise UserError(
                f"{name} has {users:,} composition{'s' * (users != 1)}; delete them, or take it out of "
                f"the sets that make them (`kubectl get compositions -A -l {TARGET}={name}`), "
                "or add --abandon if the cluster is gone for good"
            )
        with suppress(NotFound):
            await client.delete(TARGET_CLUSTER, "", name, uid=cluster.metadata.uid)
            finalizers = (await client.get(TARGET_CLUSTER, "", name))["metadata"].get("finalizers", ())
            if not abandon and await users_of(client, name):
                raise UserError(f"a composition has just begun to use {name}, which stays until that is gone")
            others = [each for each in finalizers if each != IN_USE]
            await client.patch(TARGET_CLUSTER, "", name, {"metadata": {"finalizers": others}})
        print(f"Removed {name}." + f" Its {users:,} compositions can now be deleted." * bool(users))
        await _remove_credentials(client, cluster, namespace)

    hub.run(remove)


async def _remove_credentials(client: Client, cluster: ClusterObject, namespace: str) -> None:
    name, place = cluster.metadata.name, secret_of(cluster, namespace)
    if not ((secret := await client.find(SECRET, *place, metadata_only=True)) and _is_made_for(secret, name)):
        return
    account = await registration.account_name(client, name)
    try:
        async with (
            asyncio.timeout(_REVOKE_SECONDS),
            connect(await read_credentials(client, cluster, namespace, ())) as remote,
        ):
            await registration.revoke(remote, account)
    except (KubeError, TimeoutError, UserError):
        print(f"If the cluster still exists, run this there: kubectl delete clusterrolebinding {account}")
    await client.delete(SECRET, *place, uid=secret["metadata"]["uid"])


async def _find(client: Client, name: str) -> ClusterObject:
    if not (NAME.fullmatch(name) and (found := await client.find(TARGET_CLUSTER, "", name))):
        raise UserError(f"there is no TargetCluster {name[:80]!r}")
    return parse_cluster(found)


def _is_made_for(secret: Obj, name: str) -> bool:
    return bool((secret["metadata"].get("labels") or {}).get(registration.MADE_FOR) == name)


def _selector(option: str, text: str) -> Selector:
    if option == "--tenants" and not text.strip():
        raise UserError("--tenants is empty; to admit every namespace, give '*'")
    try:
        return parse_selector("" if text.strip() == "*" else text)
    except ValueError as error:
        raise UserError(f"{option}: {error}") from None


def _as_object(selector: Selector) -> Obj:
    operators = {"in": "In", "=": "In", "notin": "NotIn", "!=": "NotIn", "": "Exists", "!": "DoesNotExist"}
    obj: Obj = {}
    for each in selector.requirements:
        if each.operator not in operators:
            raise UserError("a selector in an object cannot have < or >")
        if each.operator == "=" and each.key not in obj.get("matchLabels", ()):
            obj.setdefault("matchLabels", {})[each.key] = min(each.values)
        else:
            expression = {
                "key": each.key,
                "operator": operators[each.operator],
                "values": sorted(each.values),
            }
            obj.setdefault("matchExpressions", []).append(expression)
    return obj


def _row(cluster: ClusterObject, shard: str | None, counts: Counter[str]) -> Obj:
    condition = next(iter(cluster.status.conditions), None)
    return {
        "name": cluster.metadata.name,
        "status": condition.reason if condition else "Pending",
        "error": condition.message or None if condition else None,
        "deleting": cluster.metadata.deleting,
        "version": cluster.status.version or None,
        "shard": shard,
        "compositions": {health: counts[health] for health in _HEALTHS},
    }


def _describe(rows: list[Obj]) -> Iterator[str]:
    if not rows:
        yield "There are no TargetClusters. `fleet cluster add CONTEXT` makes one."
    header = ("NAME", "STATUS", "VERSION", "SHARD", *(health.upper() for health in _HEALTHS))
    cells = [
        (
            row["name"],
            row["status"],
            row["version"] or "-",
            row["shard"] or "-",
            *row["compositions"].values(),
        )
        for row in rows
    ]
    yield from columns(header, cells)
    for row in rows:
        if row["error"]:
            yield f"{row['name']}: {row['error']}"
        if row["deleting"]:
            yield f"{row['name']}: it is being deleted, and stays while a composition uses it"
