from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.compositions.rollouts.freeze import freeze_of
from fleet.compositions.rollouts.record import record_name
from fleet.compositions.rollouts.rings import ring_of
from fleet.compositions.rollouts.settings import settings_of
from fleet.compositions.synthesis.scheduling import HoldCause
from support.waves import settings


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("1,10%,50%,100%", [1, 100, 500, 1000]),
        (" 1, 10 % ,\r\n", [1, 100, 1000]),
        ("0.01%,5000", [1, 1000, 1000]),
        ("100%", [1000]),
    ],
)
def test_the_last_wave_is_everyone(text, sizes):
    assert [wave.at_least(1000) for wave in settings_of(settings(rollout=text)).waves] == sizes


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("rollout", "", "neither a number"),
        ("rollout", "0,100%", "cannot be empty"),
        ("rollout", "1,,5", "neither a number"),
        ("rollout", "101%", "neither a number"),
        ("rollout", "0.5", "neither a number"),
        ("rollout", "25%,25%", "must rise"),
        ("rollout", "100%,1", "no wave can follow"),
        ("rollout", ",".join(map(str, range(1, 60))), "50 waves at most"),
        ("rollout_soak", "5", "not a duration"),
        ("rollout_soak", "", "not a duration"),
        ("rollout_soak", "-1s", "negative"),
        ("rollout_sok", "1h", "no such setting"),
        ("rollout_deadline", "0", "longer than zero"),
        ("rollout_max_failures", "-1", "neither a number"),
    ],
)
def test_a_setting_that_does_not_parse_is_named(name, text, problem):
    said = settings_of(settings(**{"rollout": "1", name: text})).problem
    assert said.startswith(f"fleet.reconciler/{name.replace('_', '-')}: ") and problem in said


@pytest.mark.parametrize(
    ("text", "time", "frozen"),
    [
        ("True ", "2025-01-06T12:00", True),
        ("false", "2025-01-06T12:00", False),
        ("outside Mon-Fri 09:00-17:00 Europe/Berlin", "2025-01-06T07:59", True),
        ("outside Mon-Fri 09:00-17:00 Europe/Berlin", "2025-01-06T08:00", False),
        ("outside Mon-Fri 09:00-17:00 Europe/Berlin", "2025-01-06T16:00", True),
        ("outside Mon-Fri 09:00-17:00 Europe/Berlin", "2025-07-07T07:00", False),
        ("outside Mon-Fri 09:00-17:00 Europe/Berlin", "2025-01-11T12:00", True),
        ("Outside  sunday 22:00 - 2:00 utc\n", "2025-01-06T01:59", False),
        ("outside Sun 22:00-02:00 UTC", "2025-01-05T01:59", True),
        ("outside Fri-Mon 00:00-24:00 UTC", "2025-01-05T23:59", False),
        ("outside Mon, Wed 09:00-10:00; Tue 11:00-12:00 UTC", "2025-01-07T11:30", False),
        ("outside Mon, Wed 09:00-10:00; Tue 11:00-12:00 UTC", "2025-01-07T09:30", True),
    ],
)
def test_a_window_follows_its_zone_s_clock(text, time, frozen):
    hold = freeze_of("it", text, datetime.fromisoformat(time).replace(tzinfo=UTC))
    assert (hold and hold.why) == (HoldCause.FROZEN if frozen else None)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "not true, false or a window"),
        ("no", "not true, false or a window"),
        ("outside Mon-Fri 09:00-17:00", "must end in a time zone"),
        ("outside Mon 09:00-17:00 Mars/Olympus", "must end in a time zone"),
        ("outside Mo 09:00-17:00 UTC", "not a day"),
        ("outside Mon 09:00-25:00 UTC", "not a time of day"),
        ("outside Mon 09:00-09:00 UTC", "no span of time"),
        ("outside UTC", "not days and hours"),
        ("false" + " " * 600, "longer than 512"),
    ],
)
def test_a_freeze_that_does_not_parse_holds(text, problem):
    hold = freeze_of("Namespace shop", text, datetime.now(UTC))
    assert hold.why is HoldCause.INVALID and problem in hold.message


@given(st.text("0159%,.:;- monUTC/s", max_size=30))
def test_no_text_raises(text):
    assert freeze_of("it", f"outside {text}", datetime(2025, 1, 1, tzinfo=UTC))
    assert settings_of(settings(rollout=text, rollout_soak=text)).waves[-1].at_least(7) == 7


def test_the_longest_names_get_records_of_their_own():
    names = {record_name("a." * 126 + last) for last in "ab"}
    assert len(names) == 2 and all(len(name) <= 253 and ".-" not in name for name in names)


def test_a_wave_can_be_a_ring():
    found = settings_of(
        settings(rollout="ring=Canary & tier in (a, b), 10%, ring!=prod", rollout_on_failure="Undo")
    )
    assert (found.problem, found.undoes, len(found.waves)) == ("", True, 4)
    assert found.rings == ("ring=Canary&tier in (a,b)", "ring!=prod")
    assert ring_of(found.rings, [{"tier": "a"}, {}, {"ring": "Canary"}]) == 0
    assert ring_of(found.rings, [{"tier": "a"}, {}, {"ring": "canary"}]) == 1
    assert ring_of(found.rings, [{}, {}, {"ring": "prod"}]) == ring_of(found.rings, None) == 2
    assert "neither a number" in settings_of(settings(rollout="canary,100%")).problem
