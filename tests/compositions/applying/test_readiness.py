from datetime import UTC, datetime

import pytest

from fleet.compositions.applying.readiness import Check, ready_since, why_not_ready
from fleet.compositions.cel.expression import compile_expression

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LIVE = {
    "metadata": {"generation": 2},
    "status": {
        "observedGeneration": 2,
        "conditions": [
            {"type": "A", "status": "True", "lastTransitionTime": "2021-01-01T00:00:00Z"},
            {"type": "B", "status": "True", "lastTransitionTime": "2022-01-01T01:00:00+01:00"},
            {"type": "C", "status": "False", "lastTransitionTime": "2023-01-01T00:00:00Z"},
            {"type": "D", "status": "True", "lastTransitionTime": "yesterday"},
            {"type": "E", "status": "True"},
        ],
    },
}


def checks(*texts):
    return [Check(f"check-{index}", compile_expression(text)) for index, text in enumerate(texts)]


def condition(name):
    return f"self.status.conditions.filter(c, c.type == '{name}')"


@pytest.mark.parametrize(
    ("texts", "year"),
    [
        ([], 2030),
        (["true"], 2030),
        ([condition("A"), "true"], 2021),
        ([condition("B"), condition("A")], 2022),
        (["self.status.conditions"], 2022),
        ([condition("D"), condition("E")], 2030),
    ],
)
def test_ready_since_the_latest_transition_or_now(texts, year):
    assert ready_since(checks(*texts), LIVE, NOW) == datetime(year, 1, 1, tzinfo=UTC)
    assert why_not_ready(checks(*texts), LIVE) == ""


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("false", "is false"),
        ("1", "is neither a boolean nor a list"),
        (condition("C"), 'finds no condition with status "True"'),
        ("[true]", 'finds no condition with status "True"'),
        ("self.spec.replicas > 0", "reads the field 'spec', which is not set"),
    ],
)
def test_every_check_must_pass(text, reason):
    assert ready_since(checks("true", text), LIVE, NOW) is None
    assert why_not_ready(checks("true", text), LIVE) == f"check-1 {reason}"


def test_a_status_that_lags_holds_back_checks_only():
    lagging = {**LIVE, "metadata": {"generation": 3}}
    assert ready_since(checks("true"), lagging, NOW) is None
    assert "observedGeneration" in why_not_ready(checks("true"), lagging)
    assert ready_since([], lagging, NOW) == NOW


@pytest.mark.parametrize("status", [None, "Up", {"observedGeneration": "5f7c"}])
def test_a_status_without_a_numeric_generation_does_not_lag(status):
    assert ready_since(checks("true"), {"metadata": {"generation": 3}, "status": status}, NOW) == NOW
