"""One container under runc. It has no seccomp profile, and no limit on its CPU."""

import asyncio
import json
import subprocess
import uuid

from fleet.kube.quantity import parse_quantity
from fleet.local.node.sandbox import expand
from support.cluster.network import API_SERVER

_DEFAULT_CAPABILITIES = [
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_KILL",
    "CAP_SETGID",
    "CAP_SETUID",
]
_SYSTEM_MOUNTS = [
    {"destination": "/proc", "type": "proc", "source": "proc"},
    {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
    {"destination": "/dev/pts", "type": "devpts", "source": "devpts", "options": ["newinstance"]},
    {"destination": "/dev/shm", "type": "tmpfs", "source": "shm", "options": ["mode=1777", "size=64m"]},
    {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
    {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup", "options": ["ro"]},
]


def _process(pod, container, image, variables, security):
    user, _, group = (image.get("User") or "0").partition(":")
    uid, gid = security.get("runAsUser", int(user)), security.get("runAsGroup", int(group or 0))
    assert uid or not security.get("runAsNonRoot"), "runAsNonRoot, but the image runs as root"
    command = [expand(word, variables) for word in container.get("command", ())] or image.get(
        "Entrypoint", []
    )
    arguments = [expand(word, variables) for word in container.get("args", ())]
    if not arguments and "command" not in container:
        arguments = image.get("Cmd", [])
    given = {"HOSTNAME": pod["metadata"]["name"], "KUBERNETES_SERVICE_HOST": API_SERVER}
    given |= {"KUBERNETES_SERVICE_PORT": "443", "KUBERNETES_SERVICE_PORT_HTTPS": "443"}
    env = dict(entry.split("=", 1) for entry in image.get("Env", ())) | given | variables
    kept = [] if "ALL" in security.get("capabilities", {}).get("drop", ()) else _DEFAULT_CAPABILITIES
    return {
        "user": {"uid": uid, "gid": gid, "additionalGids": [security.get("fsGroup", gid)]},
        "args": command + arguments,
        "env": [f"{name}={value}" for name, value in env.items()],
        "cwd": container.get("workingDir") or image.get("WorkingDir") or "/",
        "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), kept),
        "noNewPrivileges": security.get("allowPrivilegeEscalation") is False,
    }


def configuration(pod, container, image, variables, mounts, sandbox):
    """`mounts` has each source and whether it is read-only, by its path. `sandbox` is the pause process."""
    security = pod["spec"].get("securityContext", {}) | container.get("securityContext", {})
    shared = {"network": "net", "ipc": "ipc", "uts": "uts"}
    shared |= {"pid": "pid_for_children"} if pod["spec"].get("shareProcessNamespace") else {}
    namespaces = [{"type": kind, "path": f"/proc/{sandbox}/ns/{file}"} for kind, file in shared.items()]
    memory = container.get("resources", {}).get("limits", {}).get("memory")
    binds = [
        {
            "destination": path,
            "type": "bind",
            "source": str(source),
            "options": ["bind", "ro" if ro else "rw"],
        }
        for path, (source, ro) in sorted(mounts.items())
    ]
    return {
        "ociVersion": "1.0.2",
        "process": _process(pod, container, image, variables, security),
        "root": {"path": "rootfs", "readonly": security.get("readOnlyRootFilesystem", False)},
        "mounts": _SYSTEM_MOUNTS + binds,
        "linux": {
            "namespaces": namespaces + [{"type": kind} for kind in ("mount", "pid") if kind not in shared],
            "resources": {"memory": {"limit": int(parse_quantity(memory))}} if memory else {},
        },
    }


class Container:
    def __init__(self, folder):
        self._id = uuid.uuid4().hex
        self._bundle, self._runc = folder / self._id, ("runc", "--root", folder / "runc")

    async def run(self, config, root, log):
        """Returns its exit code. Cancelling it kills the container."""
        rootfs, upper, work = (self._bundle / name for name in ("rootfs", "upper", "work"))
        for folder in (rootfs, upper, work):
            folder.mkdir(parents=True)
        (self._bundle / "config.json").write_text(json.dumps(config))
        layers = f"lowerdir={root},upperdir={upper},workdir={work},volatile"
        # In a mount namespace of its own, the overlay goes with runc.
        start = (
            "unshare",
            "--mount",
            "sh",
            "-ec",
            f'mount -t overlay -o {layers} overlay {rootfs}; exec "$@"',
            "-",
        )
        with log.open("ab") as output:
            command = (*start, *self._runc, "run", "--bundle", self._bundle, self._id)
            process = await asyncio.create_subprocess_exec(
                *command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        try:
            return await process.wait()
        finally:
            while process.returncode is None:
                await self.signal("KILL")
                await asyncio.sleep(0.05)

    async def signal(self, name):
        await self._succeeds("kill", *["--all"] * (name == "KILL"), self._id, name)

    async def execute(self, command):
        return await self._succeeds("exec", self._id, *command)

    async def _succeeds(self, *arguments):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return await (await asyncio.create_subprocess_exec(*self._runc, *arguments, **quiet)).wait() == 0
