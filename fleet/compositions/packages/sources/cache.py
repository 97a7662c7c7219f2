"""The revisions that this machine has fetched, by digest. Each appears whole, by one rename."""

import asyncio
import base64
import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Final

from fleet.compositions.options import Options
from fleet.compositions.packages.api import AnySource, GitSource, HelmSource, OciSource, PackageSpec
from fleet.compositions.packages.archives import unpack
from fleet.compositions.packages.contents import CHART_ARCHIVE, Form, locate
from fleet.compositions.packages.snapshot import Revision, Snapshot, refuse_values
from fleet.compositions.packages.sources import git, helm, oci
from fleet.compositions.packages.sources.session import KEYS, PROXIES, Session
from fleet.compositions.runners.environment import base_environment
from fleet.engine.tasks import end_tasks
from fleet.errors import UserError
from fleet.kube.client import Client
from fleet.kube.duration import format_duration
from fleet.kube.errors import KubeError
from fleet.kube.kinds import SECRET

_KINDS: Final[dict[type, Any]] = {GitSource: git, HelmSource: helm, OciSource: oci}
_KEPT, _KEPT_SECONDS = 50, 24 * 3600
"""The revisions that were used last stay, and all that were used so recently."""


class SourceCache:
    """Every method raises UserError, whose message is safe to show."""

    def __init__(self, client: Client | None, options: Options) -> None:
        self._client, self._namespace, self._timing = client, options.namespace, options.timing
        self._root = Path(options.source_cache or Path(tempfile.gettempdir(), f"fleet-sources-{os.getuid()}"))
        inherited = (*PROXIES, "SSL_CERT_FILE", "SSL_CERT_DIR")
        self._env = base_environment(options.runners) | {
            n: os.environ[n] for n in inherited if n in os.environ
        }
        self._fetches: dict[str, asyncio.Task[None]] = {}

    async def resolve(self, spec: PackageSpec) -> Revision:
        """The source's newest revision, which is fetched to see that it can be used."""
        source = spec.remote
        assert source is not None
        async with self._session(source) as session:
            revision: Revision = await _KINDS[type(source)].resolve(source, session)
            if not self._use(revision):
                await self._download(source, revision, session)
        await self.locate(Snapshot(1, spec, revision))
        return revision

    async def locate(self, snapshot: Snapshot) -> tuple[Form, Path]:
        """What to render, and where it is."""
        source, revision = snapshot.spec.remote, snapshot.revision
        if not (source and revision):
            raise UserError("the Synthesizer pins no revision of the source")
        if not self._use(revision):
            await self._fetch_once(source, revision, snapshot.archive)
        entry = self._root / revision.digest
        if isinstance(source, HelmSource) and not snapshot.archive:
            return Form.CHART, entry / CHART_ARCHIVE
        path = "" if isinstance(source, HelmSource) else source.path
        form, folder = await asyncio.to_thread(locate, entry / "tree", path)
        if form is not Form.CHART:
            refuse_values(snapshot.spec, "the source")
        return form, folder

    async def close(self) -> None:
        await end_tasks(list(self._fetches.values()))

    def _use(self, revision: Revision) -> bool:
        """Whether it is there."""
        if not re.fullmatch(r"[0-9a-f]{40,64}", revision.digest):
            raise UserError("the Synthesizer pins no valid digest")
        self._check_root()
        with suppress(FileNotFoundError):
            os.utime(self._root / revision.digest)
            return True
        return False

    def _check_root(self) -> None:
        try:
            self._root.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(f"cannot make {self._root}: {error.strerror}") from None
        if (found := self._root.lstat()).st_uid != os.getuid() or found.st_mode & 0o022:
            raise UserError(f"others may write to {self._root}; remove it, or set TMPDIR")

    async def _fetch_once(self, source: AnySource, revision: Revision, archive: bytes) -> None:
        """The fetch outlasts a synthesis that gives up on it. Its failure stands for a moment, for all."""

        async def fetch() -> None:
            async with self._session(None if archive else source) as session:
                if archive:
                    session.archive.write_bytes(archive)
                    await asyncio.to_thread(self._store, session, revision)
                else:
                    await self._download(source, revision, session)

        def forget(task: asyncio.Task[None]) -> None:
            pause = self._timing.source_retry.first if not task.cancelled() and task.exception() else 0
            asyncio.get_running_loop().call_later(pause, self._fetches.pop, revision.digest)

        if revision.digest not in self._fetches:
            self._fetches[revision.digest] = asyncio.create_task(fetch())
            self._fetches[revision.digest].add_done_callback(forget)
        try:
            await asyncio.shield(self._fetches[revision.digest])
        except UserError as error:
            raise UserError(f"cannot fetch {revision.name}: {error}") from None

    async def _download(self, source: AnySource, revision: Revision, session: Session) -> None:
        await _KINDS[type(source)].download(source, revision, session)
        await asyncio.to_thread(self._store, session, revision, isinstance(source, HelmSource))

    def _store(self, session: Session, revision: Revision, is_chart: bool = False) -> None:
        (entry := session.folder / "entry").mkdir()
        unpack(session.archive, entry / "tree")
        if is_chart:
            session.archive.rename(entry / CHART_ARCHIVE)
        with suppress(OSError):  # Another shard may have been quicker, or be tidying up too.
            entry.rename(self._root / revision.digest)
            by_use = sorted((each.stat().st_mtime, each) for each in self._root.iterdir())
            for _, old in (each for each in by_use[:-_KEPT] if each[0] < time.time() - _KEPT_SECONDS):
                old.rename(session.folder / old.name)

    @asynccontextmanager
    async def _session(self, source: AnySource | None) -> AsyncIterator[Session]:
        secret = await self._secret(source.secret) if source and source.secret else {}
        self._check_root()
        folder = Path(tempfile.mkdtemp(prefix="fetch-", dir=self._root))
        try:
            async with asyncio.timeout(self._timing.fetch):
                yield Session(folder, secret, self._env)
        except TimeoutError:
            raise UserError(f"the source took longer than {format_duration(self._timing.fetch)}") from None
        except OSError as error:
            raise UserError(f"cannot write to {self._root}: {error.strerror}") from None
        finally:
            await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))

    async def _secret(self, name: str) -> dict[str, bytes]:
        subject = f"the Secret {self._namespace}/{name[:253]}"
        if self._client is None:
            raise UserError(f"{subject} takes a cluster; add --live, or give a local --source")
        try:
            found = await self._client.find(SECRET, self._namespace, name)
        except KubeError as error:
            raise UserError(f"cannot read {subject}: {error}") from None
        data = (found or {}).get("data") or {}
        known = [key for keys in KEYS.values() for key in keys]
        if data.keys().isdisjoint(known):
            raise UserError(
                f"{subject} " + (f"has none of {', '.join(known)}" if found else "does not exist")
            )
        return {key: base64.b64decode(value) for key, value in data.items()}
