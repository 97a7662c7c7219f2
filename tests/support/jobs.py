"""Jobs that a test ends by itself, since there is no kubelet."""

from fleet.kube.kinds import Kind
from support.resources import custom
from support.versions import MINOR

JOB = Kind("batch", "v1", "Job", "jobs")


def job(name, annotations=None, image="none", **spec):
    pod = {"restartPolicy": "Never", "containers": [{"name": "a", "image": image}]}
    unattended = {"managedBy": "example.com/test"} if MINOR >= 32 else {"parallelism": 0}
    spec = unattended | {"ttlSecondsAfterFinished": 0, "template": {"spec": pod}} | spec
    return custom(JOB, name, annotations, spec=spec)


async def finish(tenant, name, *, failed=False):
    """Waits until the TTL has removed it."""
    then = "2020-01-01T00:00:00Z"
    types = ("FailureTarget", "Failed") if failed else ("SuccessCriteriaMet", "Complete")
    status = {
        "startTime": then,
        "conditions": [{"type": each, "status": "True", "lastTransitionTime": then} for each in types],
    } | ({"failed": 1} if failed else {"succeeded": 1, "completionTime": then})
    await tenant.patch(name, {"status": status}, JOB, subresource="status")
    await tenant.gone(name, JOB)
