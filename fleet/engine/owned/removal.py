"""Deletes an owned resource, or gives it up. Neither touches an object that is someone else's."""

from enum import Enum, auto

from fleet.engine import partitions
from fleet.engine.owned import fields
from fleet.engine.owned.claims import CLAIM, HASH, SHARED, Address, Owner
from fleet.engine.owned.reading import look
from fleet.engine.owned.sighting import Sighting
from fleet.engine.owned.site import Site, until_uncontested
from fleet.kube.errors import NotFound
from fleet.kube.kinds import Obj


class Removal(Enum):
    DELETED = auto()
    """This call deleted it. It may be waiting for finalizers."""
    TERMINATING = auto()
    GONE = auto()
    """It is absent, or no longer the owner's concern."""


def why_terminating(live: Obj) -> str:
    finalizers = live["metadata"].get("finalizers") or ()
    return "it is being deleted" + (f", and waits for {', '.join(finalizers[:5])}" if finalizers else "")


async def delete(
    site: Site, owner: Owner, address: Address, *, foreground: bool = False, unclaimed: bool = False
) -> Removal:
    """A shared resource is released instead.

    `unclaimed` says that the owner is known to have written the resource, perhaps under a controller that
    makes no claims. It then goes even without one, if the site's field manager has a hand in it.
    """

    async def attempt(must_read: bool) -> Removal:
        seen = site.inventory.get(address)
        if must_read or seen is None or seen.claimant != owner.claimant or seen.deleting:
            if (found := await look(site, owner, address)) is None:
                return Removal.GONE
            seen, live = found
            unadopted = seen.claimant is None and not seen.shared and fields.written_by(live, site.manager)
            if seen.claimant != owner.claimant and not (unclaimed and unadopted):
                return Removal.GONE
        if seen.deleting:
            return Removal.TERMINATING
        try:
            if seen.shared:
                await _unmark(site, address, seen, keep_shared=True)
                return Removal.GONE
            await site.client.delete(
                *address,
                uid=seen.uid,
                resource_version=str(seen.version or ""),
                propagation="Foreground" if foreground else "Background",
            )
        except NotFound as error:
            if not error.names(address.name):
                raise
            return Removal.GONE
        return Removal.DELETED

    return await until_uncontested(attempt)


async def release(site: Site, owner: Owner, address: Address, *, keep_shared: bool = True) -> None:
    """Leave the resource in place without the owner's claim."""

    async def attempt(must_read: bool) -> None:
        seen = None if must_read else site.inventory.get(address)
        if seen is None or seen.claimant != owner.claimant:
            found = await look(site, owner, address)
            seen = found[0] if found else None
        if seen and seen.claimant == owner.claimant:
            try:
                await _unmark(site, address, seen, keep_shared=keep_shared)
            except NotFound as error:
                if not error.names(address.name):
                    raise

    await until_uncontested(attempt)


async def _unmark(site: Site, address: Address, seen: Sighting, *, keep_shared: bool) -> None:
    # The hash stays with the shared mark: it tells the other sharers whose manifest changed last.
    annotations = (CLAIM,) if seen.shared and keep_shared else (CLAIM, HASH, SHARED)
    metadata = {"annotations": dict.fromkeys(annotations)}
    if site.inventory.labels(address.kind):
        metadata["labels"] = {partitions.LABEL: None}
    site.inventory.remember(address, await site.mark(address, seen, metadata))
