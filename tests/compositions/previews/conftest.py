import pytest

from fleet.compositions.previews import exchange
from support.previews import Previews


@pytest.fixture
def previews(tenant, monkeypatch):
    monkeypatch.setattr(exchange, "RENEW_SECONDS", 0.05)
    return Previews(tenant)
