"""What this client may do, and what a person should do when a request fails."""

import asyncio
from collections.abc import Iterable

from fleet.kube.client import Client
from fleet.kube.errors import (
    ApiError,
    Forbidden,
    KubeError,
    NotFound,
    Throttled,
    Unauthorized,
    Unreachable,
    one_line,
)
from fleet.kube.kinds import Kind

_REVIEW = Kind(
    "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", namespaced=False
)


async def missing_rights(
    client: Client,
    kind: Kind,
    verbs: Iterable[str],
    *,
    subresource: str = "",
    namespace: str = "",
    name: str = "",
) -> list[str]:
    """The verbs that the client may not use on the kind, in one namespace or else across all."""

    async def allowed(verb: str) -> bool:
        attributes = {
            "group": kind.group,
            "resource": kind.plural,
            "subresource": subresource,
            "namespace": namespace if kind.namespaced else "",
            "name": name,
            "verb": verb,
        }
        review = {"spec": {"resourceAttributes": attributes}}
        answer = await client.request("POST", _REVIEW.path(), body=review, write=False)
        return bool(answer["status"]["allowed"])

    verbs = list(verbs)
    answers = await asyncio.gather(*map(allowed, verbs))
    return [verb for verb, answer in zip(verbs, answers, strict=True) if not answer]


def advice(error: KubeError, client: Client) -> str:
    """One line that says what went wrong and, where that is known, what to do."""
    problem = one_line(str(error))
    match error:
        case Unreachable() if "certificate" in problem or "TLS" in problem:
            return f"{problem}; check the kubeconfig's server and certificates"
        case Unreachable():
            return (
                f"{problem}; check that the cluster is running, and that --kubeconfig and --context name it"
            )
        case Unauthorized():
            return (
                f"{client.server} refused the credentials ({problem}); log in again or renew the kubeconfig"
            )
        case Forbidden() if " cannot " in problem or "attempting to grant" in problem:
            return f"{problem}; grant that right, or use a kubeconfig that has it"
        case NotFound() if error.details.get("kind") == "namespaces":
            return f"{problem}; create that namespace first"
        case NotFound() if not error.details.get("name"):
            missing = error.plural or "that path"
            return (
                f"{client.server} does not serve {missing}; install the CRDs: fleet crds | kubectl apply -f -"
            )
        case Throttled():
            return f"{client.server} is overloaded ({problem}); try again later"
        case ApiError() if error.code in (502, 503, 504):
            return f"{client.server} is not available ({problem}); try again later"
    return problem
