import json
import subprocess
import sys
from pathlib import Path

import pytest

TENANTS = "tenant,weight,shard\na,6,0\nb,3,0\nc,2,1\nd,4,3\ne,1.5,\n"


def place(content, *flags):
    command = [Path(sys.executable).with_name("fleet"), "place", "-", *flags]
    return subprocess.run(command, input=content, capture_output=True, text=True, check=False)


def test_json_has_the_plan_its_moves_and_the_loads():
    assert json.loads(place(TENANTS, "--shards", "3", "-o", "json").stdout) == {
        "assignment": {"a": 0, "b": 1, "c": 1, "d": 2, "e": 2},
        "moves": [
            {"tenant": "b", "weight": 3, "from": 0, "to": 1},
            {"tenant": "d", "weight": 4, "from": 3, "to": 2},
        ],
        "loads_before": [9, 2, 0, 4],
        "loads": [6, 5, 5.5],
    }


def test_text_shows_the_same_and_cannot_steer_the_terminal():
    output = place(TENANTS.replace("\nd,", "\n[red]\x1bd,"), "--shards", "3").stdout
    lines = [line.split() for line in output.splitlines()]
    assert [r"[red]\x1bd", "4", "3", "2"] in lines
    assert ["0", "9", "6"] in lines
    assert ["3", "4", "removed"] in lines
    assert output.endswith("2 stay, 2 move, 1 new. Spread: 0.18.\n")


def test_a_file_without_tenants_is_an_empty_plan():
    assert place("tenant,weight\n", "--shards", "2").stdout.endswith("0 stay, 0 move, 0 new. Spread: 0.00.\n")


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (TENANTS + "a,1,0", ["--shards=3"], "line 7: duplicate tenant 'a'"),
        (TENANTS, ["--shards=0"], "--shards"),
        (TENANTS, ["--shards=3", "--threshold=nan"], "--threshold"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(content, flags, message):
    done = place(content, *flags)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
