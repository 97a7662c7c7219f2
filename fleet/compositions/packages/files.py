"""The Synthesizer that a Package in a file would keep, for `fleet render` and `fleet diff`."""

from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec.structs import replace

from fleet.compositions.api import SYNTHESIZER
from fleet.compositions.packages.api import PACKAGE, GitSource, Package, PackageSpec, Source
from fleet.compositions.packages.archives import pack
from fleet.compositions.packages.snapshot import Revision, check, synthesizer_spec
from fleet.compositions.packages.sources.cache import SourceCache
from fleet.errors import UserError
from fleet.kube.kinds import Obj
from fleet.kube.schema import parse_strictly


def is_package(obj: Obj) -> bool:
    return (obj["apiVersion"], obj["kind"]) == (PACKAGE.api_version, PACKAGE.kind)


async def synthesizer_of(obj: Obj, sources: SourceCache, folder: Path | None) -> Obj:
    """Raises UserError. With a `folder` in its place, the source is not fetched."""
    try:
        check(spec := parse_strictly(obj, Package).spec)
        if folder:
            spec, archive = _with_folder(spec, folder), pack(folder)
            pinned = synthesizer_spec(spec, Revision("local", sha256(archive).hexdigest()), archive)
        else:
            pinned = synthesizer_spec(spec, await sources.resolve(spec) if spec.remote else None)
    except UserError as error:
        raise UserError(f"Package {obj['metadata']['name']}: {error}") from None
    names = {"apiVersion": SYNTHESIZER.api_version, "kind": SYNTHESIZER.kind}
    return names | {"metadata": {"name": obj["metadata"]["name"]}, "spec": msgspec.to_builtins(pinned)}


def _with_folder(spec: PackageSpec, folder: Path) -> PackageSpec:
    """The folder is the root of the repository if it has the source's path, and else what that path names."""
    if spec.remote is None:
        raise UserError("it has no source for --source to stand in for")
    path = getattr(spec.remote, "path", "").strip("/")
    return replace(spec, source=Source(git=GitSource(path=path if (folder / path).is_dir() else "")))
