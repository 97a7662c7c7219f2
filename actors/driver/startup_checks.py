"""What a driver makes sure of before it starts any actor. Each failure is one line that says what to do."""

import asyncio
import logging
import pickle

from actors.settings import FleetSettings
from fleet.engine.controller import Need
from fleet.errors import UserError
from fleet.kube import lease
from fleet.kube.access import advice, missing_rights
from fleet.kube.client import Client
from fleet.kube.errors import Conflict, Forbidden, KubeError, NotFound, one_line
from fleet.kube.kinds import LEASE, NAMESPACE, Kind

log = logging.getLogger(__name__)


async def check(client: Client, settings: FleetSettings) -> None:
    """Writes nothing."""
    for controller in settings.controllers:
        try:
            pickle.dumps(controller)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UserError(
                f"a controller cannot be sent to the shards ({one_line(str(error))}); "
                "define its classes and functions at the top level of a module"
            ) from None
    needs = [need for controller in settings.controllers for need in controller.needs()]
    needs.append(Need(LEASE, lease.VERBS, namespace=settings.namespace))
    if settings.yield_to:
        needs.append(Need(LEASE, ("get",), namespace=settings.yield_to.partition("/")[0]))
    try:
        optional = dict.fromkeys(need.if_served for need in needs)
        absent = [kind for kind in optional if kind and not await _served(client, kind)]
        needs = [need for need in needs if need.if_served not in absent]
        await _check_served(client, list(dict.fromkeys(need.kind for need in needs)))
        lacking = [
            right for right in await asyncio.gather(*(_lacking(client, need) for need in needs)) if right
        ]
    except KubeError as error:
        raise UserError(advice(error, client)) from None
    if lacking:
        more = f", and {len(lacking) - 3} more" if len(lacking) > 3 else ""
        raise UserError(
            f"these credentials may not {'; '.join(lacking[:3])}{more}; "
            "grant those rights, or use a kubeconfig that has them"
        )


async def ensure_namespace(client: Client, name: str) -> None:
    try:
        found = await client.find(NAMESPACE, "", name)
    except Forbidden:
        return  # Someone who may not even look has had it made for them.
    except KubeError as error:
        log.warning("cannot read the namespace %s: %s", name, error)
        return
    if found and found["metadata"].get("deletionTimestamp"):
        raise UserError(
            f"the namespace {name} is being deleted; wait for that, or choose another with --namespace"
        )
    try:
        if not found:
            await client.create(
                NAMESPACE, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
            )
    except Conflict:
        pass
    except Forbidden:
        raise UserError(
            f"the namespace {name} is missing, and these credentials may not create it; "
            "create it, or choose another with --namespace"
        ) from None
    except KubeError as error:
        raise UserError(advice(error, client)) from None


async def _check_served(client: Client, kinds: list[Kind]) -> None:
    missing = [kind.resource for kind in kinds if not await _served(client, kind)]
    if missing:
        raise UserError(
            f"{client.server} does not serve {', '.join(missing)}; "
            "install the CRDs: fleet crds | kubectl apply -f -"
        )


async def _served(client: Client, kind: Kind) -> bool:
    try:
        listing = await client.request("GET", kind.path().rpartition("/")[0])
    except NotFound:
        listing = {}
    if any(resource["name"] == kind.plural for resource in listing.get("resources") or ()):
        return True
    # Discovery lags behind a CRD that is new, or a server that has just started.
    try:
        await client.request("GET", kind.path(), params={"limit": "1"})
    except (NotFound, Forbidden):
        return False
    return True


async def _lacking(client: Client, need: Need) -> str:
    verbs = await missing_rights(
        client, need.kind, need.verbs, subresource=need.subresource, namespace=need.namespace, name=need.name
    )
    resource = need.kind.resource + (f"/{need.subresource}" if need.subresource else "")
    resource += f" named {need.name}" if need.name else ""
    where = f" in {need.namespace}" if need.namespace else ""
    return f"{', '.join(verbs)} {resource}{where}" if verbs else ""
