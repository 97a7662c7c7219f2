"""The Pod of one synthesis, and the Secret that holds its ticket."""

import base64
import math

import orjson

from fleet.compositions.runners.interface import RunRequest
from fleet.compositions.runners.pod import courier
from fleet.compositions.runners.pod.options import PodOptions
from fleet.compositions.runners.pod.wrapper import wrapped
from fleet.engine import partitions
from fleet.kube.kinds import Kind, Obj

POD = Kind("", "v1", "Pod", "pods")
LABEL = "fleet.reconciler/synthesis"
"""Its value is the namespace of the Leases, which tells fleets that run side by side apart."""
FETCH, SYNTHESIZE, DELIVER = "fetch", "synthesize", "deliver"

_USER = 65532
_SHARED = {"name": "shared", "mountPath": str(courier.SHARED)}
_TICKET = {"name": "ticket", "mountPath": str(courier.TICKET.parent), "readOnly": True}
_CONFINED = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
_COURIER_RESOURCES = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "256Mi"}}
_SLACK_SECONDS = 10


def pod_name(request: RunRequest) -> str:
    return f"synthesis-{request.uuid}" + (f"-{request.rerun}" if request.rerun else "")


def pod_for(request: RunRequest, options: PodOptions, *, fleet: str, timeout: float) -> Obj:
    overrides, composition = request.spec.pod_overrides, request.composition
    synthesize = {
        "name": SYNTHESIZE,
        "image": request.spec.image,
        "command": wrapped(request.spec.command),
        "resources": overrides.resources,
        "volumeMounts": [_SHARED],
        "securityContext": _CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    labels = {
        LABEL: fleet,
        partitions.LABEL: composition.labels[partitions.LABEL],
        "eno.azure.io/composition-namespace": composition.namespace,
        # A label's value is shorter than a name may be.
        "eno.azure.io/composition-name": composition.name[:63].rstrip("-."),
        "eno.azure.io/synthesis-uuid": request.uuid,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod_name(request),
            "namespace": options.namespace,
            "labels": options.labels | overrides.labels | labels,
            "annotations": options.annotations | overrides.annotations,
        },
        "spec": {
            "restartPolicy": "Never",
            # Ends the work even if no shard is left to do it.
            "activeDeadlineSeconds": math.ceil(timeout) + _SLACK_SECONDS,
            "terminationGracePeriodSeconds": 0,
            "serviceAccountName": options.service_account,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "tolerations": list(options.tolerations),
            "affinity": options.affinity | overrides.affinity,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _USER,
                "runAsGroup": _USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "initContainers": [_courier(FETCH, options), synthesize],
            "containers": [_courier(DELIVER, options)],
            "volumes": [
                {"name": "shared", "emptyDir": {"medium": "Memory"}},
                {"name": "ticket", "secret": {"secretName": pod_name(request)}},
            ],
        },
    }


def secret_for(pod: Obj, ticket: Obj) -> Obj:
    """Whoever may read a Pod's logs may read its spec too, so the token is here. It goes with the Pod."""
    meta = pod["metadata"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"]}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": meta["name"], "namespace": meta["namespace"], "ownerReferences": [owner]},
        "immutable": True,
        "data": {courier.TICKET.name: base64.b64encode(orjson.dumps(ticket)).decode()},
    }


def _courier(verb: str, options: PodOptions) -> Obj:
    return {
        "name": verb,
        "image": options.image,
        **({"imagePullPolicy": options.pull_policy} if options.pull_policy else {}),
        "command": ["python3", "-I", "-m", courier.__name__, verb],
        "resources": _COURIER_RESOURCES,
        "volumeMounts": [_SHARED, _TICKET],
        "securityContext": _CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
