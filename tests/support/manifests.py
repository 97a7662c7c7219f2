"""Ordinary manifests, for tests of how they are applied, and `kubectl apply` to compare with."""

import asyncio
import json

from fleet.kube.kinds import Kind
from support.resources import custom

SERVICE = Kind("", "v1", "Service", "services")
JOB = Kind("batch", "v1", "Job", "jobs")
POLICY = Kind("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies")
ROLE = Kind("rbac.authorization.k8s.io", "v1", "Role", "roles")
WEBHOOKS = Kind(
    "admissionregistration.k8s.io",
    "v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    namespaced=False,
)
GADGET = Kind("applying.test", "v1", "Gadget", "gadgets")
GADGET_V2 = Kind("applying.test", "v2", "Gadget", "gadgets")


def gadget_definition():
    """Its v2 has one more field, which has a default."""
    number, text = {"type": "integer"}, {"type": "string"}

    def struct(**properties):
        return {"type": "object", "properties": properties}

    def version(kind, **more):
        routes = {"type": "array", "items": struct(name=text, weight=number) | {"required": ["name"]}}
        spec = struct(
            size=number,
            budget=struct(min=number, max=number),
            quota=struct(min=number) | {"nullable": True},
            selector={"type": "object", "additionalProperties": text, "x-kubernetes-map-type": "atomic"},
            hosts={"type": "array", "items": text},
            routes=routes | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
            **more,
        )
        return {
            "name": kind.version,
            "served": True,
            "storage": kind is GADGET_V2,
            "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": struct(spec=spec, status=struct(phase=text))},
        }

    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": GADGET.resource},
        "spec": {
            "group": GADGET.group,
            "scope": "Namespaced",
            "names": {"kind": GADGET.kind, "plural": GADGET.plural},
            "versions": [version(GADGET), version(GADGET_V2, mode=text | {"default": "fast"})],
        },
    }


def service(name, *ports, **spec):
    """Headless, since the control plane has few addresses."""
    return custom(SERVICE, name, spec={"clusterIP": "None", "ports": list(ports)} | spec)


def job(name, labels):
    pod = {"restartPolicy": "Never", "containers": [{"name": "app", "image": "none"}]}
    return custom(
        JOB, name, spec={"suspend": True, "template": {"metadata": {"labels": labels}, "spec": pod}}
    )


def webhooks(name, *hooks):
    """Each of `hooks` is laid over one that has no rules, and so is never called."""
    inert = {
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": "https://127.0.0.1:1"},
    }
    return custom(WEBHOOKS, name, webhooks=[inert | hook for hook in hooks])


def container_of(obj):
    return obj["spec"]["template"]["spec"]["containers"][0]


async def kubectl_apply(plane, namespace, items, cache):
    """Returns what it printed on standard error. `cache` is a folder."""
    process = await asyncio.create_subprocess_exec(
        *(plane.kubectl, "--kubeconfig", plane.cluster.kubeconfig, "--cache-dir", cache),
        *("--namespace", namespace, "apply", "--validate=false", "--filename", "-"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    _, errors = await process.communicate("\n".join(map(json.dumps, items)).encode())
    return errors.decode()
