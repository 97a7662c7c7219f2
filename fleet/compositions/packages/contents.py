"""What a source's folder holds: a chart, a kustomization, or else manifests."""

import re
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any, Final

from fleet.compositions.packages.archives import inside
from fleet.compositions.shims.kustomize import FILES
from fleet.errors import UserError
from fleet.kube.documents import SUFFIXES, objects_of, parse_documents
from fleet.kube.kinds import Obj

CHART_ARCHIVE: Final = "chart.tgz"
_LISTS_OF_PATHS: Final = (
    "resources", "bases", "components", "crds", "configurations", "generators", "transformers", "validators",
    "patchesstrategicmerge", "files", "envs", "env", "path",
)  # fmt: skip
_WITH_PATHS: Final = (
    "patches", "patchesjson6902", "replacements", "openapi", "configmapgenerator", "secretgenerator",
)  # fmt: skip
_URL = re.compile(r"://|^git(::|@)|^github\.com[/:]", re.IGNORECASE)


class Form(StrEnum):
    CHART = "a chart"
    KUSTOMIZATION = "a kustomization"
    MANIFESTS = "a folder of manifests"


def locate(root: Path, path: str) -> tuple[Form, Path]:
    """Raises UserError: a path that is missing or empty must never read as an empty output."""
    if not (folder := inside(root, path.strip("/").replace("\0", ""))).is_dir():
        raise UserError(f"the source has no folder {path[:200]!r}")
    if (folder / "Chart.yaml").is_file():
        return Form.CHART, folder
    if _kustomization_in(folder):
        _check_kustomization(root.resolve(), folder, set())
        return Form.KUSTOMIZATION, folder
    if not any(_manifest_files(folder)):
        raise UserError(f"the source has no chart, kustomization, YAML or JSON file in {path[:200] or '.'!r}")
    return Form.MANIFESTS, folder


def manifests_in(folder: Path) -> list[Obj]:
    """Raises UserError."""
    files = sorted(_manifest_files(folder))
    return [obj for file in files for obj in objects_of(file.read_bytes(), str(file.relative_to(folder)))]


def _manifest_files(folder: Path) -> Iterator[Path]:
    for file in folder.rglob("*"):
        hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
        if file.suffix.lower() in SUFFIXES and not hidden and file.is_file():
            yield file


def _kustomization_in(folder: Path) -> Path | None:
    return next((folder / name for name in FILES if (folder / name).is_file()), None)


def _check_kustomization(root: Path, folder: Path, seen: set[Path]) -> None:
    """Kustomize would fetch a remote base, and take one from anywhere on the machine."""
    if folder in seen or (file := _kustomization_in(folder)) is None:
        return
    seen.add(folder)
    name = str(file.relative_to(root))
    for path in _paths(parse_documents(file.read_bytes(), name)):
        if _URL.search(path):
            raise UserError(f"{name} names a URL; only what is in the source itself is pinned")
        if (target := inside(root, str(folder.relative_to(root) / path.replace("\0", "")))).is_dir():
            _check_kustomization(root, target, seen)


def _paths(value: Any, is_path: bool = False) -> Iterator[str]:
    if isinstance(value, str) and is_path and "\n" not in value.strip():
        yield value.strip()
    elif isinstance(value, list):
        for each in value:
            yield from _paths(each, is_path)
    elif isinstance(value, dict):
        for key, each in value.items():
            if key.lower() in _LISTS_OF_PATHS + _WITH_PATHS:
                yield from _paths(each, key.lower() in _LISTS_OF_PATHS)
