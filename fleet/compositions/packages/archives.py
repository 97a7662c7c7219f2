"""Unpacks what a source has sent, and packs a local folder in its place."""

import io
import os
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Final

from fleet.compositions.packages.tools import MAX_BYTES
from fleet.errors import UserError

MAX_FILES: Final = 20_000


def unpack(archive: Path, root: Path) -> None:
    """Raises UserError. Links are made last, so that nothing is written through one."""
    root.mkdir()
    try:
        links = _write_files(archive, root)
        for name, target in links:
            inside(root, name.parent).mkdir(parents=True, exist_ok=True)
            (root / name).symlink_to(target)
        for name, _ in links:
            inside(root, name)
    except (tarfile.TarError, EOFError, zlib.error, ValueError):
        raise UserError("the source is damaged, or no tar archive") from None
    except OSError as error:
        raise UserError(f"the source cannot be unpacked: {error.strerror or error}") from None


def inside(root: Path, path: str | PurePosixPath) -> Path:
    """Where the path leads. Raises UserError if that is out of the root."""
    if not (target := Path(os.path.realpath(root / path))).is_relative_to(os.path.realpath(root)):
        raise UserError(f"{str(path)[:200]!r} leads out of the source")
    return target


def _write_files(archive: Path, root: Path) -> list[tuple[PurePosixPath, str]]:
    links, size = [], 0
    with tarfile.open(archive) as tar:
        for count, member in enumerate(tar, 1):
            name = PurePosixPath(member.name)
            if name.is_absolute() or ".." in name.parts:
                raise UserError(f"{member.name[:200]!r} leads out of the source")
            if (size := size + max(member.size, 0)) > MAX_BYTES or count > MAX_FILES:
                raise _too_large()
            if member.issym():
                links.append((name, member.linkname))
            elif member.isdir():
                (root / name).mkdir(parents=True, exist_ok=True)
            elif member.isreg() and (content := tar.extractfile(member)):
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                with (root / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
            else:
                raise UserError(f"{member.name[:200]!r} is neither a file, a folder nor a symbolic link")
    return links


def pack(folder: Path) -> bytes:
    """Raises UserError."""
    buffer, sizes = io.BytesIO(), list[int]()

    def wanted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        sizes.append(member.size)
        if len(sizes) > MAX_FILES or (member.size and sum(sizes) > MAX_BYTES):
            raise _too_large()
        return None if PurePosixPath(member.name).name == ".git" else member

    try:
        with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
            for entry in sorted(folder.iterdir()):
                tar.add(entry, entry.name, filter=wanted)
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}") from None
    return buffer.getvalue()


def _too_large() -> UserError:
    return UserError(f"the source has more than {MAX_FILES:,} files, or {MAX_BYTES // 2**20} MiB")
