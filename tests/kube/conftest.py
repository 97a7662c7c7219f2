import asyncio

import pytest

from support.relay import Relay


@pytest.fixture
async def relay(plane, tmp_path):
    async with Relay(plane, tmp_path) as relay:
        yield relay


@pytest.fixture
async def background():
    """Starts coroutines that are cancelled when the test ends."""
    tasks = []

    def start(coroutine):
        tasks.append(asyncio.create_task(coroutine))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
