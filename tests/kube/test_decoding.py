import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.kube.decoding import KEPT_DEPTH, LineDecoder, ListDecoder, decode

TEXT = st.sampled_from(["items", '"items":[', "]}", "},{", "\\", "é😀", "\n", ""])
VALUES = st.recursive(
    TEXT | st.integers(0, 99),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=6,
)
ITEMS = st.lists(st.dictionaries(TEXT, VALUES, max_size=3), max_size=4)


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def read_list(data, size):
    decoder = ListDecoder()
    return [item for piece in [*pieces(data, size), b""] for item in decoder.feed(piece)], decoder.version()


@given(ITEMS, st.integers(1, 40), st.booleans(), st.sampled_from([None, 2]))
def test_a_list_reads_the_same_however_it_is_split(items, size, items_first, indent):
    parts = [("metadata", {"resourceVersion": "7"}), ("items", items)]
    data = json.dumps(dict(parts[::-1] if items_first else parts), ensure_ascii=False, indent=indent).encode()
    assert read_list(data, size) == (items, 7)


def test_a_list_that_is_cut_anywhere_is_not_whole():
    data = b'{"metadata":{"resourceVersion":"7"},"items":[{"a":[1]},{"b":"]}"}]}'
    for end in range(len(data)):
        with pytest.raises(ValueError, match=r"whole|cut short"):
            read_list(data[:end], 5)


def test_items_come_before_the_list_ends_and_may_be_null():
    assert list(ListDecoder().feed(b'{"items":[{"a":1},{"b"')) == [{"a": 1}]
    assert read_list(b'{"metadata":{},"items":null}', 3) == ([], 0)


@given(ITEMS, st.integers(1, 40))
def test_lines_read_the_same_however_they_are_split(events, size):
    data = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events).encode()
    decoder = LineDecoder()
    assert [event for piece in pieces(data, size) for event in decoder.feed(piece)] == events


def test_only_the_depths_of_a_very_deep_object_are_lost():
    def nested(depth, inner):
        return b'{"a":"[\\"","deep":' + b"[" * depth + inner + b"]" * depth + b',"z":1}'

    deep, kept = nested(9000, b'"]"'), json.loads(nested(KEPT_DEPTH - 1, b"null"))
    assert decode(deep) == kept
    assert read_list(b'{"items":[' + deep + b',{"b":2}]}', 1000) == ([kept, {"b": 2}], 0)
