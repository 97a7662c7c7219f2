"""One container, as a process under bubblewrap."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from fleet.kube.kinds import Obj

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_LOG_TAIL = 2048


@dataclass(frozen=True)
class Image:
    """A folder in place of an image's files, with the two settings that Fleet leaves to the image."""

    root: Path
    path: str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    directory: str = "/"


def expand(text: str, variables: Mapping[str, str]) -> str:
    """As the kubelet does: `$(NAME)` is replaced if it is set, and `$$` is one `$`."""
    return _REFERENCE.sub(lambda found: "$" if found[1] is None else variables.get(found[1], found[0]), text)


def arguments(pod: Obj, container: Obj, image: Image, volumes: Path, hidden: Path) -> list[str]:
    """Bubblewrap's. `volumes` has a folder for each of the Pod's; `hidden` is where all Pods' are."""
    security = pod["spec"].get("securityContext", {}) | container.get("securityContext", {})
    words = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session"]
    if not pod["spec"].get("shareProcessNamespace"):
        words += ["--as-pid-1"]
    words += ["--uid", str(security.get("runAsUser", 0)), "--gid", str(security.get("runAsGroup", 0))]
    words += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]
    # Entry by entry, as mount points cannot be made in a root that is read-only already.
    for entry in sorted(image.root.iterdir()):
        if entry.is_symlink():
            words += ["--symlink", str(entry.readlink()), f"/{entry.name}"]
        elif entry.name not in ("proc", "dev"):
            words += ["--ro-bind-try", str(entry), f"/{entry.name}"]
    if hidden.is_relative_to(image.root):
        words += ["--tmpfs", f"/{hidden.relative_to(image.root)}"]
    for mount in container.get("volumeMounts", ()):
        bind = "--ro-bind" if mount.get("readOnly") else "--bind"
        words += [bind, str(volumes / mount["name"]), mount["mountPath"]]
    words += ["--remount-ro", "/", "--chdir", container.get("workingDir") or image.directory]
    variables: dict[str, str] = {}
    for variable in container.get("env", ()):
        variables[variable["name"]] = expand(variable.get("value", ""), variables)
    for name, value in ({"PATH": image.path, "HOME": "/"} | variables).items():
        words += ["--setenv", name, value]
    command = [*container["command"], *container.get("args", ())]
    return [*words, "--", *(expand(word, variables) for word in command)]


async def execute(bubblewrap: Path, words: list[str], log: Path) -> Obj:
    """Returns the container's `terminated` state. Cancelling it kills all that the container started."""
    with log.open("w+b") as output:
        process = await asyncio.create_subprocess_exec(
            bubblewrap,
            *words,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={},
            start_new_session=True,
        )
        try:
            status = await process.wait()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        output.seek(max(output.seek(0, 2) - _LOG_TAIL, 0))
        tail = output.read().decode(errors="replace")
    if status == 0:
        return {"exitCode": 0, "reason": "Completed"}
    if tail.startswith("bwrap: "):
        return {"exitCode": 128, "reason": "StartError", "message": tail}
    return {"exitCode": status if status > 0 else 128 - status, "reason": "Error", "message": tail}
