"""The Pod of one synthesis, a warm Pod, and the Secret that holds the ticket of either."""

import base64
import math
from types import ModuleType
from uuid import uuid4

import orjson

from fleet.compositions.runners.interface import RunRequest
from fleet.compositions.runners.pod import courier, warm_courier
from fleet.compositions.runners.pod.options import PodOptions
from fleet.compositions.runners.pod.wrapper import wrapped
from fleet.engine import partitions
from fleet.kube.kinds import Kind, Obj

POD = Kind("", "v1", "Pod", "pods")
LABEL = "fleet.reconciler/synthesis"
"""Its value is the namespace of the Leases, which tells fleets that run side by side apart."""
WARM_LABEL = "fleet.reconciler/warm"
"""Its value is the Synthesizer's name."""
NAME_PREFIX = "synthesis-"
FETCH, SYNTHESIZE, DELIVER = "fetch", "synthesize", "deliver"
PREPARE, RELAY = "prepare", "relay"

_USER = 65532
_SHARED: Obj = {"name": "shared", "mountPath": str(courier.SHARED)}
_WORK: Obj = {"name": "work", "mountPath": str(warm_courier.WORK)}
_TICKET = {"name": "ticket", "mountPath": str(courier.TICKET.parent), "readOnly": True}
_CONFINED = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
_COURIER_RESOURCES = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "256Mi"}}
_SLACK_SECONDS = 10


def pod_name(request: RunRequest) -> str:
    return f"{NAME_PREFIX}{request.uuid}" + (f"-{request.rerun}" if request.rerun else "")


def pod_for(request: RunRequest, options: PodOptions, *, fleet: str, timeout: float) -> Obj:
    composition = request.composition
    labels = {
        LABEL: fleet,
        "eno.azure.io/composition-namespace": composition.namespace,
        "eno.azure.io/composition-name": _label_value(composition.name),
        "eno.azure.io/synthesis-uuid": request.uuid,
    }
    synthesize = _synthesizer(request, wrapped(request.spec.command), [_SHARED])
    pod = _pod(pod_name(request), request, options, labels, timeout)
    pod["spec"]["initContainers"] = [_courier(courier, FETCH, options), synthesize]
    pod["spec"]["containers"] = [_courier(courier, DELIVER, options)]
    return pod


def warm_pod_for(request: RunRequest, options: PodOptions, *, fleet: str, timeout: float) -> Obj:
    """Of the composition that it is started for, it has only the partition."""
    labels = {LABEL: fleet, WARM_LABEL: _label_value(request.synthesizer)}
    mounts = [_SHARED | {"readOnly": True}, _WORK]
    synthesize = _synthesizer(request, wrapped(request.spec.command, warm=True), mounts)
    pod = _pod(f"{NAME_PREFIX}warm-{uuid4()}", request, options, labels, options.warm_lifetime + timeout)
    pod["spec"]["initContainers"] = [_courier(warm_courier, PREPARE, options)]
    pod["spec"]["containers"] = [synthesize, _courier(warm_courier, RELAY, options, _WORK)]
    pod["spec"]["volumes"].append({"name": "work", "emptyDir": {"medium": "Memory"}})
    return pod


def _label_value(name: str) -> str:
    """It is shorter than a name may be."""
    return name[:63].rstrip("-.")


def _pod(name: str, request: RunRequest, options: PodOptions, labels: dict[str, str], seconds: float) -> Obj:
    """Without its containers."""
    overrides = request.spec.pod_overrides
    partition = {partitions.LABEL: request.composition.labels[partitions.LABEL]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": options.namespace,
            "labels": options.labels | overrides.labels | labels | partition,
            "annotations": options.annotations | overrides.annotations,
        },
        "spec": {
            "restartPolicy": "Never",
            # Ends the work even if no shard is left to do it.
            "activeDeadlineSeconds": math.ceil(seconds) + _SLACK_SECONDS,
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
            "volumes": [
                {"name": "shared", "emptyDir": {"medium": "Memory"}},
                {"name": "ticket", "secret": {"secretName": name}},
            ],
        },
    }


def _synthesizer(request: RunRequest, command: list[str], mounts: list[Obj]) -> Obj:
    return {
        "name": SYNTHESIZE,
        "image": request.spec.image,
        "command": command,
        "resources": request.spec.pod_overrides.resources,
        "volumeMounts": mounts,
        "securityContext": _CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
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


def _courier(module: ModuleType, verb: str, options: PodOptions, *mounts: Obj) -> Obj:
    return {
        "name": verb,
        "image": options.image,
        **({"imagePullPolicy": options.pull_policy} if options.pull_policy else {}),
        "command": ["python3", "-I", "-m", module.__name__, verb],
        "resources": _COURIER_RESOURCES,
        "volumeMounts": [_SHARED, _TICKET, *mounts],
        "securityContext": _CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
