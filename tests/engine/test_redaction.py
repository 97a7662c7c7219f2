import base64
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.engine.redaction import BLANK, Redactor, secret_values

TOKEN = b"Zq8Kx3Vw9Jh2Lm5Np7Rt4Ys6Bc1Df0Gk"


def redact(text, secrets):
    return Redactor(secrets).head(text, len(text))


def test_the_values_of_a_malformed_secret_count_too():
    secret = {"kind": "Secret", "data": "not base64", "stringData": {"a": [1, {"b": "nested"}]}}
    assert secret_values([secret]) == [b"1", b"nested", b"not base64"]


def test_values_come_from_secrets_only():
    secret = {"apiVersion": "v1", "kind": "Secret", "data": {"a": "eA==", "b": "", "c": "eA=="}}
    inputs = [
        secret,
        {**secret, "data": None, "stringData": {"d": "y"}},
        {"kind": "ConfigMap", "data": {"e": "z"}},
    ]
    assert secret_values(inputs) == [b"x", b"y"]


@pytest.mark.parametrize("secret", [b"pw1", b"hunter2\n", b'q"\\\tz', "pässwörd".encode(), TOKEN])
def test_plain_encoded_and_escaped_forms_are_blanked(secret):
    text = secret.decode()
    for form in (
        text,
        text.strip(),
        base64.b64encode(secret).decode(),
        json.dumps(text)[1:-1],
        repr(secret)[2:-1],
    ):
        assert redact(f"<{form}>", [secret]) == f"<{BLANK}>"


@pytest.mark.parametrize("prefix", [b"", b"u:", b"user:", b"me:", b"usr:"])
def test_base64_of_a_longer_text_is_blanked(prefix):
    shown = redact(base64.b64encode(prefix + TOKEN + b"@host").decode(), [TOKEN])
    assert BLANK in shown
    assert len(shown.replace(BLANK, "")) <= 16


def test_a_secret_that_the_program_cut_or_indented_is_blanked():
    assert redact(f"bad: {TOKEN[:20].decode()}...", [TOKEN]) == f"bad: {BLANK}..."
    assert redact(f"  {TOKEN.decode()}\n  lastline\n", [TOKEN + b"\nlastline\n"]).split() == [BLANK, BLANK]


@given(st.integers(1, 60), st.sampled_from([TOKEN, TOKEN[:7]]), st.booleans())
def test_no_cut_shows_a_part_of_a_secret(limit, secret, encoded):
    data = b"-" * 10 + (base64.b64encode(secret) if encoded else secret) + b"-" * 10
    redactor = Redactor([secret])
    for shown in (redactor.head(data.decode(), limit), redactor.tail(data, limit)):
        assert set(shown.replace(BLANK, "")) <= set("-.")


def test_the_end_of_a_secret_longer_than_the_excerpt_is_blanked():
    secret = random.Random(0).randbytes(100_001).hex().encode()
    for form in (secret, base64.b64encode(secret)):
        shown = Redactor([secret]).tail(form + b" failed", 1000)
        assert shown.endswith(f"{BLANK} failed")
        assert len(shown) < len(f"...{BLANK} failed") + 12


def test_text_is_withheld_when_there_is_too_much_to_look_for():
    assert redact("anything", [b"%d" % n for n in range(5000)]) == BLANK


def test_other_text_stays_but_cannot_steer_a_terminal():
    assert redact("\x1b[31mred\x1b[0m\x07\r\n\tnäxt\u202e", [TOKEN]) == "red\n\tnäxt"


@pytest.mark.parametrize("secret", ["a", "1", "id", "val"])
def test_a_short_secret_is_blanked_only_where_it_stands_by_itself(secret):
    words = "invalid value: 10.0.0.1 in web-1, data-a and uid 1a"
    assert redact(words, [secret.encode()]) == words
    for text in ("{}", "bad password {}.", "pw={}&", "b'{}'", "u:{}@db", "one\\n{}", "pw%3D{}", "\\u003d{}"):
        assert redact(text.format(secret), [secret.encode()]) == text.format(BLANK)
    assert redact(f"\x1b[1;31m{secret}\x1b[0m", [secret.encode()]) == BLANK


def test_a_redactor_learns_from_manifests_of_any_shape_and_size():
    redactor = Redactor(bounded=False)
    redactor.learn({"kind": "Secret", "data": "junk", "stringData": {"a": None, "b": 4711, "c": "\ud800"}})
    assert redactor.blank("None 4711 raw!\x07") == f"None {BLANK} raw!\x07"
    redactor.learn({"kind": "Secret", "data": {"a": b"raw!"}, "stringData": {"b": "x" * 300_000}})
    assert redactor.blank("None 4711 raw!") == f"None {BLANK} {BLANK}"


@pytest.mark.parametrize("start", range(0, 180, 7))
def test_a_long_error_keeps_both_ends_and_no_part_of_a_secret_at_either_cut(start):
    text = "subject " + "-" * start + "QWERTYUIOPASDFGHJKLZ" + "-" * (180 - start) + " cause"
    shown = Redactor([b"QWERTYUIOPASDFGHJKLZ"]).ends(text, 100)
    assert shown.startswith("subject ") and shown.endswith(" cause") and shown.islower()


@pytest.mark.parametrize(
    ("file", "password"),
    [
        (b'db:\n  password: "Tr0ub,4dor"\n', "Tr0ub,4dor"),
        (b"db:\n  password: my pass 99\n", "my pass 99"),
        (b'{"db":{"bad":true,"password":"hunter2abc"}}', "hunter2abc"),
        (b"users: [s3cr]", "s3cr"),
    ],
)
def test_a_short_string_of_a_values_file_is_blanked_however_it_is_written(file, password):
    assert Redactor([file]).blank(f"it is true ({password})") == "it is true ([redacted])"
