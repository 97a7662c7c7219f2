"""The fleet that `fleet demo` converges, and its synthesizer."""

from collections.abc import Mapping

from fleet.kube.kinds import Obj

API_VERSION = "eno.azure.io/v1"
SYNTHESIZER: Obj = {
    "apiVersion": API_VERSION,
    "kind": "Synthesizer",
    "metadata": {"name": "sample-app"},
    "spec": {"image": f"python://{__name__}:synthesize"},
}
BAD_CHANGE: Obj = {
    "metadata": {"annotations": {"fleet.reconciler/rollout": "1,10%,100%"}},
    "spec": {"image": f"python://{__name__}:synthesize_badly"},
}
SHORT_DEADLINE: Obj = {"metadata": {"annotations": {"fleet.reconciler/rollout-deadline": "2s"}}}
"""Both are merge patches for the Synthesizer."""
BAD_LABEL = "sample-app/bad"


def tenant(index: int) -> Obj:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"tenant-{index:03}"}}


def composition(index: int, tenants: int) -> Obj:
    namespace = tenant(index % tenants)["metadata"]["name"]
    return {
        "apiVersion": API_VERSION,
        "kind": "Composition",
        "metadata": {"namespace": namespace, "name": f"app-{index // tenants}"},
        "spec": {"synthesizer": {"name": SYNTHESIZER["metadata"]["name"]}},
    }


def synthesize(resource_list: Obj, env: Mapping[str, str]) -> list[Obj]:
    """An application's settings, identity and firewall."""
    name, namespace = env["COMPOSITION_NAME"], env["COMPOSITION_NAMESPACE"]
    metadata = {"name": name, "namespace": namespace}
    firewall = {"podSelector": {"matchLabels": {"app": name}}, "policyTypes": ["Ingress"]}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"tenant": namespace}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": metadata,
            "spec": firewall,
        },
    ]


def synthesize_badly(resource_list: Obj, env: Mapping[str, str]) -> list[Obj]:
    """The same, with settings that never become ready."""
    settings, *rest = synthesize(resource_list, env)
    marks = {"labels": {BAD_LABEL: "true"}, "annotations": {"eno.azure.io/readiness": "false"}}
    return [settings | {"metadata": settings["metadata"] | marks}, *rest]
