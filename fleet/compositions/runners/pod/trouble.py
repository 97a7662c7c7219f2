"""What a Pod's status says about why it will not deliver."""

from typing import NamedTuple

from fleet.compositions.runners.pod.manifest import SYNTHESIZE
from fleet.kube.kinds import Obj

_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
_START = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")


class Trouble(NamedTuple):
    cause: str
    detail: str = ""
    """Others' words, which may be the synthesizer's own."""
    may_pass: bool = False


DELETED = Trouble("the synthesizer's Pod was deleted")


def trouble_of(pod: Obj) -> Trouble | None:
    status = pod.get("status") or {}
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    # These come first, as they are why containers were killed.
    if (disruption := conditions.get("DisruptionTarget", {})).get("status") == "True":
        return Trouble("the synthesizer's Pod was evicted", _words(disruption))
    if status.get("phase") == "Failed" and status.get("reason"):
        how = "was evicted" if status["reason"] == "Evicted" else "failed"
        return Trouble(f"the synthesizer's Pod {how}", _words(status))
    if pod["metadata"].get("deletionTimestamp"):
        return DELETED
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if trouble := _container_trouble(container):
            return trouble
    if status.get("phase") in ("Failed", "Succeeded"):
        return Trouble("the synthesizer's Pod ended without delivering any output")
    if (scheduled := conditions.get("PodScheduled", {})).get("reason") == "Unschedulable":
        return Trouble("the synthesizer's Pod cannot be scheduled", _words(scheduled), may_pass=True)
    return None


def _container_trouble(container: Obj) -> Trouble | None:
    theirs = container["name"] == SYNTHESIZE
    who = "the synthesizer" if theirs else f"the Pod's container {container['name']}"
    state = container.get("state") or {}
    waiting, ended = state.get("waiting") or {}, state.get("terminated") or {}
    if waiting.get("reason") in _PULL:
        image = container.get("image", "") + ("" if theirs else " (--synthesis-image)")
        return Trouble(f"cannot pull the image {image}", _words(waiting))
    if waiting.get("reason") in _START or ended.get("reason") in ("StartError", "ContainerCannotRun"):
        return Trouble(f"cannot start {who}", _words(waiting or ended))
    if ended.get("reason") == "OOMKilled":
        advice = "; raise its limit in podOverrides.resources" if theirs else ""
        return Trouble(f"{who} ran out of memory (OOMKilled){advice}")
    if ended.get("exitCode"):
        return Trouble(f"{who} exited with status {ended['exitCode']}", ended.get("message", ""))
    return None


def _words(state: Obj) -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message"))))
