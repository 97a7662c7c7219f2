"""Each of these libraries costs a process several megabytes, so none is loaded where it is not used."""

import subprocess
import sys

import pytest

LARGE = {"aiohttp", "cel_expr_python", "cryptography", "google", "numpy", "ray", "rich"}
ACTOR = "actors.runtimes.process, fleet.compositions.controller"


@pytest.mark.parametrize(
    ("modules", "used"),
    [
        ("fleet.cli.run, fleet.compositions.controller", {"aiohttp"}),
        (f"{ACTOR}, actors.coordinator.shell", {"numpy"}),
        (f"{ACTOR}, actors.shard.shell, fleet.engine.manager, fleet.compositions.reconciler", set()),
    ],
    ids=["driver", "coordinator", "shard"],
)
def test_a_process_loads_only_the_large_libraries_that_it_uses(modules, used):
    program = f"import sys; known = set(sys.modules); import {modules}; print(*set(sys.modules) - known)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert LARGE & {name.partition(".")[0] for name in loaded} == used
