import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.kube.duration import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("90s", 90), ("1h30m", 5400), ("1.5h", 5400), (".5s", 0.5), ("-2ms", -0.002), ("+1µs", 1e-6)],
)
def test_go_syntax_is_read(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "5", "s", "1d", "1 s", "1S", "1s\n", "1e3s", "1h-2m", "٣s", "2562048h", "1s" * 99]
)
def test_what_go_refuses_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0s"), (0.25, "250ms"), (10, "10s"), (5400, "1h30m"), (61.5, "1m1.5s")]
)
def test_durations_are_written_briefly(seconds, text):
    assert format_duration(seconds) == text


@given(st.integers(-(10**15), 10**15))
def test_what_is_written_reads_back(nanoseconds):
    assert parse_duration(format_duration(nanoseconds / 10**9)) == nanoseconds / 10**9
