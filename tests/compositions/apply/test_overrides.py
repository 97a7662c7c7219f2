import json
from datetime import UTC, datetime

import pytest

from fleet.compositions.directives.overrides import apply_overrides, parse_overrides
from fleet.compositions.directives.paths import managed_by, parse_path
from fleet.compositions.errors import DirectiveError
from fleet.kube.kinds import Kind
from fleet.kube.meta import Meta
from support import resources
from support.tenant import config_map, eno

COMPOSITION = Meta(name="shop", namespace="acme", labels={"tier": "gold"})


def data_after(*overrides, live=None, composition=COMPOSITION):
    parsed = parse_overrides(json.dumps([{"path": "self.data.a", **override} for override in overrides]))
    return apply_overrides(parsed, {"data": {"a": "old"}}, live, composition).get("data")


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ({"value": False}, False),
        ({"Value": 1, "Condition": "true", "unknown": 0}, 1),
        ({"value": 1, "condition": ""}, 1),
        ({"value": 1, "condition": "false"}, "old"),
        ({"value": 1, "condition": "'true'"}, "old"),
        ({"value": 1, "condition": "self.missing"}, "old"),
        ({"value": 1, "condition": "!has(self.data) && !pathManagedByEno"}, 1),
        ({"value": 1, "condition": "composition.metadata.deletionTimestamp == null"}, 1),
        ({"value": 1, "valueExpression": "composition.metadata.labels.tier"}, "gold"),
        ({"value": 1, "valueExpression": "self.missing"}, "old"),
        ({"value": 1, "valueExpression": "null"}, "old"),
        ({"valueExpression": "type(1)"}, "old"),
        ({"valueExpression": "0.0 / 0.0"}, "old"),
        (
            {"valueExpression": "[b'a', duration('90s'), timestamp(0)]"},
            ["YQ==", "1m30s", "1970-01-01T00:00:00Z"],
        ),
    ],
)
def test_one_override_without_a_live_object(override, value):
    assert data_after(override) == {"a": value}


def test_a_null_or_missing_value_omits_the_field():
    assert data_after({"value": None}) is None
    assert data_after({}) is None


def test_they_apply_in_order_and_all_see_the_live_object():
    overrides = {"value": "first"}, {"valueExpression": "self.data.a + '!'"}
    assert data_after(*overrides, live={"data": {"a": "live"}}) == {"a": "live!"}


def test_the_deletion_time_is_text():
    deleted = Meta(deletion_timestamp=datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC))
    override = {"valueExpression": "composition.metadata.deletionTimestamp"}
    assert data_after(override, composition=deleted) == {"a": "2024-05-06T07:08:09Z"}


def test_a_computed_map_has_a_fixed_order():
    live = {"data": dict.fromkeys("zqwertyuiop", "")}
    assert list(data_after({"valueExpression": "self.data"}, live=live)["a"]) == sorted(live["data"])


def test_a_runaway_is_an_error_and_not_a_false_condition():
    with pytest.raises(DirectiveError, match=r"overrides\[0\] would take too much"):
        data_after({"condition": "self.a.replace('', self.a) == ''"}, live={"a": "a" * 100_000})


def test_the_overrides_of_a_resource_share_one_budget():
    override, live = {"value": 1, "condition": "self.a.size() > 0"}, {"a": "a" * 1_000_000}
    assert data_after(override, live=live) == {"a": 1}
    with pytest.raises(DirectiveError, match="would take too much"):
        data_after(*[override] * 100, live=live)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[{", "not JSON at line 1"),
        ('{"path": "self.a"}', "list of objects"),
        ("[{}]", r"\[0\].path must be `self`"),
        ('[{"path": 1}]', "path must be a string"),
        ('[{"path": "self.a"}, {"path": "self.a[", "value": 1}]', r"\[1\].path cannot be read at column 7"),
        ('[{"path": "self.a", "condition": "1 +"}]', "condition is not valid CEL"),
        ('[{"path": "self.a", "valueExpression": 1}]', "valueExpression must be a string"),
        ('[{"path": "self.metadata.namespace"}]', "cannot change"),
        ('[{"path": "self.metadata"}]', "cannot change"),
        ('[{"path": "self.a", "value": ' + "[" * 500 + "]" * 500 + "}]", "nested too deeply"),
    ],
    ids=range(10),
)
def test_what_does_not_parse(text, message):
    with pytest.raises(DirectiveError, match=message):
        parse_overrides(text)


async def test_ownership_is_read_from_what_the_server_records(client, namespace):
    kind = Kind("apps", "v1", "Deployment", "deployments")

    def deployment(container, **spec):
        labels = {"app": "web"}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", **container}]}}
        return {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "web", "namespace": namespace},
            "spec": {"selector": {"matchLabels": labels}, "template": template, **spec},
        }

    ours = {"image": "a", "args": ["x"], "resources": {}, "ports": [{"name": "http", "containerPort": 80}]}
    await client.apply(kind, deployment(ours, replicas=1), manager="eno")
    live = await client.apply(
        kind, deployment({"resources": {"requests": {"cpu": 1}}}, replicas=0), manager="hpa"
    )

    containers = "self.spec.template.spec.containers"
    expected = {
        "self.spec.replicas": False,
        "self.spec.missing": False,
        "self.spec.template.metadata.labels['app']": True,
        f"{containers}[name='app']": True,
        f"{containers}[name='app'].image": True,
        f"{containers}[name='other'].image": False,
        f"{containers}[0].args[0]": True,
        f"{containers}[*].ports[name='http'].containerPort": True,
        f"{containers}[name='app'].resources.requests.cpu": False,
    }
    assert {path: managed_by("eno", live, parse_path(path)) for path in expected} == expected

    leave_to_others = [{"path": "self.spec.replicas", "condition": "has(self.spec) && !pathManagedByEno"}]
    overrides = parse_overrides(json.dumps(leave_to_others))
    assert apply_overrides(overrides, deployment(ours, replicas=1), live, COMPOSITION) == deployment(ours)


async def test_no_expression_sees_fleets_marks(tenant):
    template = "self.spec.template.metadata"
    copying = resources.overrides(
        {"path": f"{template}.annotations", "valueExpression": "self.metadata.labels"},
        {"path": f"{template}.labels.n", "valueExpression": "string(size(composition.metadata.labels))"},
    )
    check = eno(
        readiness='size(self.metadata.labels) == 1 && "fleet.reconciler/drift" in self.metadata.annotations'
    )
    web = resources.deployment("web", copying | check | {"fleet.reconciler/drift": "watch"})
    web["metadata"]["labels"] = {"team": "a"}
    bare = config_map(
        "bare", None, eno(readiness="!has(self.metadata.labels) && !has(self.metadata.annotations)")
    )
    async with tenant.shard():
        await tenant.emit("app", [web, bare])
        await tenant.reaches("app")
    copied = (await tenant.get("web", resources.DEPLOYMENT))["spec"]["template"]["metadata"]
    assert (copied["annotations"], copied["labels"]) == ({"team": "a"}, {"app": "web", "n": "0"})
