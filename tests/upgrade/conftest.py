import subprocess
import sys

import pytest

from support.fleet import environment

RELEASED = "e3a40f0"


@pytest.fixture(scope="session")
def released(pytestconfig, tmp_path_factory):
    """The environment in which `fleet`, and each process that it starts, is the released code."""
    folder = tmp_path_factory.mktemp(RELEASED)
    archive = subprocess.run(
        ["git", "archive", RELEASED, "fleet", "actors", "bench"],
        cwd=pytestconfig.rootpath,
        capture_output=True,
    )
    assert archive.returncode == 0, f"needs {RELEASED} in the git history: {archive.stderr.decode()}"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    env = {"PYTHONPATH": folder}
    program = "import actors, fleet; print(actors.__file__, fleet.__file__, sep='\\n')"
    found = subprocess.check_output([sys.executable, "-P", "-c", program], env=environment(env), text=True)
    assert found.splitlines() == [str(folder / name / "__init__.py") for name in ("actors", "fleet")]
    return env
