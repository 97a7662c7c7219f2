"""Container images in a store of buildah's, which needs no engine."""

import json
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fleet.local.binaries import cache_folder

CACHE = cache_folder() / "test-deploy"
BUILDAH = ["buildah", "--root", CACHE / "images", "--runroot", CACHE / "run", "--storage-driver", "overlay"]


def buildah(*arguments):
    done = subprocess.run([*BUILDAH, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, f"buildah {arguments[0]}: {done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout.strip()


def exists(name):
    return subprocess.run([*BUILDAH, "inspect", "--type=image", name], capture_output=True).returncode == 0


@dataclass(frozen=True)
class Image:
    root: Path
    config: dict
    """Its Entrypoint, Cmd, Env, User and WorkingDir."""


@cache
def mounted(name):
    """None if the store has no such image."""
    if not exists(name):
        return None
    config = json.loads(buildah("inspect", "--type=image", name))["OCIv1"]["config"]
    return Image(Path(buildah("mount", buildah("from", "--pull=never", name))), config)
