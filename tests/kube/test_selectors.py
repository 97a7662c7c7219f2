import pytest

from fleet.errors import UserError
from fleet.kube.errors import Invalid
from fleet.kube.kinds import CONFIG_MAP
from fleet.kube.selectors import parse_selector, selector_in
from support.samples import config_map

LABELS = [{}, {"a": ""}, {"a": "1"}, {"a": "20", "b": "x"}, {"a": "in", "example.com/c": "y"}]
SELECTORS = [
    *("", " ", "a", "!a", "! a", "a=", "a=1", "a == 1", "a!=1", "a!=", "a=in", "a>1", "a<20", "a,b", "a=,!b"),
    *(
        "a in (1, 20)",
        "a notin(1)",
        "a in ()",
        "a in (1,)",
        "a in (1),b notin (x,y)",
        "example.com/c=y",
        "in",
    ),
    *("a,", ",a", "a b", "=1", "a=1=2", "a in 1", "a in (1", "a in (1 2)", "a>x", "a>", "!a=1", "a=-", "-a"),
    *("a/b/c", "/a", "Example.com/c", "a=" + "x" * 64, "x" * 64, "a=é", "a=1;b", "a>-1", "a>" + "9" * 19),
]


async def test_selectors_mean_what_they_mean_to_the_server(client, namespace):
    for number, labels in enumerate(LABELS):
        await client.create(CONFIG_MAP, config_map(namespace, str(number), labels))

    async def by_server(text):
        fields = "metadata.name!=kube-root-ca.crt"
        items = await client.items(CONFIG_MAP, namespace=namespace, labels=text, fields=fields)
        return [item["metadata"].get("labels", {}) for item in items]

    for text in SELECTORS:
        try:
            expected = await by_server(text)
        except Invalid:
            with pytest.raises(ValueError, match=r"label|number"):
                parse_selector(text)
        else:
            selector = parse_selector(text)
            assert [labels for labels in LABELS if selector.matches(labels)] == expected, text
            assert await by_server(str(selector)) == expected, text


def test_a_selector_has_a_longest_length():
    with pytest.raises(ValueError, match="at most"):
        parse_selector("a," * 10_000 + "a")


@pytest.mark.parametrize(
    "given", [{"matchLabels": {}}, {"matchLabels": {"plan": None}}, {"matchExpressions": []}]
)
def test_only_an_empty_selector_selects_everything(given):
    assert selector_in({}, "spec.namespaces").matches({})
    with pytest.raises(UserError, match=r"spec\.namespaces"):
        selector_in(given, "spec.namespaces")
