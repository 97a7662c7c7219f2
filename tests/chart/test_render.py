"""What the chart renders, which needs no server."""

import re

import pytest
import yaml

from support.chart import CHART, MONITORING, ROOT, Refused, documents, of_kind, render, the
from support.fleet import fleet
from support.promtool import alerts, dashboard_queries, promtool

EXTERNAL_RAY = {"enabled": True, "address": "head:6379"}


def arguments(values):
    return the(render(values), "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"]


def applying(values):
    roles = of_kind(render(values), "ClusterRole")
    return [rule for role in roles if role["metadata"]["name"].endswith(":apply") for rule in role["rules"]]


@pytest.fixture(scope="module")
def monitoring():
    return render(MONITORING)


def test_the_crds_are_those_of_fleet_crds():
    """If not: fleet crds --controllers NAME > helm/fleet/files/crds/NAME.yaml"""
    stored = [(CHART / f"files/crds/{name}.yaml").read_text() for name in ("compositions", "rivven")]
    assert documents("".join(stored)) == documents(fleet("crds", "--controllers=compositions,rivven").stdout)


def test_the_brake_is_on_unless_it_is_turned_off_and_flags_keep_their_values():
    assert not [word for word in arguments({}) if "deletion-brake" in word]
    flags = {"qps": 1_000_000, "fail-open": True, "synthesis-labels": "a=$(B)", "allow-python": ["a", "b"]}
    given = arguments({"compositions": {"deletionBrake": False}, "flags": flags})
    assert {"--qps=1000000", "--fail-open", "--synthesis-labels=a=$$(B)", "--allow-python=a,b"} <= set(given)
    assert "--no-deletion-brake" in given
    assert not [word for word in given if word.startswith(("--deletion-brake", "--impersonate"))]


def test_the_right_to_apply_goes_only_where_it_is_used():
    anything = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
    as_tenants = {"compositions": {"impersonate": "deployer"}}
    assert applying(as_tenants) == [anything | {"verbs": ["get", "list", "watch"]}]
    assert applying(as_tenants | {"rbac": {"apply": [anything | {"verbs": ["patch"]}]}}) == []
    assert applying(as_tenants | {"customControllers": ["shop:controller"]}) == [anything]
    assert applying({"compositions": {"enabled": False}, "rivven": {"enabled": True}}) == []


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"compositions": {"impersonate": "*"}}, "impersonate"),
        ({"compositions": {"enabled": False}}, "enable compositions, flux or rivven"),
        ({"flags": {"impersonate": "deployer"}}, "flags.impersonate"),
        ({"flags": {"notify": "http://127.0.0.1:1/secret"}}, "notify.secret"),
        ({"ray": {"enabled": True, "workers": {"min": 3, "max": 2}}}, "ray.workers.min"),
        ({"ray": EXTERNAL_RAY, "networkPolicy": {"enabled": False}}, "ray.tokenSecret"),
        ({"ray": EXTERNAL_RAY | {"tokenSecret": "ray"}}, "networkPolicy.rayNodes"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, named):
    with pytest.raises(Refused, match=re.escape(named)):
        render(values)


def test_promtool_passes_the_alerts_and_the_dashboards_queries(monitoring, tmp_path):
    panels = [{"record": f"panel{n}", "expr": query} for n, query in enumerate(dashboard_queries(monitoring))]
    groups = [*the(monitoring, "PrometheusRule")["spec"]["groups"], {"name": "panels", "rules": panels}]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": groups}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_the_manual_says_what_to_do_for_each_alert(monitoring):
    described = re.findall(r"^\| `(Fleet\w+)` \|", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    assert described == [alert["alert"] for alert in alerts(monitoring)]


HEALTHY = {"fleet_leader": 1, "fleet_partitions_unserved": 0, 'fleet_held{cause="wave"}': 9}
UNHEALTHY = 'fleet_unhealthy_compositions{health="%s",was_healthy="%s"}'
POSTS = 'fleet_notifications_total{result="%s"}'
TROUBLES = [
    ({}, None),
    ({"fleet_leader": 0, "fleet_partitions_unserved": "_"}, "FleetNoLeader"),
    ({"fleet_partitions_unserved": 3}, "FleetPartitionsUnserved"),
    ({"fleet_partitions_unserved": "_"}, "FleetPartitionsUnserved"),
    ({'fleet_rollout_state{synthesizer="a",state="Halted"}': 1}, "FleetRolloutHalted"),
    ({UNHEALTHY % ("Progressing", "false"): 5}, None),
    ({UNHEALTHY % ("Progressing", "true"): 1}, "FleetCompositionsUnhealthy"),
    ({UNHEALTHY % ("Degraded", "false"): 1}, "FleetCompositionsUnhealthy"),
    ({'fleet_held{cause="brake"}': 1}, "FleetDeletionHeld"),
    ({'fleet_held{cause="pause"}': 1}, "FleetPausedTooLong"),
    ({'fleet_target_clusters{status="Ready"}': 9, 'fleet_target_clusters{status="Refused"}': 0}, None),
    ({'fleet_target_clusters{status="Unreachable"}': 1}, "FleetClusterAway"),
    ({POSTS % "failed": "0+1x70", POSTS % "posted": 3}, "FleetNotificationsFailing"),
    ({POSTS % "failed": "0+1x70", POSTS % "posted": "0+1x70"}, None),
]


def test_a_trouble_fires_its_own_alert_and_no_other(monitoring, tmp_path):
    def series(name, value):
        metric, _, labels = name.removesuffix("}").partition("{")
        return {"series": f'{metric}{{namespace="fleet-system",{labels}}}', "values": f"{value} " * 70}

    def case(changes, alert):
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "256m"}
        return {
            "interval": "4m",
            "input_series": [series(*each) for each in (HEALTHY | changes).items()],
            "promql_expr_test": [check | {"exp_samples": firing}],
        }

    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(the(monitoring, "PrometheusRule")["spec"]))
    tests = [case(*trouble) for trouble in TROUBLES]
    suite = {"rule_files": ["rules.yaml"], "evaluation_interval": "4m", "tests": tests}
    (tmp_path / "suite.yaml").write_text(yaml.safe_dump(suite))
    promtool("test", "rules", tmp_path / "suite.yaml")


def test_synthesis_pods_pull_fleets_image_as_the_drivers_do():
    assert "--synthesis-pull-policy=Never" in arguments({"image": {"pullPolicy": "Never"}})


def test_shards_are_reached_although_the_network_plugin_ignores_end_port():
    driver, synthesis = of_kind(render(), "NetworkPolicy")
    for rule in (driver["spec"]["ingress"][-1], synthesis["spec"]["egress"][0]):
        assert [each["port"] for each in rule["ports"]] == list(range(20000, 20064))
        assert rule["ports"][0]["endPort"] == 21023
