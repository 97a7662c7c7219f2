"""The source files that a reader must open to follow one new composition from its event to Ready.

To list them, with their functions: `pytest -s tests/compositions/test_trace.py`
"""

import sys
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import fleet
from fleet.engine.settings import Settings
from support.tenant import config_map, idle

SOURCE = Path(fleet.__file__).parent
MOST_FILES = 111
"""A few more than it takes, since a timer that fires meanwhile adds its own. Lower it as the way shortens."""


@contextmanager
def traced():
    """Yields the functions of Fleet that have run meanwhile, by file."""
    called, functions = set(), defaultdict(set)
    sys.setprofile(lambda frame, event, _: called.add(frame.f_code))
    try:
        yield functions
    finally:
        sys.setprofile(None)
    for code in called:
        if (path := Path(code.co_filename)).is_relative_to(SOURCE):
            functions[str(path.relative_to(SOURCE))].add(code.co_qualname.partition(".<locals>")[0])


async def test_a_new_composition_passes_through_few_files(tenant):
    async def converge(name):
        await tenant.composition(name)
        await tenant.reaches(name)
        await idle(engine)

    for name in ("first", "traced"):
        await tenant.synthesizer(name, [config_map(f"{name}-{number}") for number in range(3)])
    async with tenant.shard(settings=Settings()) as engine:
        await converge("first")  # Discovery, the first watches and the connections serve all that follow.
        with traced() as functions:
            await converge("traced")
    for path, names in sorted(functions.items()):
        print(f"{path}: {', '.join(sorted(names))}")
    print(f"{len(functions)} files, {sum(map(len, functions.values()))} functions")
    assert {"kube/watch.py", "engine/workqueue.py", "compositions/reconciler.py"} <= functions.keys()
    assert len(functions) <= MOST_FILES
