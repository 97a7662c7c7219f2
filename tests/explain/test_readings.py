import pytest

from fleet.explain.readings import HIDDEN, LONGEST, NOT_SET, readings
from fleet.explain.workloads import troubles


def test_values_are_shown_by_their_path():
    live = {
        "kind": "Thing",
        "data": {"a.b": "x" * 1000},
        "status": {"conditions": [{"type": "Up", "more": 1}]},
    }
    paths = [("self", "data", "a.b"), ("self", "status", "conditions"), ("self", "kind", "x"), ("c", "type")]
    seen = readings(paths, live)
    assert len(seen.pop('self.data["a.b"]')) == LONGEST
    assert seen == {"self.status.conditions": '[{"type": "Up"}]', "self.kind.x": NOT_SET}


@pytest.mark.parametrize("path", [(), ("data",), ("data", "key"), ("metadata",), ("metadata", "annotations")])
def test_no_path_leads_to_a_secrets_data(path):
    secret = {
        "kind": "Secret",
        "data": {"key": "c2VjcmV0"},
        "metadata": {"annotations": {"copy": "c2VjcmV0"}},
    }
    assert list(readings([("self", *path)], secret).values()) == [HIDDEN]


@pytest.mark.parametrize(
    ("status", "trouble"),
    [
        ({"conditions": [{"type": "Ready", "status": "True"}]}, None),
        ({"phase": "Succeeded"}, None),
        ({}, "has not been given a node"),
        (
            {"conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]},
            "cannot be scheduled: no room",
        ),
        (
            {"containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "ErrImagePull"}}}]},
            "waits for its container app: ErrImagePull",
        ),
        (
            {
                "initContainerStatuses": [{"name": "setup", "state": {"terminated": {"exitCode": 3}}}],
                "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "PodInitializing"}}}],
            },
            "has a container setup that exited with 3",
        ),
    ],
)
def test_the_most_telling_trouble_of_a_pod_comes_first(status, trouble):
    assert next(troubles({"spec": {}, "status": status}), None) == trouble
