"""Fixtures for every test. Each test process has a control plane of its own, started on first use.

The client and the control plane are imported late, so that tests of pure decisions start quickly.
"""

import contextlib
import logging
import os
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fleet.kube.kinds import NAMESPACE

pytest.register_assert_rewrite("support")

# The servers take most of the suite's CPU, and much of that is Go's garbage collector.
os.environ.setdefault("GOGC", "400")
# A test may kill etcd, but never the machine.
os.environ.setdefault("ETCD_UNSAFE_NO_FSYNC", "true")
# Each of the hundreds of processes that import numpy would start threads, which spin for a tenth of a second.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "fleet", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("fleet")


def pytest_collection_modifyitems(items):
    """The longest go first, so that no worker is left with one at the end."""
    ranks = {"bench": 0, "e2e": 1, "chart": 2, "upgrade": 3}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, len(ranks)))


@contextlib.contextmanager
def temporary_plane(**options):
    from fleet.local import ControlPlane

    # Not under tmp_path, which pytest keeps: etcd's files take over 100 MB.
    with (
        tempfile.TemporaryDirectory(prefix="fleet-test-") as directory,
        ControlPlane(Path(directory), **options) as plane,
    ):
        yield plane


@pytest.fixture(scope="session")
def plane():
    """The control plane that tests share. Leave its servers running, and keep to your own namespaces."""
    with temporary_plane(audit=True) as plane:
        yield plane


@pytest.fixture
def new_plane():
    """Starts a control plane that ends with the test: `new_plane(controller_manager=False, audit=True)`."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(temporary_plane(**options))


@pytest.fixture
async def client(plane):
    from fleet.kube.client import connect

    async with connect(plane.cluster) as client:
        yield client


@pytest.fixture
async def namespace(client):
    """The name of a new namespace on `plane`."""
    name = f"test-{uuid.uuid4().hex[:10]}"
    await client.create(NAMESPACE, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    return name


@pytest.fixture
def own_logging():
    """For a test that calls a command in this process, which sets up logging."""
    loggers = [logging.getLogger(name) for name in ("", "fleet", "actors", "bench")]
    before = [(logger, logger.level, logger.handlers[:]) for logger in loggers]
    logging.getLogger().handlers = []  # Or the command would close pytest's.
    yield
    logging.captureWarnings(False)
    for logger, level, handlers in before:
        logger.setLevel(level)
        logger.handlers = handlers


@pytest.fixture(scope="session")
def upstream(pytestconfig):
    """Other projects' CRDs and examples, which compatibility is tested against."""
    path = pytestconfig.rootpath.parent / "shared" / "upstream"
    if not path.is_dir():
        pytest.skip("needs other projects' CRDs and examples in ../shared/upstream, beside the checkout")
    return path
