import json
import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st

from fleet.logs import printable

PROGRAM = """
import logging, sys
from fleet.logs import configure

configure("debug", sys.argv[1], "shard-1")
logging.getLogger("urllib3").debug("Authorization: Bearer hunter2")
closed = RuntimeError("unable to perform operation on <TCPTransport closed=True>; the handler is closed")
logging.getLogger("asyncio").error("Fatal error on SSL protocol\\nprotocol: ...", exc_info=closed)
logging.getLogger("fleet.x").debug("tenant %s", "caf\\xe9\\n\\x1b[2Jforged")
try:
    raise ValueError("one\\ntwo\\x07")
except ValueError:
    logging.getLogger("actors.y").exception("failed")
"""


def logged(format):
    result = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", PROGRAM, format], capture_output=True, check=True
    )
    return result.stderr.decode().splitlines()


def test_text_keeps_a_record_on_its_line():
    first, second, *trace = logged("text")
    assert first.endswith(" debug   shard-1: tenant café\\n\\x1b[2Jforged")
    assert second.endswith(" error   shard-1: failed")
    assert trace[-2:] == ["    ValueError: one", "    two\\x07"]


def test_json_is_one_object_a_line():
    first, second = map(json.loads, logged("json"))
    assert first.pop("time").endswith("+00:00")
    message = "tenant café\n\x1b[2Jforged"
    assert first == {"level": "debug", "process": "shard-1", "logger": "fleet.x", "message": message}
    assert "ValueError: one" in second["exception"]


@given(st.text(st.characters()))
def test_any_text_becomes_printable(text):
    assert printable(text).isprintable()
