import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.compositions.cel.templates import Template, TemplateError

VARIABLES = {
    "env": {"TIER": "gold", "ODD": "a: b\n- c"},
    "namespace": {"metadata": {"name": "shop", "namespace": "inner"}},
}


def filled(data):
    return Template(data, "spec", tuple(VARIABLES)).fill(VARIABLES)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("${env.TIER == 'gold' ? 3 : 1}", 3),
        ("${1} ${true} ${1.5} ${env.TIER}", "1 true 1.5 gold"),
        ("${{'a': [1, null]}}", {"a": [1, None]}),
        ("${'}' + \"${\" + r'\\d' + '''}'''}", "}${\\d}"),
        ("$${env.TIER} $$ $ {} ${'$'}", "${env.TIER} $$ $ {} $"),
        ("${env.ODD}", "a: b\n- c"),
        ("${namespace.metadata.name + namespace.metadata.namespace + ' namespace'}", "shopinner namespace"),
        (["${env.?NONE}", "${env.?TIER}", "x${env.?NONE}", "${env.?NONE.orValue(0)}"], ["gold", 0]),
        ({"a": "${env[?'NONE']}", "b": None, "${env.TIER}": {"c": []}}, {"b": None, "gold": {"c": []}}),
        ("${timestamp('2020-01-01T00:00:00Z')}", "2020-01-01T00:00:00Z"),
        ("${string(base64.decode('YQ=='))}", "a"),
    ],
)
def test_expressions_are_filled_in(data, expected):
    assert filled(data) == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"a": ["${HOME}"]}, "spec.a[0] is not valid CEL: unknown variable or function"),
        ("${env.TIER", "has a ${ without its }"),
        ("${}", "is not valid CEL"),
        ({"a": "${env.NONE}"}, "spec.a reads the field 'NONE', which is not set"),
        ("a ${env}", "gives a list, a map or null where text is needed"),
        ("${1.0 / 0.0}", "a value that JSON lacks"),
        ("${b'a'}", "convert it with string()"),
        ("${[env.?TIER]}", "cannot be evaluated"),
        ("${lists.range(9999).map(a, lists.range(9999))}", "too much time or memory"),
        (eval("[" * 70 + "]" * 70), "nested more than 64 levels"),
    ],
)
def test_a_fault_names_its_place_and_no_value(data, cause):
    with pytest.raises(TemplateError, match=re.escape(cause)) as caught:
        filled(data)
    assert "gold" not in str(caught.value)


@given(st.text("${}'\"\\ a\n"), st.text("${}: \n-a"))
def test_escaped_text_and_a_tenants_value_stay_as_they_are(text, value):
    template = Template(text.replace("${", "$${") + " ${env.V}", "spec", ("env",))
    assert template.fill({"env": {"V": value}}) == f"{text} {value}"
