import pytest

from fleet.kube.access import advice, missing_rights
from fleet.kube.client import connect
from fleet.kube.config import Cluster
from fleet.kube.errors import KubeError, Unauthorized, Unreachable, from_response
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, Kind
from support.waiting import eventually

RBAC = "rbac.authorization.k8s.io"


async def test_missing_rights_are_those_that_rbac_does_not_give(plane, client, namespace):
    common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "reader", "namespace": namespace}}
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "reader"},
        "subjects": [{"kind": "User", "name": namespace}],
    }
    await apply_all(
        client, [{**common, "kind": "Role", "rules": [rule]}, {**common, "kind": "RoleBinding", **binding}]
    )

    async def gate():
        pytest.fail("a review is not a write")

    verbs = ["get", "patch", "list"]
    async with connect(Cluster(str(plane.kubeconfig_for(namespace))), gate=gate) as reader:

        async def granted():
            return await missing_rights(reader, CONFIG_MAP, verbs, namespace=namespace) == ["patch"]

        await eventually(granted)
        assert await missing_rights(reader, CONFIG_MAP, verbs) == verbs
        assert (
            await missing_rights(reader, CONFIG_MAP, verbs, namespace=namespace, subresource="status")
            == verbs
        )
        with pytest.raises(KubeError) as refusal:
            await reader.items(CONFIG_MAP)
        assert "cannot list resource" in advice(refusal.value, reader)
        assert "grant that right" in advice(refusal.value, reader)


async def test_advice_for_a_kind_that_is_not_served_names_it(client):
    with pytest.raises(KubeError) as missing:
        await client.items(Kind("nothing.example.com", "v1", "Thing", "things"))
    assert "does not serve things; install" in advice(missing.value, client)


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (Unreachable("cannot reach it: connection refused"), "check that the cluster is running"),
        (Unreachable("cannot reach it: its certificate is not trusted"), "server and certificates"),
        (Unauthorized(401), "log in again"),
        (from_response(429, b"Too many requests", "4"), "overloaded"),
        (from_response(502, b"<html>\n\x1b[31mBad gateway\n"), "not available"),
    ],
)
async def test_advice_is_one_line_that_says_what_to_do(client, error, words):
    assert words in advice(error, client)
    assert advice(error, client).isprintable()
