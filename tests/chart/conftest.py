import tempfile
from pathlib import Path

import pytest

from fleet.local import ControlPlane


@pytest.fixture(scope="module")
def plane():
    """A release changes what the whole cluster shares, so each module has a control plane of its own."""
    with (
        tempfile.TemporaryDirectory(prefix="fleet-test-") as path,
        ControlPlane(Path(path), audit=True) as plane,
    ):
        yield plane
