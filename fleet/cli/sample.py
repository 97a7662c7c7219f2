"""The fleet that `fleet demo` converges: a Package, and a set that gives it to every tenant."""

from fleet.compositions.packages.api import PACKAGE
from fleet.compositions.sets.api import COMPOSITION_SET
from fleet.kube.kinds import Obj

NAME = "sample-app"
BAD_LABEL = "sample-app/bad"
_PLAN = {"plan": "paid"}


def package(*, is_bad: bool = False) -> Obj:
    """An application's settings, identity and firewall. The settings of a bad one never become ready."""
    metadata = {"name": "${composition.metadata.name}"}
    marks = {"labels": {BAD_LABEL: "true"}, "annotations": {"eno.azure.io/readiness": "false"}}
    settings = {"metadata": metadata | (marks if is_bad else {}), "data": {"tenant": "${env.TENANT}"}}
    firewall = {"podSelector": {"matchLabels": {"app": metadata["name"]}}, "policyTypes": ["Ingress"]}
    resources = [
        {"apiVersion": "v1", "kind": "ConfigMap"} | settings,
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": metadata,
            "spec": firewall,
        },
    ]
    names: Obj = {"apiVersion": PACKAGE.api_version, "kind": PACKAGE.kind, "metadata": {"name": NAME}}
    return names | {"spec": {"resources": resources}}


SHORT_DEADLINE: Obj = {"metadata": {"annotations": {"fleet.reconciler/rollout-deadline": "2s"}}}
"""A merge patch for the Package."""


def tenant(index: int) -> Obj:
    return {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": f"tenant-{index:03}", "labels": _PLAN},
    }


def composition_sets(size: int, tenants: int) -> list[Obj]:
    """Each tenant gets as many as the others. What is left over is a list with a namespace for each."""
    each, rest = divmod(size, tenants)
    items = [{"name": f"app-{number}"} for number in range(each)]
    sets = [_set(NAME, {"namespaces": {"matchLabels": _PLAN}, "list": items}, {}, "namespace.metadata.name")]
    if extras := [{"name": tenant(index)["metadata"]["name"]} for index in range(rest)]:
        sets.append(_set("extra", {"list": extras}, {"namespace": "${item.name}"}, "item.name"))
    return sets


def _set(name: str, members: Obj, metadata: Obj, tenant: str) -> Obj:
    spec = {"synthesizer": {"name": NAME}, "synthesisEnv": [{"name": "TENANT", "value": f"${{{tenant}}}"}]}
    names: Obj = {"apiVersion": COMPOSITION_SET.api_version, "kind": COMPOSITION_SET.kind}
    return names | {
        "metadata": {"name": name},
        "spec": members | {"template": {"metadata": metadata, "spec": spec}},
    }
