import uuid

import orjson
import pytest

from fleet.errors import UserError
from fleet.kube.install import apply_all
from fleet.kube.kinds import CONFIG_MAP, CRD
from support.samples import config_map, new_crd


async def test_objects_may_come_before_their_crd_and_namespace(client):
    kind, crd = new_crd()
    name = f"test-{uuid.uuid4().hex[:10]}"
    widget = {"apiVersion": kind.api_version, "kind": kind.kind}
    await apply_all(
        client,
        [
            {**widget, "metadata": {"name": "a", "namespace": name}},
            {**widget, "metadata": {"name": "b"}},
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "namespace": "ignored"}},
            crd,
        ],
    )
    found = {item["metadata"]["name"]: item["metadata"]["namespace"] for item in await client.items(kind)}
    assert found == {"a": name, "b": "default"}

    rival = orjson.loads(orjson.dumps(crd).replace(b"widgets", b"rivals"))
    with pytest.raises(UserError, match="already in use"):
        await apply_all(client, [rival])
    for definition in (rival, crd):
        await client.delete(CRD, "", definition["metadata"]["name"])


async def test_an_exported_object_can_be_applied_again(client, namespace):
    exported = await client.create(CONFIG_MAP, config_map(namespace, "a", x="1"))
    await client.delete(CONFIG_MAP, namespace, "a")
    await apply_all(client, [exported])
    assert (await client.get(CONFIG_MAP, namespace, "a"))["data"] == {"x": "1"}


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (config_map("nowhere", "a"), "cannot apply ConfigMap nowhere/a: .* create that namespace first"),
        (config_map("default", "Not\nValid"), "cannot apply ConfigMap default/Not Valid: .*metadata.name"),
        ({**config_map("default", "a"), "kind": "Thing"}, "no kind 'Thing' in 'v1'; is its CRD installed"),
        ({**config_map("default", "a"), "kind": "Secret", "stringData": {"pin": 731946}}, "Secret default/a"),
    ],
)
async def test_a_failure_is_one_line_that_names_the_object(client, obj, message):
    with pytest.raises(UserError, match=message) as failure:
        await apply_all(client, [obj])
    assert str(failure.value).isprintable()
    assert "731946" not in str(failure.value)
