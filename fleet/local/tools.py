"""Programs beside the control plane's, fetched into the user's cache on first use."""

import logging
import shutil
import struct
from pathlib import Path

from fleet.errors import UserError
from fleet.local.binaries import cached, from_conda_forge
from fleet.logs import last_line
from fleet.processes.reaper import ProcessReaper

log = logging.getLogger(__name__)

_INTERPRETER = 3
"""The type of the ELF segment that names a dynamic loader."""

# With package lists of its own, apt needs no root and installs nothing.
_FROM_APT = """
set -e
cd "$0"
program=$1 package=$2
if ! apt-get download "$package"; then
  mkdir -p lists/partial
  set -- -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD"
  apt-get "$@" update
  apt-get "$@" download "$package"
fi
dpkg-deb --extract "$package"_*.deb package
mkdir -p prefix/bin
find package -type f -path "*bin/$program" -exec cp {} prefix/bin ';'
test -x "prefix/bin/$program"
"""

# A browser needs many libraries. Those that the machine lacks are unpacked beside it.
_CHROMIUM_FROM_APT = """
set -e
cd "$0"
mkdir -p lists/partial archives/partial prefix/bin
set -- -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "Dir::Cache::Archives=$PWD/archives"
apt-get "$@" update
apt-get "$@" -o Debug::NoLocking=1 install --yes --download-only --reinstall --no-install-recommends \\
  chromium-headless-shell chromium-common fonts-dejavu-core
for package in archives/*.deb; do dpkg-deb --extract "$package" prefix/root; done
echo '<fontconfig><dir prefix="relative">root/usr/share/fonts</dir></fontconfig>' > prefix/fonts.conf
cat > prefix/bin/chromium <<'END'
#!/bin/sh
prefix=$(dirname "$0")/..
for folder in "$prefix"/root/lib/*-linux-* "$prefix"/root/usr/lib/*-linux-* \\
  "$prefix"/root/usr/lib/*-linux-*/pulseaudio; do
  export LD_LIBRARY_PATH="$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
[ -e /etc/fonts/fonts.conf ] || export FONTCONFIG_FILE="$prefix/fonts.conf"
exec "$prefix/root/usr/lib/chromium/chromium-headless-shell" "$@"
END
chmod +x prefix/bin/chromium
prefix/bin/chromium --version
"""
_BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


def helm() -> Path:
    return conda_program("helm", "kubernetes-helm", "3.19.0")


def bubblewrap() -> Path:
    return conda_program("bwrap", "bubblewrap", "0.11.1")


def conda_program(program: str, package: str, version: str) -> Path:
    def download(staging: Path, reaper: ProcessReaper) -> None:
        log.info("Fetching %s %s into %s (once)", package, version, staging.parent)
        if fault := from_conda_forge([f"{package}=={version}"], staging, reaper):
            raise UserError(f"cannot fetch {package} from conda-forge ({fault}): check the network")

    return cached(f"{package}-{version}", [program], download) / program


def static_busybox() -> Path:
    """The machine's own if it needs no libraries, else the distribution's: conda-forge has none."""
    if (own := shutil.which("busybox")) and _is_static(Path(own)):
        return Path(own)
    return apt_program("busybox", "busybox-static", "a statically linked busybox")


def chromium() -> Path:
    """The machine's own, else Debian's: conda-forge has none."""
    if own := next(filter(None, map(shutil.which, _BROWSERS)), None):
        return Path(own)
    return apt_program("chromium", "chromium-headless-shell", "chromium", _CHROMIUM_FROM_APT)


def apt_program(program: str, package: str, instead: str, script: str = _FROM_APT) -> Path:
    """`instead` is what the user is asked to put on the PATH if this fails."""

    def download(staging: Path, reaper: ProcessReaper) -> None:
        log.info("Fetching %s with apt into %s (once)", package, staging.parent)
        command = ["/bin/sh", "-c", script, str(staging), program, package]
        if reaper.spawn(command, staging / "log").wait():
            raise UserError(
                f"cannot fetch {package} with apt ({last_line(staging / 'log')}): put {instead} on the PATH"
            )

    return cached(package, [program], download) / program


def _is_static(program: Path) -> bool:
    data = program.read_bytes()
    if not data.startswith(b"\x7fELF\x02\x01"):
        return False
    table, size, count = struct.unpack_from("<Q14xHH", data, 32)
    return all(struct.unpack_from("<I", data, table + n * size)[0] != _INTERPRETER for n in range(count))
