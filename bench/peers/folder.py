"""The folder with the peers: `PROJECT/PROGRAM` for each program, and `PROJECT/crds` with YAML files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fleet.kube.documents import read_objects
from fleet.kube.kinds import CRD, Kind, Obj

_MODULE = re.compile(rb"\nmod\t[!-~]+\t([!-~]+)\t")
"""The line for the main module in the build information of a Go program."""


class Lacking(Exception):
    """A peer cannot be raced. The message names the files that are missing."""


class Installed(NamedTuple):
    programs: list[Path]
    crds: list[Obj]


def find(folder: Path | None, project: str, programs: Sequence[str], kinds: Sequence[Kind]) -> Installed:
    if folder is None:
        files = ", ".join(f"{project}/{name}" for name in programs)
        raise Lacking(f"--peers names no folder with {files} and {project}/crds")
    paths, definitions = [folder / project / name for name in programs], folder / project / "crds"
    missing = [
        f"the program {path.name}" for path in paths if not (path.is_file() and os.access(path, os.X_OK))
    ]
    objects = read_objects(definitions) if definitions.is_dir() and any(definitions.iterdir()) else []
    crds = {obj["metadata"]["name"]: obj for obj in objects if obj["kind"] == CRD.kind}
    if absent := [kind.resource for kind in kinds if kind.resource not in crds]:
        missing.append(f"in crds the CRD of {', '.join(absent)}")
    if missing:
        raise Lacking(f"{folder / project} lacks {' and '.join(missing)}")
    return Installed(paths, list(crds.values()))


def described(program: Path, flags: Sequence[str]) -> str:
    """These programs have no common flag that prints their version."""
    found = _MODULE.search(program.read_bytes())
    return " ".join([program.name, found[1].decode() if found else "(unknown version)", *flags])
