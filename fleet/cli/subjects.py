"""Objects as people name them on the command line."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fleet.cli.flags import flag, namespace_name
from fleet.compositions.set_member import SYNTHESIZER_PREFIX
from fleet.engine.partitions import Key
from fleet.errors import UserError
from fleet.kube.access import advice
from fleet.kube.client import Client, connect
from fleet.kube.config import Cluster
from fleet.kube.discovery import Discovery
from fleet.kube.errors import KubeError, UnknownKind
from fleet.kube.kinds import Kind, Obj

# Eager, so that FLEET_NAMESPACE, which is where the Leases are, does not stand for it.
ObjectNamespace = Annotated[
    str | None,
    flag("Cluster", "The object's. By default the context's.", "NAME", "--namespace", "-n", is_eager=True),
]


_SHORT_KINDS = {"set": "compositionset", "cluster": "targetcluster"}


async def kind_named(discovery: Discovery, text: str) -> Kind:
    """A kind that the server has under that name wins, as Cluster API's Cluster does."""
    try:
        return await discovery.find(text)
    except UnknownKind:
        if meant := _SHORT_KINDS.get(text.lower().removesuffix("s")):
            return await discovery.find(meant)
        raise


def parse_subject(text: str, namespace: str | None) -> Key:
    kind, _, name = text.strip().partition("/")
    if not kind or name in ("", ".", "..") or "/" in name or "%" in name:
        raise UserError(f"name the object as KIND/NAME, such as composition/web, not {text[:80]!r}")
    kind = "compositionset" if kind.lower() == "set" else kind
    return Key(kind, namespace_name("--namespace", namespace) if namespace else "", name)


def synthesizer_named(text: str) -> str | None:
    """NAME, or the one that KIND/NAME has. None for a kind that has none."""
    kind, _, name = text.strip().lower().rpartition("/")
    prefixes = dict.fromkeys(("", "synthesizer", "package"), "") | dict.fromkeys(
        ("compositionset", "set"), SYNTHESIZER_PREFIX
    )
    prefix = prefixes.get(kind.partition(".")[0].removesuffix("s"))
    return None if prefix is None or not name else prefix + name


async def find_subject(client: Client, discovery: Discovery, key: Key) -> tuple[Kind, Obj]:
    kind = await kind_named(discovery, key.kind)
    namespace = (key.namespace or client.namespace) if kind.namespaced else ""
    obj = await client.find(kind, namespace, key.name)
    if obj is None:
        raise UserError(f"there is no {Key(kind.kind, namespace, key.name)}")
    return kind, obj


@asynccontextmanager
async def advising(cluster: Cluster) -> AsyncIterator[Client]:
    """A client whose failures end the command with one line of advice."""
    async with connect(cluster) as client:
        try:
            yield client
        except KubeError as error:
            raise UserError(advice(error, client)) from None
