import tempfile
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

import pytest

from fleet.kube.client import connect
from fleet.local import ControlPlane
from support.clusters import Clusters


@pytest.fixture(scope="module")
def far_planes(plane):
    """Two more API servers on the shared etcd. Leave them running. The first has a controller manager."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fleet-test-")))
        yield [
            stack.enter_context(ControlPlane(folder / uuid4().hex, beside=plane, controller_manager=first))
            for first in (True, False)
        ]


@pytest.fixture
async def clusters(tenant, far_planes):
    async with (
        connect(far_planes[0].cluster) as first,
        connect(far_planes[1].cluster) as second,
        Clusters(tenant, far_planes, (first, second)) as clusters,
    ):
        yield clusters
