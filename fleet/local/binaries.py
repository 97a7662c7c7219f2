"""Where the control plane's programs come from."""

import fcntl
import logging
import os
import platform
import shutil
import sys
from pathlib import Path

from fleet.errors import UserError
from fleet.local.tether import Tether, last_line

log = logging.getLogger(__name__)

KUBERNETES = "1.34.3"
ETCD = "3.4.16"
PACKAGES = (f"kubernetes-server=={KUBERNETES}", f"kubernetes-client=={KUBERNETES}", f"etcd=={ETCD}")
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
    prefix = cache_folder() / f"kubernetes-{KUBERNETES}-etcd-{ETCD}-{system.lower()}-{machine}"
    if _complete(prefix):
        return prefix / "bin"
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _complete(prefix):
                _install(prefix, lock.fileno())
    except OSError as error:
        raise UserError(
            f"cannot write to {prefix.parent} ({error.strerror}): set XDG_CACHE_HOME to a folder of yours"
        ) from error
    return prefix / "bin"


def _complete(prefix: Path) -> bool:
    return all((prefix / "bin" / name).is_file() for name in PROGRAMS)


def _install(prefix: Path, lock: int) -> None:
    """The prefix appears by one rename, so an interrupted fetch is never taken for a finished one."""
    log.info("Fetching Kubernetes %s and etcd %s into %s (150 MB, once)", KUBERNETES, ETCD, prefix.parent)
    staging = prefix.parent / "staging"
    for remains in (staging, prefix):
        shutil.rmtree(remains, ignore_errors=True)
    staging.mkdir()
    try:
        with Tether(lock) as tether:
            command = [
                sys.executable,
                "-P",
                str(Path(__file__).with_name("download.py")),
                str(staging),
                *PACKAGES,
            ]
            if tether.spawn(command, staging / "log").wait() != 0:
                raise UserError(
                    f"cannot fetch etcd and Kubernetes from conda-forge ({last_line(staging / 'log')}): "
                    f"check the network, {_OTHER_WAYS}"
                )
        (staging / "prefix").rename(prefix)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
