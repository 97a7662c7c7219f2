"""A controller for a kind of its own: each Site is a page, and a web server that serves it."""

import html
from typing import Annotated, Any

from msgspec import Meta

from fleet import Condition, Context, Controller, Model, Resource


class SiteSpec(Model):
    title: str
    replicas: Annotated[int, Meta(ge=0, le=10)] = 1


class SiteStatus(Model):
    ready_replicas: int = 0
    observed_generation: int = 0
    conditions: list[Condition] = []


class Site(Resource, api_version="shop.example.com/v1", columns={"Ready": ".status.readyReplicas"}):
    """A web site of one page."""

    spec: SiteSpec
    status: SiteStatus = SiteStatus()


def page(site: Site) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": site.metadata.name},
        "data": {"index.html": f"<h1>{html.escape(site.spec.title)}</h1>"},
    }


def server(site: Site) -> dict[str, Any]:
    name = site.metadata.name
    mount = {"name": "page", "mountPath": "/usr/share/nginx/html"}
    pod = {
        "containers": [{"name": "web", "image": "nginx", "volumeMounts": [mount]}],
        "volumes": [{"name": "page", "configMap": {"name": name}}],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": site.spec.replicas,
            "selector": {"matchLabels": {"site": name}},
            "template": {"metadata": {"labels": {"site": name}}, "spec": pod},
        },
    }


async def reconcile(site: Site, ctx: Context) -> None:
    await ctx.apply(page(site))
    ready = 0
    if site.spec.replicas:
        deployment = await ctx.apply(server(site))
        ready = deployment["status"].get("readyReplicas", 0)
    ctx.set_status(ready_replicas=ready)
    ctx.set_condition("Ready", ready >= site.spec.replicas, "Replicas", f"{ready} of {site.spec.replicas}")


controller = Controller(Site, reconcile, owns=["v1/ConfigMap", "apps/v1/Deployment"])
