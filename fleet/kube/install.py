"""Applying a set of objects, as `kubectl apply --server-side` does."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from fleet.errors import UserError
from fleet.kube.access import advice
from fleet.kube.client import Client
from fleet.kube.discovery import Discovery, kinds_of
from fleet.kube.errors import ApiError, KubeError, UnknownKind, one_line
from fleet.kube.kinds import CRD, NAMESPACE, Obj

MANAGER = "fleet-install"
"""Not the controllers' field manager: an apply removes the fields that its manager set before."""
_ESTABLISH_TIMEOUT = 60.0
_POLL = 0.05
_SET_BY_SERVER = ("creationTimestamp", "generation", "managedFields", "resourceVersion", "uid")


async def apply_all(client: Client, objects: Iterable[Obj]) -> None:
    """Applies CRDs and namespaces, then the rest in order. The first failure raises a UserError."""
    discovery = Discovery(client)
    crds, namespaces, rest = list[Obj](), list[Obj](), list[Obj]()
    first = {(CRD.api_version, CRD.kind): crds, (NAMESPACE.api_version, NAMESPACE.kind): namespaces}
    for obj in objects:
        first.get((obj["apiVersion"], obj["kind"]), rest).append(obj)
    for kind, batch in ((CRD, crds), (NAMESPACE, namespaces)):
        for obj in batch:
            with _explained(client, obj):
                await client.apply(kind, _manifest(obj, namespaced=False), manager=MANAGER)
    for obj in crds:
        with _explained(client, obj):
            await _served(client, discovery, obj["metadata"]["name"])
    for obj in rest:
        with _explained(client, obj):
            kind = await discovery.kind(obj["apiVersion"], obj["kind"])
            await client.apply(kind, _manifest(obj, namespaced=kind.namespaced), manager=MANAGER)


def _manifest(obj: Obj, *, namespaced: bool) -> Obj:
    """Files saved by `kubectl get -o yaml` hold metadata that an apply is refused for."""
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _SET_BY_SERVER}
    namespace = metadata.pop("namespace", None) or "default"
    return {**obj, "metadata": {**metadata, "namespace": namespace} if namespaced else metadata}


async def _served(client: Client, discovery: Discovery, name: str) -> None:
    """Waits until the CRD is established and discovery lists it, which is a moment later."""
    try:
        async with asyncio.timeout(_ESTABLISH_TIMEOUT):
            while True:
                crd = await client.get(CRD, "", name)
                for condition in crd.get("status", {}).get("conditions") or ():
                    if condition["type"] == "NamesAccepted" and condition["status"] == "False":
                        raise UnknownKind(condition["message"])
                kinds = kinds_of(crd)
                if kinds or not any(version["served"] for version in crd["spec"]["versions"]):
                    with suppress(UnknownKind):
                        for kind in kinds:
                            await discovery.kind(kind.api_version, kind.kind)
                        return
                await asyncio.sleep(_POLL)
    except TimeoutError:
        raise UnknownKind(
            f"it was not served within {_ESTABLISH_TIMEOUT:g} s; look at its conditions"
        ) from None


@contextmanager
def _explained(client: Client, obj: Obj) -> Iterator[None]:
    try:
        yield
    except KubeError as error:
        metadata = obj["metadata"]
        name = "/".join(str(part) for part in (metadata.get("namespace"), metadata.get("name")) if part)
        problem = advice(error, client)
        if obj["kind"] == "Secret" and not _is_safe(error):
            problem = "it is invalid; check its name, type and keys, and that data is base64 text"
        raise UserError(one_line(f"cannot apply {obj['kind']} {name}: {problem}")) from None


def _is_safe(error: KubeError) -> bool:
    """Whether the message is free of the object's values, which the server's decoders like to quote."""
    return not isinstance(error, ApiError) or error.code not in (400, 422, 500)
