"""A stand-in for a network plugin: it routes to each Pod, and enforces NetworkPolicies with nftables."""

import asyncio
import json
import subprocess
from ipaddress import ip_network
from pathlib import Path

from fleet.engine.informer import Informer
from fleet.kube.kinds import NAMESPACE, Kind

PODS, GATEWAY, API_SERVER = "10.244.0.0/16", "10.244.0.1", "10.96.0.1"

_POLICY = Kind("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies")
# The API server and CoreDNS are on this host. What it sends, such as a probe, is always let in.
_CHAINS = (("forward", "Ingress", "from"), ("forward", "Egress", "to"), ("input", "Egress", "to"))
_OUTSIDE = """
link add {link} up type veth peer name eth0 netns {pid}
route add {ip} dev {link} src {gateway}
"""
_INSIDE = """
link set lo up
link set eth0 up
address add {ip}/32 dev eth0
route add default via {gateway} dev eth0 onlink
"""
_FIXED = """
table ip node {{
    set strays {{ type ipv4_addr . ipv4_addr; flags dynamic; }}
    chain services {{
        type nat hook prerouting priority dstnat - 1
        ip daddr {api_server} tcp dport 443 dnat to 127.0.0.1:{port}
    }}
    chain outside {{
        type filter hook prerouting priority raw
        iifname != lo ip daddr != {{ {pods}, 10.96.0.0/16 }} add @strays {{ ip saddr . ip daddr }}
    }}
}}
"""


async def run(*command, text=""):
    pipes = dict.fromkeys(("stdin", "stderr"), subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*map(str, command), **pipes)
    _, said = await process.communicate(text.encode())
    assert process.returncode == 0, f"{command[0]}: {said.decode()}"


class Network:
    def __init__(self, client, api_port):
        self._api_port = api_port
        self._addresses = map(str, list(ip_network(PODS).hosts())[1:])
        self._pods, self._enforced, self._changed, self._lock = {}, "", asyncio.Event(), asyncio.Lock()
        self._policies, self._namespaces = (
            Informer(client, kind, lambda obj, _: obj, lambda *_: self._changed.set())
            for kind in (_POLICY, NAMESPACE)
        )
        self.names = {}
        """Of every Pod that there has been, by its address."""

    def __enter__(self):
        for setting in ("ip_forward", "conf/all/route_localnet"):
            Path("/proc/sys/net/ipv4", setting).write_text("1")
        # The route lets this host reach Services, which kube-proxy turns into Pods.
        setup = f"address add {GATEWAY}/32 dev lo\nroute add 10.96.0.0/16 dev lo src {GATEWAY}"
        subprocess.run(["ip", "-batch", "-"], input=setup, text=True, check=True)
        rules = _FIXED.format(api_server=API_SERVER, port=self._api_port, pods=PODS)
        subprocess.run(["nft", "-f", "-"], input=rules, text=True, check=True)
        return self

    def __exit__(self, *_):
        undo = f"nft flush ruleset; ip route del 10.96.0.0/16; ip address del {GATEWAY}/32 dev lo"
        subprocess.run(["sh", "-ec", undo], check=True)

    async def run(self):
        async with asyncio.TaskGroup() as group:
            for informer in (self._policies, self._namespaces):
                group.create_task(informer.run())
            while await self._changed.wait():
                self._changed.clear()
                await self._enforce()

    async def attach(self, pod, pid):
        """Gives the network namespace of that process an address, and returns it."""
        ip = next(self._addresses)
        self._pods[ip], self.names[ip], link = pod["metadata"], pod["metadata"]["name"], f"pod{ip[6:]}"
        await self._enforce()
        outside = _OUTSIDE.format(link=link, pid=pid, ip=ip, gateway=GATEWAY)
        await run("ip", "-batch", "-", text=outside)
        inside = _INSIDE.format(ip=ip, gateway=GATEWAY)
        await run("nsenter", f"--net=/proc/{pid}/ns/net", "ip", "-batch", "-", text=inside)
        return ip

    def detach(self, ip):
        del self._pods[ip]

    def strays(self):
        """Which Pod has tried to reach which address outside the cluster."""
        listed = json.loads(subprocess.check_output(["nft", "--json", "list", "set", "ip", "node", "strays"]))
        pairs = (each["concat"] for each in listed["nftables"][1]["set"].get("elem", ()))
        return sorted((self.names[source], target) for source, target in pairs)

    async def _enforce(self):
        async with self._lock:
            chains = "".join(self._chain(*each) for each in _CHAINS)
            if chains != self._enforced:
                await run(
                    "nft",
                    "-f",
                    "-",
                    text=f"table ip policies\nflush table ip policies\ntable ip policies {{\n{chains}}}",
                )
                self._enforced = chains

    def _chain(self, hook, direction, peers):
        """A range of ports counts as its first, as with Cilium before 1.16."""
        own, other = ("daddr", "saddr") if direction == "Ingress" else ("saddr", "daddr")
        lines, isolated = (
            [f"type filter hook {hook} priority filter", "ct state established,related accept"],
            [],
        )
        for policy in self._policies:
            spec, namespace = policy["spec"], policy["metadata"]["namespace"]
            selected = self._select({"podSelector": spec["podSelector"]}, namespace)
            if direction not in spec["policyTypes"] or not selected:
                continue
            isolated += selected
            for rule in spec.get(direction.lower(), ()):
                line = f"ip {own} {_set(selected)}"
                if peers in rule:
                    allowed = [ip for peer in rule[peers] for ip in self._select(peer, namespace)]
                    line += f" ip {other} {_set(allowed or ['0.0.0.0'])}"
                if "ports" in rule:
                    ports = (f"{each['protocol'].lower()} . {each['port']}" for each in rule["ports"])
                    line += f" meta l4proto . th dport {_set(ports)}"
                lines.append(f"{line} accept")
        lines += [f"ip {own} {_set(isolated)} drop"] if isolated else []
        return f"chain {hook}{direction} {{\n" + "\n".join(lines) + "\n}\n"

    def _select(self, peer, namespace):
        namespaces = [namespace]
        if "namespaceSelector" in peer:
            found = (each["metadata"] for each in self._namespaces)
            namespaces = [meta["name"] for meta in found if _matches(peer["namespaceSelector"], meta)]
        selector = peer.get("podSelector", {})
        return [
            ip
            for ip, meta in self._pods.items()
            if meta["namespace"] in namespaces and _matches(selector, meta)
        ]


def _matches(selector, metadata):
    assert selector.keys() <= {"matchLabels"}
    return selector.get("matchLabels", {}).items() <= metadata.get("labels", {}).items()


def _set(elements):
    return "{ " + ", ".join(sorted(set(elements))) + " }"
