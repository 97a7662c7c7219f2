import platform
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet.errors import UserError
from fleet.local import binaries


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """Stands in for the download, in an empty cache. It fails halfway while the file `broken` exists."""
    script = tmp_path / "download"
    script.write_text(
        f"""#!/bin/sh
        echo >> {tmp_path}/count
        mkdir -p "$3/prefix/bin" && cd "$3/prefix/bin" && touch etcd
        if [ -e {tmp_path}/broken ]; then echo connection reset; exit 1; fi
        touch {" ".join(binaries.PROGRAMS)}
        """
    )
    script.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(script))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: len((tmp_path / "count").read_text())


def test_concurrent_fetches_download_once(downloads):
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(binaries.locate, [None] * 4))
    assert {path.name for path in folder.iterdir()} == set(binaries.PROGRAMS)
    assert downloads() == 1


def test_a_fetch_that_broke_off_is_not_taken_for_done(downloads, tmp_path):
    (tmp_path / "broken").touch()
    with pytest.raises(UserError, match=r"connection reset.*--binaries.*fleet run"):
        binaries.locate()
    (tmp_path / "broken").unlink()
    (binaries.cache_folder() / "staging/prefix/bin/left-by-a-killed-fetch").mkdir(parents=True)
    assert {path.name for path in binaries.locate().iterdir()} == set(binaries.PROGRAMS)


def test_a_cache_that_lost_a_program_is_filled_again(downloads):
    (binaries.locate() / "kubectl").unlink()
    assert (binaries.locate() / "kubectl").exists()
    assert downloads() == 2


def test_a_named_folder_must_hold_every_program(tmp_path):
    (tmp_path / "etcd").touch(mode=0o755)
    (tmp_path / "kubectl").touch(mode=0o644)
    with pytest.raises(UserError, match="no executable kube-apiserver, kube-controller-manager, kubectl"):
        binaries.locate(tmp_path)


def test_other_platforms_are_pointed_to_fleet_run(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(UserError, match=r"riscv64.*`fleet run` on an existing cluster"):
        binaries.locate()
