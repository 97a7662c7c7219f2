import asyncio
import time
from types import SimpleNamespace

from fleet.kube import coalescing
from fleet.kube.coalescing import CROWD, LONGEST_NAP, Coalescer, nap_for
from support.waiting import eventually


def test_a_nap_is_short_beside_the_servers_delay_and_a_busy_loop_takes_none():
    assert nap_for(0.004, busy=0) == 0.001
    assert nap_for(60, busy=0) == LONGEST_NAP
    assert nap_for(60, busy=0.9) == 0


async def test_the_loop_naps_only_while_a_crowd_of_requests_is_out(monkeypatch):
    naps = []
    clock = SimpleNamespace(monotonic=time.monotonic, thread_time=lambda: 0, sleep=naps.append)
    monkeypatch.setattr(coalescing, "time", clock)
    coalescer = Coalescer()
    coalescer.ended(coalescer.began() - 1)
    for _ in range(CROWD - 1):
        coalescer.began()
    await asyncio.sleep(0.01)
    assert naps == []

    last = coalescer.began()
    await eventually(lambda: len(naps) > 1)
    coalescer.ended(last)
    naps.clear()
    await asyncio.sleep(0.01)
    assert naps == []
