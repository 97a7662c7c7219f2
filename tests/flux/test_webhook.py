"""The webhook's answers and its certificates. test_commands.py has the API server call it."""

import base64
import json
import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest

from fleet.errors import UserError
from fleet.flux.census import Home
from fleet.flux.certificates import Certificates
from fleet.flux.controller import Flux
from fleet.flux.options import FluxOptions
from fleet.flux.webhook import PATH, answer, serve_webhook
from fleet.kube.client import connect
from fleet.local.pki import LOOPBACK, Authority
from support.flux import MAKES_TENANT, install_certificate, release

HOMES = {name: Home(name, n, False) for name, n in {"tenant-a": 2, "tenant-a-b": 1, "tenant-new": -1}.items()}


def review(obj, **request):
    fields = {"uid": "1", "operation": "CREATE", "namespace": obj["metadata"]["namespace"], "object": obj}
    return {"request": fields | request}


def test_a_release_that_makes_a_tenant_is_born_on_that_tenants_shard():
    response = answer(review(release("tenant-a", "tenant-b", labels=MAKES_TENANT)), HOMES.get)["response"]
    assert json.loads(base64.b64decode(response["patch"])) == [
        {"op": "add", "path": "/metadata/labels/sharding.fluxcd.io~1key", "value": "shard1"}
    ]


@pytest.mark.parametrize(
    "asked",
    [
        review(release("tenant-a", "app", "shard2")),
        review(release("tenant-new", "app")),
        review(release("tenant-unknown", "app")),
        review(release("tenant-a", "tenant-c", labels=MAKES_TENANT)),
        review(release("default", "app")),
        review(release("tenant-a", "app"), operation="UPDATE"),
        review(release("tenant-a", "app") | {"kind": "Kustomization"}),
        review(release("tenant-a", "app", labels={"replicas": 3})),
        review(release("tenant-a", "app"), object=None),
    ],
)
def test_what_cannot_be_placed_is_allowed_unchanged(asked):
    assert answer(asked, HOMES.get)["response"] == {"uid": "1", "allowed": True}


@pytest.fixture
def serving(cozy, tmp_path):
    @asynccontextmanager
    async def serving(authority):
        install_certificate(tmp_path, authority)
        async with serve_webhook(cozy.client, ("127.0.0.1", 0), tmp_path) as port:
            yield port

    return serving


async def post(port, authority, body):
    trust = ssl.create_default_context(cafile=authority.file)
    async with (
        aiohttp.ClientSession() as session,
        session.post(f"https://127.0.0.1:{port}{PATH}", data=body, ssl=trust) as response,
    ):
        return response.status


async def test_a_certificate_is_kept_until_its_successor_is_whole(serving, tmp_path):
    old, new = Authority(tmp_path, "old"), Authority(tmp_path, "new")
    body = json.dumps(review(release("tenant-a", "app")))
    async with serving(old) as port:
        certificate, key = new.issue("webhook", hosts=LOOPBACK)
        (tmp_path / "tls.crt").write_bytes(certificate)
        assert await post(port, old, body) == 200
        (tmp_path / "tls.key").unlink()
        assert await post(port, old, body) == 200
        (tmp_path / "tls.key").write_bytes(key)
        assert await post(port, new, body) == 200


async def test_what_is_no_review_gets_400_and_a_taken_port_one_line(serving, cozy, tmp_path):
    authority = Authority(tmp_path, "ca")
    async with serving(authority) as port:
        for body in ("", "[]", "{}", '{"request": {"uid": 1}}', "[" * 5000):
            assert await post(port, authority, body) == 400
        with pytest.raises(UserError, match="already in use; choose another with --webhook-listen"):
            async with serve_webhook(cozy.client, ("127.0.0.1", port), tmp_path):
                pass


def test_missing_or_damaged_certificates_are_refused_at_the_start(tmp_path):
    with pytest.raises(UserError, match=r"cannot read .*tls\.crt and tls\.key: no such file"):
        Certificates(tmp_path)
    install_certificate(tmp_path, Authority(tmp_path, "ca"))
    (tmp_path / "tls.key").write_text("not a key")
    with pytest.raises(UserError, match="not a PEM certificate"):
        Certificates(tmp_path)


async def test_it_does_not_start_without_rights_on_helmreleases(cozy):
    async with connect(cozy.cluster("stranger")) as client:
        with pytest.raises(UserError, match="may not list, watch, patch helmreleases"):
            async with Flux(FluxOptions()).service(client):
                pass
