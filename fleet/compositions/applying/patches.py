"""Patch items: changes to objects that the composition does not own."""

from fleet.compositions import metrics
from fleet.engine.owned.claims import Address
from fleet.engine.owned.site import Site
from fleet.engine.owned.writing import Refused
from fleet.kube.errors import ApiError, NotFound
from fleet.kube.kinds import SECRET, Obj


def deletes(item: Obj) -> bool:
    return any(
        op.get("path") == "/metadata/deletionTimestamp"
        and op.get("op") in ("add", "replace")
        and op.get("value")
        for op in _ops(item)
    )


async def carry_out(site: Site, address: Address, live: Obj, item: Obj, *, foreground: bool) -> Obj | None:
    """Returns the target as it is afterwards, or None if it is gone."""
    try:
        if deletes(item):
            return await _delete(site, address, live, foreground)
        if not _ops(item):
            return live
        live = await site.client.patch(*address, _ops(item), manager=site.manager)
    except ApiError as error:
        if isinstance(error, NotFound) and error.names(address.name):
            return None
        if address.kind == SECRET and not isinstance(error, NotFound):
            # The server may quote the whole patched object, with values that are in no manifest.
            raise Refused(f"the server refused the patch ({error.code} {error.reason})") from None
        raise
    metrics.ACTIONS.labels("patch").inc()
    return live


async def _delete(site: Site, address: Address, live: Obj, foreground: bool) -> Obj:
    if "deletionTimestamp" not in live["metadata"]:
        propagation = "Foreground" if foreground else "Background"
        await site.client.delete(*address, uid=live["metadata"].get("uid", ""), propagation=propagation)
        metrics.ACTIONS.labels("delete").inc()
    return live


def _ops(item: Obj) -> list[Obj]:
    """An override may have put anything there."""
    patch = item.get("patch")
    ops = patch.get("ops") or [] if isinstance(patch, dict) else None
    if not isinstance(ops, list) or not all(isinstance(op, dict) for op in ops):
        raise Refused("patch.ops must be a list of JSON patch operations")
    return ops
