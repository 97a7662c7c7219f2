"""A kustomization as a synthesizer."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import orjson

from fleet.compositions.shims.tool import objects_in, printed_by
from fleet.errors import UserError
from fleet.kube.documents import parse_documents
from fleet.kube.encoding import NOT_YAML
from fleet.kube.kinds import Obj

FILES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_PRIVATE_USE = range(0x10F000, 0x10FFFE)


def render(directory: Path, inputs: Mapping[str, Obj]) -> list[Obj]:
    """Only a Component can see what it does not list itself, so only a Component gets the inputs."""
    directory = directory.resolve()
    if not _is_component(directory):
        return _build(directory)
    sources = [orjson.dumps(_as_source(key, obj)).decode() for key, obj in inputs.items()]
    stand_ins = _stand_ins("".join(sources))
    with tempfile.TemporaryDirectory(prefix="fleet-kustomize-") as name:
        overlay = Path(name).resolve()
        resources = [f"{number}.json" for number in range(len(inputs))]
        for file, source in zip(resources, sources, strict=True):
            (overlay / file).write_bytes(source.translate(stand_ins).encode())
        kustomization = {"resources": resources, "components": [os.path.relpath(directory, overlay)]}
        (overlay / FILES[0]).write_bytes(orjson.dumps(kustomization))
        built = orjson.dumps(_build(overlay)).decode()
    manifests: list[Obj] = orjson.loads(built.translate({new: old for old, new in stand_ins.items()}))
    return manifests


def _stand_ins(text: str) -> dict[int, int]:
    """Escapes would not help: to print its output, Kustomize itself reads bare JSON as YAML."""
    unused = (code for code in _PRIVATE_USE if chr(code) not in text)
    return dict(zip(map(ord, set(NOT_YAML.findall(text))), unused, strict=False))


def _as_source(key: str, obj: Obj) -> Obj:
    """Its name is one that the Component can know, and the annotation keeps it out of the output."""
    metadata = {
        "name": f"input-{key}",
        "labels": obj["metadata"].get("labels") or {},
        "annotations": {"config.kubernetes.io/local-config": "true"},
    }
    return obj | {"metadata": metadata}


def _is_component(directory: Path) -> bool:
    for file in (directory / name for name in FILES):
        try:
            documents = parse_documents(file.read_bytes(), str(file))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise UserError(f"cannot read {file}: {error.strerror}") from None
        return any(isinstance(each, dict) and each.get("kind") == "Component" for each in documents)
    raise UserError(f"{directory} is not a folder with a {FILES[0]}")


def build_command(directory: Path) -> list[str]:
    return [
        *(["kustomize", "build"] if shutil.which("kustomize") else ["kubectl", "kustomize"]),
        str(directory),
    ]


def _build(directory: Path) -> list[Obj]:
    command = build_command(directory)
    return objects_in(printed_by(command), f"the output of {command[0]}")
