"""Snapshots of a control plane's etcd, and their restore, with etcd's own tool."""

import asyncio
import json
import shutil
import subprocess

from fleet.local import flags
from fleet.local.plane import _ETCD, _listens
from fleet.local.ports import free_ports


def _etcdctl(plane, *arguments):
    folder = plane._folder
    command = [plane.tool("etcdctl"), f"--endpoints=https://127.0.0.1:{plane._etcd_port}"]
    command += [f"--cacert={folder.etcd_authority.file}", "--command-timeout=60s"]
    command += [f"--{flag}={folder.etcd_identity}" for flag in ("cert", "key")]
    done = subprocess.run([*command, *arguments], env={"ETCDCTL_API": "3"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _revision(plane):
    return json.loads(_etcdctl(plane, "get", "/none", "-w", "json"))["header"]["revision"]


async def snapshot(plane):
    await asyncio.to_thread(_etcdctl, plane, "snapshot", "save", plane.directory / "snapshot.db")


async def restore(plane, revisions="behind"):
    """Stops the API server and etcd, restores the snapshot, and starts them again.

    Afterwards the revision is `behind` the one that was reached, or has `caught up` with it exactly, or is
    `bumped`: past it, and compacted. This etcd has no `--bump-revision`, so it is written to that far.
    """
    await asyncio.to_thread(_restore, plane, revisions)


def _restore(plane, revisions):
    plane.stop_apiserver()
    reached = _revision(plane)
    plane._kill(_ETCD)
    data, (peer_port,) = plane._folder.data, free_ports(1)
    shutil.rmtree(data)
    peer = f"https://127.0.0.1:{peer_port}"
    member = f"--initial-cluster=default={peer}", f"--initial-advertise-peer-urls={peer}"
    _etcdctl(plane, "snapshot", "restore", plane.directory / "snapshot.db", f"--data-dir={data}", *member)
    plane._spawn(_ETCD, flags.etcd(plane._folder, plane._etcd_port, peer_port))
    plane._await(_ETCD, lambda: _listens(plane._etcd_port))
    if revisions != "behind":
        wanted = reached + (revisions == "bumped")
        for _ in range(wanted - _revision(plane)):
            _etcdctl(plane, "put", "/filler", "")
        if revisions == "bumped":
            _etcdctl(plane, "compact", str(wanted))
    plane.start_apiserver()
