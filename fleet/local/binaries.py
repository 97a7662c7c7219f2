"""Where the control plane's programs come from."""

import fcntl
import logging
import os
import platform
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from fleet.errors import UserError
from fleet.logs import last_line
from fleet.processes.reaper import ProcessReaper

log = logging.getLogger(__name__)

_NEWEST = "1.34.3"
KUBERNETES = os.environ.get("EMBEDDED_KUBERNETES") or _NEWEST
ETCD = "3.4.16"
PACKAGES = (f"kubernetes-server=={KUBERNETES}", f"kubernetes-client=={_NEWEST}", f"etcd=={ETCD}")
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
PLATFORMS = {("Linux", "x86_64"), ("Linux", "aarch64"), ("Darwin", "x86_64"), ("Darwin", "arm64")}

_OTHER_WAYS = "name a folder that holds them with --binaries, or use `fleet run` on an existing cluster"


def locate(folder: Path | None = None) -> Path:
    """The folder that holds the programs: the one given, or the user's cache, filled on first use."""
    if folder is None:
        return _fetch()
    missing = [name for name in PROGRAMS if not shutil.which(name, path=folder.absolute())]
    if missing:
        raise UserError(f"{folder} has no executable {', '.join(missing)}: add them, or leave --binaries out")
    return folder.absolute()


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "fleet"


def _fetch() -> Path:
    system, machine = platform.system(), platform.machine()
    if (system, machine) not in PLATFORMS:
        raise UserError(f"etcd and Kubernetes cannot be fetched for {system} on {machine}: {_OTHER_WAYS}")
    return cached(f"kubernetes-{KUBERNETES}-etcd-{ETCD}", PROGRAMS, _download)


def cached(name: str, programs: Sequence[str], download: Callable[[Path, ProcessReaper], None]) -> Path:
    """The folder with the programs. The first time, `download` fills `prefix/bin` in an empty folder."""
    prefix = cache_folder() / f"{name}-{platform.system().lower()}-{platform.machine()}"
    if _complete(prefix, programs):
        return prefix / "bin"
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _complete(prefix, programs):
                _install(prefix, lock.fileno(), download)
    except OSError as error:
        raise UserError(
            f"cannot write to {prefix.parent} ({error.strerror}): set XDG_CACHE_HOME to a folder of yours"
        ) from error
    return prefix / "bin"


def from_conda_forge(packages: Sequence[str], staging: Path, reaper: ProcessReaper) -> str:
    """Why the packages could not be installed in `staging`, if they could not."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("download.py")), str(staging), *packages]
    return last_line(staging / "log") if reaper.spawn(command, staging / "log").wait() else ""


def _download(staging: Path, reaper: ProcessReaper) -> None:
    log.info("Fetching Kubernetes %s and etcd %s into %s (150 MB, once)", KUBERNETES, ETCD, staging.parent)
    if fault := from_conda_forge(PACKAGES, staging, reaper):
        raise UserError(
            f"cannot fetch etcd and Kubernetes from conda-forge ({fault}): check the network, {_OTHER_WAYS}"
        )


def _complete(prefix: Path, programs: Sequence[str]) -> bool:
    return all((prefix / "bin" / name).is_file() for name in programs)


def _install(prefix: Path, lock: int, download: Callable[[Path, ProcessReaper], None]) -> None:
    """The prefix appears by one rename, so an interrupted fetch is never taken for a finished one."""
    staging = prefix.parent / "staging"
    for remains in (staging, prefix):
        shutil.rmtree(remains, ignore_errors=True)
    staging.mkdir()
    try:
        with ProcessReaper(lock=lock) as reaper:
            download(staging, reaper)
        (staging / "prefix").rename(prefix)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
