"""Starts the parts beside a control plane."""

import asyncio
import socket
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass

from fleet.engine.tasks import end_tasks
from fleet.kube.client import connect
from fleet.local.pki import Authority, write_private
from fleet.processes.reaper import ProcessReaper
from support.cluster.build import coredns
from support.cluster.kubelet import NODE_NAME, Kubelet
from support.cluster.network import API_SERVER, GATEWAY, PODS, Network
from support.waiting import eventually

_COREFILE = """\
. {{
    bind {gateway}
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {kubeconfig} fleet
    }}
}}
"""


@dataclass
class Cluster:
    plane: object
    client: object
    network: Network
    kubelet: Kubelet

    async def kubectl(self, *arguments):
        command = (self.plane.kubectl, "--kubeconfig", self.plane.kubeconfig, *arguments)
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)
        assert await process.wait() == 0


def _serve_in_the_cluster(plane):
    pki, hosts = (
        plane.directory / "pki",
        ("127.0.0.1", API_SERVER, "kubernetes.default", "kubernetes.default.svc"),
    )
    plane.stop_apiserver()
    write_private(pki / "apiserver.pem", b"".join(Authority(pki, "ca").issue("apiserver", hosts=hosts)))
    plane.start_apiserver()


def _commands(plane, folder):
    kubeconfig = f"--kubeconfig={plane.kubeconfig_for('system:apiserver', ['system:masters'])}"
    (folder / "Corefile").write_text(_COREFILE.format(gateway=GATEWAY, kubeconfig=plane.kubeconfig))
    yield plane.tool("kube-scheduler"), kubeconfig, "--secure-port=0", "--leader-elect=false"
    # It must leave the size of the conntrack table alone, which is the whole machine's.
    proxy = (f"--hostname-override={NODE_NAME}", f"--cluster-cidr={PODS}", "--conntrack-max-per-core=0")
    yield (
        plane.tool("kube-proxy"),
        kubeconfig,
        *proxy,
        "--oom-score-adj=0",
        "--iptables-localhost-nodeports=false",
    )
    yield coredns(), "-conf", folder / "Corefile"


@asynccontextmanager
async def running(plane, folder):
    """`folder` is left with the logs of every container."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this with `make test-deploy`"
    _serve_in_the_cluster(plane)
    async with connect(plane.cluster) as client:
        with ExitStack() as stack:
            network = stack.enter_context(Network(client, plane.port))
            kubelet = Kubelet(client, network, folder)
            tasks = [asyncio.create_task(part.run()) for part in (network, kubelet)]
            try:
                await eventually(kubelet.registered.is_set)
                reaper = stack.enter_context(ProcessReaper())
                for command in _commands(plane, folder):
                    reaper.spawn(list(map(str, command)), folder / f"{command[0].name}.log")
                yield Cluster(plane, client, network, kubelet)
            finally:
                await end_tasks(tasks)
    assert kubelet.errors == []
