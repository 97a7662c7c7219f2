import dataclasses
import enum
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
import pytest

from fleet.errors import UserError
from fleet.kube.errors import Invalid
from fleet.kube.install import apply_all
from fleet.kube.kinds import Kind
from fleet.kube.meta import Partial, Record
from fleet.kube.schema import Column, about, definition, rule, structural_schema


class Tier(enum.Enum):
    FREE = "free"
    PAID = "paid"


@dataclasses.dataclass
class Disk:
    size: int | str = "1Gi"


class SiteSpec(Record, frozen=True):
    """What to
    serve.

    Not for the schema.
    """

    host_name: Annotated[str, msgspec.Meta(pattern="^[a-z]+$", max_length=10)]
    replicas: Annotated[int, msgspec.Meta(gt=0, le=5)] = 2
    tier: Tier = Tier.FREE
    mode: Literal["a", "b"] | None = None
    weight: float = 0.5
    disk: Disk | None = None
    ports: tuple[int, ...] = (80,)
    values: dict[str, Any] | None = None
    sizes: dict[str, int] | None = None
    anything: Any = None
    since: datetime | None = None
    key: bytes = b""
    even: Annotated[int, about("An even number.", schema=rule("self % 2 == 0", "must be even"))] = 0


class SiteStatus(Record, frozen=True):
    ready: bool = False


class Site(Partial, frozen=True):
    spec: SiteSpec | None = None
    status: SiteStatus = SiteStatus()


class Tree(Record, frozen=True):
    children: tuple["Tree", ...] = ()


SITE = Kind("schema.test", "v1", "Site", "sites")


def test_names_descriptions_and_required_fields():
    schema = structural_schema(SiteSpec)
    assert (schema["description"], schema["required"]) == ("What to serve.", ["hostName"])
    assert schema["properties"]["even"]["description"] == "An even number."


def test_only_a_type_with_a_status_gets_the_subresource():
    assert definition(SITE, Site)["spec"]["versions"][0]["subresources"] == {"status": {}}
    assert "subresources" not in definition(SITE, Partial)["spec"]["versions"][0]


@pytest.mark.parametrize(
    ("python_type", "message"),
    [
        (Tree, r"Tree.children\[\] contains its own type"),
        (str | list[str], "union"),
        (tuple[int, str], "cannot express"),
        (dict[int, str], "cannot express"),
        (Literal[1, "a"], "either strings or integers"),
    ],
)
def test_what_a_crd_cannot_express(python_type, message):
    with pytest.raises(UserError, match=message):
        structural_schema(python_type)


async def test_the_server_defaults_keeps_and_refuses_as_the_type_does(client, namespace):
    await apply_all(client, [definition(SITE, Site, [Column("Ready", ".status.ready", "boolean")])])

    async def create(**spec):
        metadata = {"generateName": "site-", "namespace": namespace}
        return await client.create(
            SITE, {"apiVersion": SITE.api_version, "kind": "Site", "metadata": metadata, "spec": spec}
        )

    given = {"hostName": "a", "values": {"x": [{"y": 1}]}, "anything": [1], "key": "YQ==", "sizes": {"a": 1}}
    stored = await create(**given, disk={}, mode=None, unknown=1)
    defaults = {"replicas": 2, "tier": "free", "weight": 0.5, "ports": [80], "disk": {"size": "1Gi"}}
    assert stored["spec"] == given | defaults
    assert msgspec.convert(stored, Site).spec.key == b"a"

    wrong = {"hostName": "A", "replicas": 0, "tier": "gold", "disk": {"size": 1.5}, "since": "now", "even": 1}
    for name, value in wrong.items():
        with pytest.raises(Invalid, match=name):
            await create(**{"hostName": "a", name: value})
