"""Compositions whose first output is applied, although neither their status nor a cache tells of it."""

from fleet.compositions.api import COMPOSITION, SLICE
from fleet.engine import partitions
from support.shard import EVERYTHING


async def leave_unnamed(client, *compositions):
    """As if their shard had died, and they had moved without their slices. Returns what a successor holds."""
    homes = {partitions.parse_label(each["metadata"]["labels"][partitions.LABEL]) for each in compositions}
    elsewhere = min(set(range(partitions.COUNT)) - homes)
    label = {"metadata": {"labels": {partitions.LABEL: partitions.label_of(elsewhere)}}}
    for each in compositions:
        namespace, name = each["metadata"]["namespace"], each["metadata"]["name"]
        (first,) = each["status"]["currentSynthesis"]["resourceSlices"]
        await client.patch(SLICE, namespace, first["name"], label)
        await client.patch(COMPOSITION, namespace, name, {"status": None}, subresource="status")
    return EVERYTHING - {elsewhere}
