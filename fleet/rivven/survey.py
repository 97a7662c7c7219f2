"""What the brokers of a cluster really do, which its StatefulSet cannot tell."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from fleet.rivven import raft
from fleet.rivven.api import ClusterSpec
from fleet.rivven.broker_client import BrokerClient, BrokerError
from fleet.rivven.naming import child_name

T = TypeVar("T")


@dataclass
class Survey:
    replicas: int
    """How many Pods there must be for now."""
    leader: int | None = None
    plain_text: str = ""
    """Which broker serves its clients without the TLS that was asked for, as a sentence."""
    pending: dict[str, str] = field(default_factory=dict)
    """What keeps the cluster from Running though its Pods may be ready, by the reason for its condition."""


def is_needed(spec: ClusterSpec) -> bool:
    return spec.replicas > 1 or spec.tls.enabled


async def survey(spec: ClusterSpec, client: BrokerClient, present: int) -> Survey:
    """It also takes the next step towards the desired voters. `present` is the StatefulSet's size."""
    found = Survey(spec.replicas, leader=0 if spec.replicas == 1 else None)
    if spec.tls.enabled:
        answers, silence = await _ask_each(client, client.speaks_tls, spec.replicas)
        if plain := [ordinal for ordinal, speaks in answers.items() if not speaks]:
            pod = child_name(client.name, str(plain[0]))
            found.plain_text = f"{pod} serves clients in plain text, as a build without TLS does"
        elif silence:
            found.pending["TlsUnverified"] = f"TLS cannot be checked: {silence}"
    if spec.replicas > 1:
        views, silence = await _ask_each(client, client.view, spec.replicas)
        started = min(present, max(client.ips, default=-1) + 1)
        found.leader, found.replicas = raft.leader(views), raft.replicas_needed(spec.replicas, views, started)
        if step := raft.next_step(spec.replicas, views):
            try:
                await client.take(step, spec.replicas)
            except BrokerError as error:
                silence = str(error)
        because = f": {silence}" if silence else ""
        if found.leader is None:
            found.pending["NoLeader"] = f"the brokers have no leader{because}"
            if found.replicas > spec.replicas:
                found.pending["VotersChanging"] = f"all {found.replicas} stay until a leader votes some out"
        elif views[found.leader].voters != set(range(spec.replicas)):
            found.pending["VotersChanging"] = f"Raft's voters are not yet the desired brokers{because}"
    return found


async def _ask_each(
    client: BrokerClient, ask: Callable[[int], Awaitable[T]], desired: int
) -> tuple[dict[int, T], str]:
    """The answers by ordinal, and why the first of the desired brokers that gave none did not."""
    answers: dict[int, T] = {}
    errors = {n: f"{child_name(client.name, str(n))} has no address" for n in range(desired)}

    async def one(ordinal: int) -> None:
        try:
            answers[ordinal] = await ask(ordinal)
        except BrokerError as error:
            errors[ordinal] = str(error)

    await asyncio.gather(*map(one, client.ips))
    silent = (errors[ordinal] for ordinal in range(desired) if ordinal not in answers)
    return dict(sorted(answers.items())), next(silent, "")
