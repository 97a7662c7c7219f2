"""One Pod as a kubelet runs it: its sandbox, containers, probes, restarts and status."""

import asyncio
import shutil
import subprocess
from contextlib import suppress

import aiohttp

from fleet.compositions.runners.pod.manifest import POD
from fleet.engine.tasks import end_tasks
from fleet.kube.errors import Conflict, Invalid, NotFound
from fleet.local.node.pod_lifecycle import now
from support.cluster import images, runtime
from support.cluster.inputs import Inputs
from support.cluster.network import GATEWAY

_STATUSES = {"initContainers": "initContainerStatuses", "containers": "containerStatuses"}
_PAUSE = ["unshare", "--net", "--ipc", "--uts", "--pid", "--fork", "--kill-child", "sh", "-c"]


class RunningPod:
    def __init__(self, client, network, pod, folder):
        self._client, self._network, self._pod, self._node_folder = client, network, pod, folder
        self._folder, self._spec, meta = (
            folder / "pods" / pod["metadata"]["uid"],
            pod["spec"],
            pod["metadata"],
        )
        self.name, self.namespace, self.labels = meta["name"], meta["namespace"], meta.get("labels", {})
        self.ip, self.containers, self.killed_by_probe = None, {}, 0
        self._inputs, self._stopping, self._reporting = Inputs(client, pod), asyncio.Event(), asyncio.Lock()
        waiting = {
            "imageID": "",
            "state": {"waiting": {"reason": "PodInitializing"}},
            "ready": False,
            "restartCount": 0,
        }
        every = (container for group in _STATUSES for container in self._spec.get(group, ()))
        self.statuses = {
            each["name"]: {"name": each["name"], "image": each["image"]} | waiting for each in every
        }
        self._conditions = {}

    def log(self, container):
        return self._node_folder / "logs" / f"{self.namespace}.{self.name}.{container}.log"

    async def run(self):
        """Cancelling it kills the containers."""
        pause = await asyncio.create_subprocess_exec(
            *_PAUSE, 'hostname "$0"; echo; exec catatonit -P', self.name[:63], stdout=subprocess.PIPE
        )
        try:
            await pause.stdout.readline()
            self._sandbox = pause.pid
            self.ip = self._pod["status"]["podIP"] = await self._network.attach(self._pod, pause.pid)
            await self._prepare()
            try:
                async with asyncio.timeout(self._spec.get("activeDeadlineSeconds")):
                    await self._report(await self._run_containers())
            except TimeoutError:
                await self._report("Failed", reason="DeadlineExceeded")
        finally:
            pause.kill()
            await pause.wait()
            if self.ip:
                self._network.detach(self.ip)
            shutil.rmtree(self._folder, ignore_errors=True)

    async def signal(self, name):
        for container in list(self.containers.values()):
            await container.signal(name)

    async def stop(self):
        self._stopping.set()
        await self.signal("TERM")

    async def _prepare(self):
        volumes, claims = self._spec.get("volumes", ()), self._node_folder / "claims"
        self._folder.mkdir(parents=True)
        self._volumes = {
            v["name"]: await self._inputs.volume(v, self._folder / v["name"], claims) for v in volumes
        }
        search = f"{self.namespace}.svc.cluster.local svc.cluster.local cluster.local"
        (self._folder / "resolv.conf").write_text(f"nameserver {GATEWAY}\nsearch {search}\noptions ndots:5\n")
        (self._folder / "hosts").write_text(f"127.0.0.1 localhost\n{self.ip} {self.name[:63]}\n")

    async def _run_containers(self):
        """Returns the last phase."""
        policy, self._phase = self._spec["restartPolicy"], "Pending"
        for container in self._spec.get("initContainers", ()):
            if await self._keep_running(container, policy.replace("Always", "OnFailure")):
                return "Failed"
        self._phase = "Running"
        async with asyncio.TaskGroup() as group:
            runs = [group.create_task(self._keep_running(each, policy)) for each in self._spec["containers"]]
        return "Failed" if any(each.result() for each in runs) else "Succeeded"

    async def _keep_running(self, container, policy):
        status = self.statuses[container["name"]]
        restarts = -1
        while not self._stopping.is_set():
            restarts = status["restartCount"] = restarts + 1
            code = await self._run_once(container, status)
            if policy == "Never" or (policy == "OnFailure" and not code) or self._stopping.is_set():
                return code
            status |= {"lastState": status["state"], "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
            await self._report(self._phase)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), min(5 * 2**restarts, 300) if restarts else 0)
        return 1

    async def _run_once(self, container, status):
        if not (image := images.mounted(container["image"])):
            status["state"] = {"waiting": {"reason": "ImagePullBackOff"}}
            await self._report("Pending")
            await self._stopping.wait()
            return 1
        mounts = {f"/etc/{name}": (self._folder / name, True) for name in ("hosts", "resolv.conf")}
        for mount in container.get("volumeMounts", ()):
            mounts[mount["mountPath"]] = self._volumes[mount["name"]], mount.get("readOnly")
        variables, name = await self._inputs.variables(container), container["name"]
        config = runtime.configuration(self._pod, container, image.config, variables, mounts, self._sandbox)
        self.containers[name] = running = runtime.Container(self._folder)
        status["state"] = {"running": {"startedAt": now()}}
        probing = asyncio.create_task(self._probe(container, status, running))
        try:
            code = await running.run(config, image.root, self.log(name))
        finally:
            del self.containers[name]
            await end_tasks([probing])
        ended = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": now()}
        ended |= {"message": self.log(name).read_text(errors="replace")[-2048:]} if code else {}
        status |= {"state": {"terminated": ended}, "ready": False}
        return code

    async def _probe(self, container, status, running):
        async def readiness():
            async for status["ready"] in self._verdicts(container, "readinessProbe", running):
                await self._report(self._phase)

        await asyncio.sleep(1)  # As a kubelet, it never sees a quicker container run.
        await self._report(self._phase)
        if await anext(self._verdicts(container, "startupProbe", running)):
            async with asyncio.TaskGroup() as group:
                group.create_task(readiness())
                async for alive in self._verdicts(container, "livenessProbe", running):
                    if not alive:
                        await self._kill(running)
        await self._kill(running)

    async def _kill(self, running):
        self.killed_by_probe += 1
        await running.signal("KILL")

    async def _verdicts(self, container, kind, running):
        """Each change of the probe's result. Without a probe, there is one success."""
        verdict, failures, probe = None, 0, container.get(kind)
        if not probe:
            yield True
            await asyncio.Event().wait()
        await asyncio.sleep(probe.get("initialDelaySeconds", 0))
        while True:
            passed = False
            with suppress(OSError, aiohttp.ClientError):
                passed = await asyncio.wait_for(
                    self._passes(container, probe, running), probe["timeoutSeconds"]
                )
            failures = 0 if passed else failures + 1
            if verdict != passed and (passed or failures >= probe["failureThreshold"]):
                yield (verdict := passed)
            await asyncio.sleep(probe["periodSeconds"])

    async def _passes(self, container, probe, running):
        if "exec" in probe:
            return await running.execute(probe["exec"]["command"])
        handler = probe.get("httpGet") or probe["tcpSocket"]
        named = {each.get("name"): each["containerPort"] for each in container.get("ports", ())}
        port = named.get(handler["port"], handler["port"])
        if "tcpSocket" in probe:
            (await asyncio.open_connection(self.ip, port))[1].close()
            return True
        url = f"{handler['scheme'].lower()}://{self.ip}:{port}{handler['path']}"
        async with aiohttp.request("GET", url, ssl=False) as response:
            return response.status < 400

    async def _report(self, phase, **more):
        async with self._reporting:
            status = {"phase": phase, "podIP": self.ip, "podIPs": [{"ip": self.ip}], "hostIP": GATEWAY} | more
            for group, field in _STATUSES.items():
                status[field] = [self.statuses[each["name"]] for each in self._spec.get(group, ())]
            ready = str(all(each["ready"] for each in status["containerStatuses"]))
            if self._conditions.get("status") != ready:
                self._conditions = {"type": "Ready", "status": ready, "lastTransitionTime": now()}
            patch = {
                "metadata": {"uid": self._pod["metadata"]["uid"]},
                "status": status | {"conditions": [self._conditions]},
            }
            with suppress(NotFound, Conflict, Invalid):  # It is gone, or another has its name.
                await self._client.patch(POD, self.namespace, self.name, patch, subresource="status")
