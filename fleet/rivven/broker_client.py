"""Requests to the brokers themselves, at their Pods' addresses."""

import asyncio
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from fleet.rivven.api import ADMIN_PORT, BROKER_PORT, MOST_REPLICAS, Obj
from fleet.rivven.naming import broker_host, child_name
from fleet.rivven.raft import Step, View

T = TypeVar("T")

_SECONDS = 3
_MOST_BYTES = 1 << 16

# Nothing is sent that the Pod does not have already, and its certificate need not name its IP address.
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_UNVERIFIED.check_hostname, _UNVERIFIED.verify_mode = False, ssl.CERT_NONE


class BrokerError(Exception):
    """It never quotes an answer: a tenant decides what answers, and reads the status."""


class _Health(msgspec.Struct):
    leader_id: int | None = None


class _Member(msgspec.Struct):
    id: int
    addr: str
    is_voter: bool


class _Membership(msgspec.Struct):
    nodes: list[_Member]


def addresses(name: str, pods: list[Obj]) -> dict[int, str]:
    """By ordinal. A Pod that has ended still shows its address, which may be another tenant's by now."""
    ordinals = {child_name(name, str(ordinal)): ordinal for ordinal in range(MOST_REPLICAS)}
    return {
        ordinals[pod["metadata"]["name"]]: pod["status"]["podIP"]
        for pod in pods
        if pod["metadata"]["name"] in ordinals
        and pod["status"].get("podIP")
        and pod["status"].get("phase") not in ("Succeeded", "Failed")
    }


@dataclass(frozen=True)
class BrokerClient:
    name: str
    namespace: str
    ips: Mapping[int, str]
    """By ordinal."""
    tls: bool
    token: str

    async def view(self, ordinal: int) -> View:
        # A broker without a leader may answer 503.
        health = await self._request(ordinal, "/health", _Health, statuses=(200, 503))
        members = (await self._request(ordinal, "/membership", _Membership)).nodes
        ordinals = {self._member(each)["addr"]: each for each in range(MOST_REPLICAS)}
        if any(member.addr not in ordinals for member in members):
            raise BrokerError(f"{self._pod(ordinal)} has Raft members that Fleet did not add")
        voters = frozenset(ordinals[member.addr] for member in members if member.is_voter)
        leaders = (ordinals[member.addr] for member in members if member.id == health.leader_id)
        return View(voters, next(leaders, None))

    async def take(self, step: Step, desired: int) -> None:
        members = [self._member(ordinal) for ordinal in range(desired)]
        if step.bootstrap:
            await self._request(step.broker, "/api/v1/bootstrap", dict, {"members": members})
            return
        for ordinal in sorted(step.learners):
            await self._request(step.broker, "/api/v1/add-learner", dict, members[ordinal])
        voters = [member["node_id"] for member in members]
        await self._request(step.broker, "/api/v1/change-membership", dict, {"voters": voters})

    async def speaks_tls(self, ordinal: int) -> bool:
        """On the port of its clients."""
        try:
            async with asyncio.timeout(_SECONDS):
                _, writer = await asyncio.open_connection(self.ips[ordinal], BROKER_PORT, ssl=_UNVERIFIED)
        except ssl.SSLError as error:
            return "ALERT" in (error.reason or "")  # One that asks for a client's certificate, say.
        except ConnectionResetError:
            return False  # It took the greeting for a request that is too large.
        except OSError:
            raise BrokerError(f"{self._pod(ordinal)} does not answer on port {BROKER_PORT}") from None
        writer.transport.abort()
        return True

    def _pod(self, ordinal: int) -> str:
        return child_name(self.name, str(ordinal))

    def _member(self, ordinal: int) -> Obj:
        """Raft stores the address, so it is a name that outlives the Pod."""
        host = broker_host(self.name, self.namespace, ordinal)
        return {"node_id": self._pod(ordinal), "addr": self._url(host)}

    def _url(self, host: str) -> str:
        return f"{'https' if self.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{ADMIN_PORT}"

    async def _request(
        self,
        ordinal: int,
        path: str,
        answer: type[T],
        body: Obj | None = None,
        statuses: tuple[int, ...] = (200,),
    ) -> T:
        import aiohttp  # Megabytes, which a fleet of single brokers never needs.

        try:
            async with aiohttp.request(
                "POST" if body else "GET",
                self._url(self.ips[ordinal]) + path,
                json=body,
                headers={"Authorization": f"Bearer {self.token}", "Accept-Encoding": "identity"},
                auto_decompress=False,  # It would unpack more than is read.
                allow_redirects=False,
                ssl=_UNVERIFIED,
                timeout=aiohttp.ClientTimeout(_SECONDS),
            ) as response:
                if response.status not in statuses:
                    raise BrokerError(f"{self._pod(ordinal)} answers {path} with {response.status}")
                content = b""
                while piece := await response.content.read(_MOST_BYTES - len(content)):
                    content += piece
            return msgspec.json.decode(content, type=answer)
        except (aiohttp.ClientError, OSError):
            raise BrokerError(f"{self._pod(ordinal)} does not answer on port {ADMIN_PORT}") from None
        except (msgspec.DecodeError, RecursionError):
            raise BrokerError(f"{self._pod(ordinal)} does not answer {path} as a broker does") from None
