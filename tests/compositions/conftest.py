import logging

import pytest

from fleet.compositions.crds import definitions
from fleet.kube.install import apply_all
from support.tenant import Tenant


@pytest.fixture
async def tenant(plane, client, namespace, caplog):
    """A namespace on a control plane with Fleet's CRDs. An error in Fleet's log fails the test."""
    await apply_all(client, definitions())
    yield Tenant(plane, client, namespace)
    assert not [
        record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.ERROR
    ]
