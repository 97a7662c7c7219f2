import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.kube.errors import WAY_OUT, from_status

texts = st.lists(st.sampled_from([*'a"\\{}[]()', ": ", ", ", "Invalid value: "]), max_size=4).map("".join)
values = st.recursive(texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=5)


def said(message):
    return str(from_status({"code": 422, "message": message}))


@given(values)
def test_a_long_value_goes_whole_and_every_cause_stays(value):
    form = '[a: Invalid value: %s: too odd, b: Invalid value: "x": too short, c: Duplicate value: %s]'
    assert said(form % ((json.dumps([value, "x" * 200]),) * 2)) == form % ("...", "...")


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            f'a: Invalid value: core.Spec{{Name:"{"x" * 200}", B:(*int)(nil)}}: field is immutable',
            f"a: Invalid value: ...: field is immutable; {WAY_OUT}",
        ),
        ('roleRef: Invalid value: "a": cannot change roleRef', f"%s; {WAY_OUT}"),
        ('Job "immutable" is invalid: a: Required value', "%s"),
        (f"a: Invalid value: {{{'x' * 200}: never closed", "%s"),
    ],
)
def test_an_immutable_field_names_the_way_out(message, shown):
    assert said(message) == shown.replace("%s", message)
