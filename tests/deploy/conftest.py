"""`make test-deploy` runs these. Each module has a cluster of its own."""

import shutil

import pytest_asyncio

from fleet.local import ControlPlane
from support.cluster.images import CACHE
from support.cluster.start import running


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def cluster(request):
    """Its folder stays until the next run, with the logs."""
    folder = CACHE / "runs" / request.path.stem
    shutil.rmtree(folder, ignore_errors=True)
    print(f"The logs are in {folder}")
    with ControlPlane(folder / "plane", audit=True) as plane:
        async with running(plane, folder) as cluster:
            yield cluster
