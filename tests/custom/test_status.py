from datetime import UTC, datetime

import pytest

from fleet.custom.errors import Misuse
from fleet.custom.model import status_fields
from fleet.custom.status import Draft, merge_patch
from fleet.rivven.api import RivvenCluster

THEN, NOW = "2020-01-01T00:00:00Z", datetime(2021, 1, 1, tzinfo=UTC)


def draft(**stored):
    return Draft(status_fields(RivvenCluster), stored, keeps_empty=True)


def test_a_patch_has_only_what_differs():
    old = {"same": [1], "gone": 1, "map": {"same": 1, "gone": 1}, "list": [1]}
    new = {"same": [1], "map": {"same": 1, "new": 0}, "list": [1, 2]}
    assert merge_patch(old, new) == {"gone": None, "map": {"gone": None, "new": 0}, "list": [1, 2]}


def test_a_condition_keeps_its_time_until_its_status_changes_and_others_stay():
    ready = {"type": "Ready", "status": "True", "message": "a"}
    theirs = {"type": "Theirs", "status": "False"}
    status = draft(conditions=[ready | {"lastTransitionTime": THEN}, theirs])
    status.set_condition(ready | {"status": "False"}, NOW)
    assert status.patch()["conditions"][0]["lastTransitionTime"] == "2021-01-01T00:00:00Z"
    status.set_condition(ready | {"message": "b"}, NOW)
    assert status.patch() == {"conditions": [ready | {"message": "b", "lastTransitionTime": THEN}, theirs]}
    status.set_condition(ready, NOW)
    assert status.patch() == {}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("readyReplicas", 1, "has no field readyReplicas; it has: phase"), ("phase", object(), "not JSON")],
)
def test_a_field_that_cannot_be_stored_is_refused(name, value, message):
    with pytest.raises(Misuse, match=message):
        draft().set(name, value)
