"""Stores every sealed Secret in plain text again, for a controller that knows no seals."""

from contextlib import suppress

import msgspec

from fleet.compositions.api import SLICE
from fleet.compositions.slices.items import needs_compression
from fleet.compositions.slices.keyring import NAME, Keys, keys_in
from fleet.compositions.slices.model import opened, parse_slice
from fleet.compositions.slices.targeting import wrapped
from fleet.engine.partitions import Key
from fleet.engine.release import WIDTH, Released
from fleet.engine.tasks import fan_out
from fleet.kube.client import Client
from fleet.kube.errors import NotFound
from fleet.kube.kinds import SECRET, Obj

_FAILURE = "cannot be unsealed ({})"


async def unseal_slices(client: Client, outcome: Released, *, dry_run: bool) -> None:
    """With the keys of every Fleet on the cluster. They stay, since backups of slices need them."""
    sealed: list[Key] = []

    def collect(obj: Obj) -> None:
        if (slice_ := parse_slice(obj)).locked:
            sealed.append(Key(SLICE.kind, slice_.meta.namespace, slice_.meta.name))

    async def unseal(key: Key) -> None:
        with outcome.noting(key, _FAILURE):
            if problem := await _unseal(client, key, keys, outcome, dry_run):
                outcome.problems[str(key)] = problem

    with outcome.noting(SLICE.resource, _FAILURE), suppress(NotFound):  # Slices may not be served here.
        await client.list(SLICE, collect, not_older_than=None)
        secrets = await client.items(SECRET, fields=f"metadata.name={NAME}") if sealed else []
        keys = tuple(key for secret in secrets for key in keys_in(secret))
        await fan_out(unseal, iter(sealed), WIDTH)


async def _unseal(client: Client, key: Key, keys: Keys, outcome: Released, dry_run: bool) -> str:
    """Why something in it is left sealed, if anything is."""
    if (found := await client.find(SLICE, key.namespace, key.name)) is None:
        return ""
    stored = parse_slice(found)
    plain = opened(stored, keys)
    for before, resource in zip(stored.resources, plain.resources, strict=True):
        if before.locked and not resource.locked and needs_compression(resource.manifest):
            return (
                f"{resource.kind} {resource.name} fits into a slice only compressed, which no other "
                "controller reads; make it smaller, and let Fleet synthesize its composition "
                "until the slice is gone"
            )
    if plain != stored:
        entries = [wrapped(entry, plain.cluster) for entry in plain.entries()]
        patch = {
            "metadata": {"resourceVersion": stored.meta.resource_version},
            "spec": {"resources": msgspec.to_builtins(entries)},
        }
        if not dry_run:
            await client.patch(SLICE, key.namespace, key.name, patch)
        outcome.unsealed += 1
    if not plain.locked:
        return ""
    return (
        f"no key opens a Secret in it; restore Fleet's Secret {NAME}, "
        "or let Fleet synthesize its composition until the slice is gone"
    )
