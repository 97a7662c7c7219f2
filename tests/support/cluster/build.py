"""Builds the images that tests/deploy runs, in the user's cache. Other projects' are built once."""

import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from fleet.local import binaries, tools
from support.chart import ROOT
from support.cluster.images import CACHE, buildah, exists

RELEASED = "e3a40f0"
FLEET, RELEASED_FLEET = "localhost/fleet-reconciler:checkout", f"localhost/fleet-reconciler:{RELEASED}"
EXAMPLES = "localhost/fleet-examples:checkout"
KUBERAY_VERSION = "v1.8.0"
KUBERAY = CACHE / f"kuberay-{KUBERAY_VERSION}"
BROKERS = ("0.0.4", "0.0.18")
"""The defaults for several brokers, and for one."""

_PACKAGES = (
    "buildah debootstrap runc catatonit iproute2 iptables nftables conntrack librocksdb-dev libclang-dev"
)
_PROGRAMS = "buildah debootstrap runc catatonit ip iptables nft conntrack go cargo"


def rivven_client(version):
    return CACHE / f"rivven-{version}/bin/rivven"


def coredns():
    return tools.conda_program("coredns", "coredns", "1.8.4")


def _run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def _commit(name, folder, *settings):
    container = buildah("from", "scratch")
    buildah("add", container, folder, "/")
    buildah("config", *settings, container)
    buildah("commit", "--rm", container, name)


def _base():
    """The Dockerfile's, or where no registry answers, Debian with the same Python."""
    name, stand_in = re.search(r"^FROM (\S+)", (ROOT / "Dockerfile").read_text(), re.M)[1], "localhost/debian"
    if exists(stand_in):
        return stand_in
    with suppress(AssertionError):
        return buildah("pull", "--quiet", f"docker.io/library/{name}")
    print(f"No registry has {name}, so debootstrap makes a base", flush=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        root = Path(folder, "root")
        packages = "--include=python3,python3-pip,ca-certificates"
        _run("debootstrap", "--variant=minbase", packages, "bookworm", root, stdout=subprocess.DEVNULL)
        (root / "usr/lib/python3.11/EXTERNALLY-MANAGED").unlink()
        # Such a machine has its packages from a mirror, which may have an authority of its own.
        shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/ssl/builder.crt")
        trust = [f"--env={variable}=/etc/ssl/builder.crt" for variable in ("PIP_CERT", "SSL_CERT_FILE")]
        _commit(stand_in, root, "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", *trust)
    return stand_in


def _build(name, base, context, *options):
    print(f"Building {name}", flush=True)
    buildah("build", "--layers", "--isolation=chroot", "--from", base, "--tag", name, *options, context)


def _fleet():
    base = _base()
    _build(FLEET, base, ROOT)
    with tempfile.NamedTemporaryFile("w") as file:
        print(f"FROM {FLEET}\nCOPY . /examples", file=file, flush=True)
        _build(EXAMPLES, FLEET, ROOT / "examples", "--file", file.name)
    if not exists(RELEASED_FLEET):
        (CACHE / RELEASED).mkdir(exist_ok=True)
        _run(
            "tar",
            "-xC",
            CACHE / RELEASED,
            input=subprocess.check_output(["git", "-C", ROOT, "archive", RELEASED]),
        )
        _build(RELEASED_FLEET, base, CACHE / RELEASED)


def _kuberay():
    """KUBERAY keeps the module's own manifests, which install the operator."""
    name = f"quay.io/kuberay/operator:{KUBERAY_VERSION}"
    if exists(name):
        return
    print(f"Building {name}", flush=True)
    module = f"github.com/ray-project/kuberay/ray-operator@{KUBERAY_VERSION}"
    source = json.loads(subprocess.check_output(["go", "mod", "download", "-json", module]))["Dir"]
    shutil.copytree(Path(source, "config"), KUBERAY, dirs_exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        _run("go", "build", "-o", f"{folder}/manager", cwd=source, env=os.environ | {"CGO_ENABLED": "0"})
        _commit(name, folder, "--user=65532:65532")


def _rivven(version):
    """With the features of a release, and Debian's RocksDB, which saves most of an hour."""
    name = f"ghcr.io/hupe1980/rivvend:{version}"
    if exists(name):
        return
    print(f"Building {name}", flush=True)
    programs = rivven_client(version).parent
    options = ("--locked", "--debug", "--quiet", "--root", programs.parent, "--target-dir", CACHE / "cargo")
    env = os.environ | dict.fromkeys(("ROCKSDB_LIB_DIR", "SNAPPY_LIB_DIR"), "/usr/lib")
    _run("cargo", "install", f"rivvend@{version}", f"rivven@{version}", *options, env=env)
    with tempfile.TemporaryDirectory() as folder:
        libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", programs / "rivvend"], text=True))
        _run("cp", "--dereference", "--parents", *libraries, folder)
        shutil.copy(programs / "rivvend", folder)
        _commit(name, folder, '--entrypoint=["/rivvend"]', "--user=65532:65532")


def main():
    missing = [program for program in _PROGRAMS.split() if not shutil.which(program)]
    if missing or os.geteuid():
        sys.exit(
            f"This needs root, Go, Rust and Debian's {_PACKAGES}. Missing: {', '.join(missing) or 'root'}"
        )
    CACHE.mkdir(parents=True, exist_ok=True)
    buildah("rm", "--all")
    # The tests can fetch nothing.
    binaries.locate(), tools.helm(), coredns()
    _fleet()
    _kuberay()
    for version in BROKERS:
        _rivven(version)
    buildah("rmi", "--prune")


if __name__ == "__main__":
    main()
