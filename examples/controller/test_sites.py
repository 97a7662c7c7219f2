from sites import controller

pytest_plugins = ["fleet.testing"]

SITE = "shop.example.com/v1/Site"


def site(**spec):
    return {"apiVersion": "shop.example.com/v1", "kind": "Site", "metadata": {"name": "bakery"}, "spec": spec}


def test_a_site_is_served_repaired_and_switched_off(cluster):
    cluster.run(controller)
    cluster.apply(site(title="Bread & butter"))
    cluster.wait(SITE, "bakery", lambda s: s["status"]["conditions"][0]["message"] == "0 of 1")

    cluster.delete("v1/ConfigMap", "bakery")
    assert cluster.wait("v1/ConfigMap", "bakery")["data"] == {"index.html": "<h1>Bread &amp; butter</h1>"}

    cluster.apply(site(title="Closed", replicas=0))
    cluster.wait_gone("apps/v1/Deployment", "bakery")
    cluster.wait(SITE, "bakery", lambda s: s["status"]["conditions"][0]["status"] == "True")
