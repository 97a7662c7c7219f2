import gzip
import random

import pytest
from aiohttp import web

from fleet.rivven.api import ADMIN_PORT
from fleet.rivven.broker_client import BrokerClient, BrokerError, addresses


def test_the_address_of_a_pod_that_has_ended_is_not_asked():
    pods = [
        {"metadata": {"name": f"rivven-c-{ordinal}"}, "status": {"phase": phase, "podIP": f"ip-{ordinal}"}}
        for ordinal, phase in enumerate(["Running", "Failed", "Succeeded", "Pending"])
    ]
    assert addresses("c", pods) == {0: "ip-0", 3: "ip-3"}


@pytest.mark.parametrize(
    ("body", "headers"),
    [(gzip.compress(b'{"nodes": []}'), {"Content-Encoding": "gzip"}), (b'{"a":' + b"[" * 60_000, {})],
    ids=["packed", "nested"],
)
async def test_an_odd_answer_is_that_brokers_fault(body, headers):
    async def answer(request):
        return web.Response(body=body, headers=headers)

    ip = ".".join(map(str, [127, *random.sample(range(1, 255), 3)]))
    await (runner := web.ServerRunner(web.Server(answer))).setup()
    try:
        await web.TCPSite(runner, ip, ADMIN_PORT).start()
        with pytest.raises(BrokerError, match="rivven-c-0 does not answer /health as a broker does"):
            await BrokerClient("c", "n", {0: ip}, tls=False, token="t").view(0)
    finally:
        await runner.cleanup()
