"""A controller's children are applied as a composition's resources are."""

from typing import Any

from fleet import Controller, Model, Resource
from support.manifests import POLICY, container_of, service
from support.resources import custom, deployment, secret

BUNDLE, SERVICE, DEPLOYMENT = "children.test/v1/Bundle", "v1/Service", "apps/v1/Deployment"
NETWORK_POLICY, SECRET = "networking.k8s.io/v1/NetworkPolicy", "v1/Secret"


class Status(Model):
    observed_generation: int | None = None


class Bundle(Resource, api_version="children.test/v1"):
    spec: dict[str, Any] = {}
    status: Status = Status()


async def reconcile(bundle, ctx):
    for child in bundle.spec["children"]:
        await ctx.apply(child)


def keep(cluster, *children):
    bundle = {"apiVersion": "children.test/v1", "kind": "Bundle", "metadata": {"name": "b"}}
    cluster.apply(bundle | {"spec": {"children": children}})
    cluster.wait(
        BUNDLE, "b", lambda obj: obj["status"]["observedGeneration"] == obj["metadata"]["generation"]
    )


def test_children_follow_their_manifests_through_adoption_clashes_and_atomic_edits(cluster):
    env = [{"name": "MODE", "value": value} for value in "ab"]
    deny = custom(POLICY, "deny", spec={"podSelector": {}})
    found = [service("web", {"name": "http", "port": 80}), deployment("web", container={"args": ["old"]})]
    for child in found:
        cluster.apply(child)
    cluster.run(Controller(Bundle, reconcile, owns=[SERVICE, DEPLOYMENT, NETWORK_POLICY, SECRET]))
    keep(cluster, *found, deny, secret("s", stringData={"a": "1", "b": "2"}))
    keep(
        cluster,
        service("web", {"name": "http", "port": 8080}),
        deployment("web", container={"env": env}, strategy={"type": "Recreate"}),
        deny,
        secret("s", stringData={"a": "1"}),
    )
    assert [port["port"] for port in cluster.get(SERVICE, "web")["spec"]["ports"]] == [8080]
    assert cluster.get(SECRET, "s")["data"] == {"a": "MQ=="}
    web = cluster.get(DEPLOYMENT, "web")
    assert web["spec"]["strategy"] == {"type": "Recreate"}
    assert (container_of(web)["env"], container_of(web).get("args")) == (env[1:], None)

    cluster.patch(NETWORK_POLICY, "deny", {"spec": {"podSelector": {"matchLabels": {"a": "b"}}}})
    cluster.wait(NETWORK_POLICY, "deny", lambda obj: obj["spec"]["podSelector"] == {})


def test_the_refusal_of_an_immutable_secret_keeps_its_cause_and_quotes_no_value(cluster):
    cluster.run(Controller(Bundle, reconcile, owns=[SECRET]), strict=False)
    keep(cluster, secret("s", immutable=True, stringData={"a": "first"}))
    changed = secret("s", immutable=True, stringData={"a": "second"})
    cluster.patch(BUNDLE, "b", {"spec": {"children": [changed]}})
    [message] = cluster.until(lambda: [e["message"] for e in cluster.list("v1/Event")])
    assert "has an immutable field" in message and "second" not in message
