"""All the kinds that a server has, for a search in which any of them may turn up."""

from fleet.kube.client import Client
from fleet.kube.errors import ApiError, NotFound
from fleet.kube.kinds import Kind


async def patchable_kinds(client: Client) -> tuple[list[Kind], dict[str, ApiError]]:
    """One version of each kind that can be listed and patched, and the API versions that gave no answer."""
    versions = [("", "v1")]
    for group in (await client.request("GET", "/apis"))["groups"]:
        versions += [(group["name"], version["version"]) for version in group["versions"]]
    kinds: dict[str, Kind] = {}
    failures: dict[str, ApiError] = {}
    for group, version in versions:
        try:
            served = await client.request("GET", f"/apis/{group}/{version}" if group else "/api/v1")
        except NotFound:
            continue
        except ApiError as error:
            failures[f"{group}/{version}"] = error
            continue
        for found in served.get("resources") or ():
            kind = Kind(group, version, found["kind"], found["name"], found["namespaced"])
            if "/" not in kind.plural and {"list", "patch"} <= set(found["verbs"]) and kind.kind != "Event":
                kinds.setdefault(kind.resource, kind)
    return list(kinds.values()), failures
