"""From a spec to settings and manifests, with no server."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fleet.rivven.manifests import Manifests, is_clustered, keep_storage
from fleet.rivven.releases import REPOSITORY, unsupported
from fleet.rivven.spec import read_spec
from fleet.rivven.status import phase
from fleet.rivven.validation import amount


def manifests(**written):
    spec, findings = read_spec("c", {"replicas": 3} | written)
    assert findings.faults == []
    return Manifests("c", spec)


def template(seed="10.0.0.9", **written):
    return manifests(**written).stateful_set([], seed, "uid")["spec"]["template"]


def variables(**written):
    (container,) = template(**written)["spec"]["containers"]
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in container["env"]}


@pytest.mark.parametrize(
    ("ready", "updated", "expected"),
    [(0, 3, "Provisioning"), (2, 2, "Updating"), (3, 0, "Running"), (2, 3, "Degraded"), (4, 2, "Degraded")],
)
def test_the_phase_of_three_replicas(ready, updated, expected):
    assert phase(3, ready, updated) == expected


def test_the_defaults():
    assert yaml.safe_load(manifests().config_map()["data"]["config.yaml"]) == {
        "default_partitions": 3,
        "default_replication_factor": 2,
        "log_retention_hours": 168,
        "log_segment_bytes": 2**30,
        "max_message_bytes": 2**20,
        "auto_create_topics": True,
        "compression_enabled": True,
        "compression_type": "lz4",
        "raft_election_timeout_ms": 1000,
        "raft_heartbeat_interval_ms": 100,
    }
    pod = template()["spec"]
    (container,) = pod["containers"]
    assert container["image"] == "ghcr.io/hupe1980/rivvend:0.0.4"
    assert container.keys().isdisjoint({"command", "args"})
    assert container["readinessProbe"].pop("httpGet") == {"path": "/health", "port": 9094, "scheme": "HTTP"}
    assert container["livenessProbe"].pop("httpGet") == {"path": "/metrics", "port": 9094, "scheme": "HTTP"}
    assert container["readinessProbe"] == container["livenessProbe"]
    assert [port["targetPort"] for port in manifests().service()["spec"]["ports"]] == [9092, 9094]
    assert pod["automountServiceAccountToken"] is False
    assert (
        container["securityContext"]["readOnlyRootFilesystem"] and pod["securityContext"]["runAsUser"] == 1000
    )


@pytest.mark.parametrize(
    ("written", "running", "expected"),
    [
        ({}, {}, (1, "0.0.18")),
        ({"replicas": 2}, {}, (2, "0.0.4")),
        ({}, {"running_version": "0.0.1", "clustered": True}, (3, "0.0.1")),
        ({"replicas": 2}, {"running_version": "0.0.18"}, (2, "0.0.18")),
        ({"image": f"{REPOSITORY}:0.0.22"}, {"running_version": "0.0.18"}, (1, "0.0.22")),
        ({"image": "example.com/patched:0.0.22"}, {"running_version": "0.0.1"}, (1, "0.0.1")),
        ({"replicas": 1, "version": "0.0.7"}, {"running_version": "0.0.1", "clustered": True}, (1, "0.0.7")),
    ],
)
def test_a_default_is_one_that_can_start_unless_brokers_exist(written, running, expected):
    spec, _ = read_spec("c", written, **running)
    assert (spec.replicas, spec.version) == expected


@pytest.mark.parametrize(("token_uid", "mode"), [("", "cluster"), ("uid", "standalone")])
def test_env_does_not_decide_how_many_brokers_exist(token_uid, mode):
    written = manifests(env=[{"name": "RIVVEN_MODE", "value": mode}]).stateful_set([], "", token_uid)
    assert is_clustered(written) == bool(token_uid)


TLS = {"tls": {"enabled": True, "certSecretName": "s"}}
OPEN = {"env": [{"name": "RIVVEN_NO_REQUIRE_AUTH", "value": "true"}]}


@pytest.mark.parametrize(
    ("written", "refusal", "warnings"),
    [
        ({}, "", set()),
        ({"replicas": 3}, "", {"ClusterMode"}),
        ({"version": "0.0.4"}, "", {"TopicsForgotten"}),
        ({"version": "0.0.5", "replicas": 2}, "cannot start in cluster mode", set()),
        ({"image": f"{REPOSITORY}:0.0.22", "replicas": 2} | OPEN, "cluster mode", {"MessagesRepeated"}),
        ({"version": "0.0.16"}, "", {"MessagesLost"}),
        ({"version": "0.0.19"}, "", {"MessagesRepeated"}),
        ({"version": "0.0.20"}, "", {"NoUser", "MessagesRepeated"}),
        (
            {"version": "0.0.20", "env": [OPEN["env"][0] | {"value": "false"}]},
            "",
            {"NoUser", "MessagesRepeated"},
        ),
        (TLS, "plain text", set()),
        ({"version": "0.0.23", "replicas": 3} | TLS, "", set()),
        ({"version": "0.0.22", "image": "example.com/patched:0.0.22", "replicas": 3} | TLS, "", set()),
        ({"image": "ghcr.io/hupe1980/rivven:latest"}, "", {"ImageNotPublished"}),
    ],
)
def test_what_a_release_cannot_do_is_said(written, refusal, warnings):
    spec, findings = read_spec("c", written)
    assert [refusal in each for each in unsupported(spec)] == [True] * bool(refusal)
    assert findings.warnings.keys() - {"SingleReplica"} == warnings


def test_several_brokers_find_each_other_and_one_stands_alone():
    several = variables()
    assert (several["RIVVEN_MODE"], several["RIVVEN_SEEDS"]) == ("cluster", "10.0.0.9:9093")
    assert list(several).index("POD_IP") < list(several).index("RIVVEN_ADVERTISE_ADDR")
    assert variables(seed="fd00::9")["RIVVEN_ADVERTISE_ADDR"] == "[$(POD_IP)]:9093"
    alone = variables(seed="", replicas=1)
    assert (alone["RIVVEN_REPLICATION_FACTOR"], alone["RIVVEN_MIN_ISR"]) == ("1", "1")
    assert alone.keys().isdisjoint({"RIVVEN_MODE", "RIVVEN_SEEDS", "RIVVEN_CLUSTER_AUTH_TOKEN"})


def test_the_users_settings_come_last_but_cannot_change_the_selector():
    assert list(variables(env=[{"name": "RIVVEN_BIND", "value": "x"}]).items())[-1] == ("RIVVEN_BIND", "x")
    raw = {"config": {"raw": {"compression_type": "zstd", "extra": "a: b"}}}
    config = yaml.safe_load(manifests(**raw).config_map()["data"]["config.yaml"])
    assert (config["compression_type"], config["extra"]) == ("zstd", "a: b")
    assert template(**raw)["metadata"]["annotations"] != template()["metadata"]["annotations"]
    labels = {"podLabels": {"app.kubernetes.io/instance": "other", "team": "a"}}
    assert template(**labels)["metadata"]["labels"].items() >= {
        ("app.kubernetes.io/instance", "c"),
        ("team", "a"),
    }
    assert "podLabels.app.kubernetes.io/instance" in read_spec("c", labels)[1].warnings["IgnoredFields"]
    (container,) = template(securityContext={"runAsUser": 7})["spec"]["containers"]
    assert "runAsUser" not in container["securityContext"]


def test_the_second_spelling_means_the_same():
    second = {
        "broker": {
            "segmentSizeBytes": 5,
            "maxMessageSizeBytes": 6,
            "retentionDurationSecs": 3601,
            "metricsPort": 7,
        },
        "pdb": {"minAvailable": 2},
        "tls": {"enabled": True, "secretName": "s", "clientAuth": True},
        "serviceAccountName": "a",
        "labels": {"l": "1"},
        "podLabels": {"m": "2"},
        "annotations": {"n": "3"},
    }
    first = {
        "config": {"logSegmentBytes": 5, "maxMessageBytes": 6, "logRetentionHours": 2},
        "metrics": {"port": 7},
        "podDisruptionBudget": {"minAvailable": 2},
        "tls": {"enabled": True, "certSecretName": "s", "mtlsEnabled": True, "caSecretName": "s"},
        "serviceAccount": "a",
        "podLabels": {"l": "1", "m": "2"},
        "podAnnotations": {"n": "3"},
    }
    assert read_spec("c", second) == read_spec("c", first)


@pytest.mark.parametrize(
    ("written", "named"),
    [
        ({"tls": {"enabeld": True}}, "tls.enabeld"),
        ({"tls": {"secretName": "s"}}, "TLS is off"),
        ({"ssl": {"enabled": True}}, "ssl.enabled"),
        ({**{f"x{i}": 1 for i in range(99)}, "tls": {"keyFile": "k"}}, "tls.keyFile"),
    ],
)
def test_what_has_no_effect_is_named(written, named):
    assert named in read_spec("c", written)[1].warnings["IgnoredFields"]


def test_quantities_are_compared_by_value():
    assert amount("1024Mi") == amount("1Gi") == amount(2**30)
    assert amount("1e3") == amount("1k") == 2000 * amount("500m")
    assert [amount(text) for text in ("", "Gi", "1GB", "-1", "1e3Gi", "1\n")] == [None] * 6
    live = {"spec": {"volumeClaimTemplates": manifests(storage={"size": "1Gi"}).claim_templates()}}
    assert keep_storage(manifests(storage={"size": "1024Mi"}).claim_templates(), live)[1]


WORDS = """replicas config tls pdb broker env resources storage labels enabled size name limits clientAuth
secretName minAvailable metrics metricsPort retentionDurationSecs raw defaultReplicationFactor"""
KEYS = st.sampled_from(WORDS.split())
SCALARS = st.none() | st.booleans() | st.integers(-1, 5) | st.text("1a%²", max_size=2)
JSON = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=6
)


@given(st.dictionaries(KEYS, JSON, max_size=2))
def test_any_spec_gives_faults_or_manifests(written):
    spec, findings = read_spec("c", written)
    if not findings.faults:
        made = Manifests("c", spec)
        assert made.stateful_set(made.claim_templates(), "", "")["spec"]["replicas"] >= 1
        assert len(made.disruption_budget()["spec"]) == 2
