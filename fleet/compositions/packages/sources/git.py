"""A Git repository, through the real git. That checks every object against its id."""

import re
import shlex

from fleet.compositions.packages.api import GitSource
from fleet.compositions.packages.snapshot import Revision
from fleet.compositions.packages.sources.session import Session, checked_url
from fleet.errors import UserError

_COMMIT = re.compile(r"[0-9a-f]{40}")
_LIKE_SCP = re.compile(r"\w[\w.-]*@\w[\w.-]*:[^\s:]+")


async def resolve(source: GitSource, session: Session) -> Revision:
    if _COMMIT.fullmatch(ref := source.ref.strip() or "HEAD"):
        return Revision(ref[:12], ref)
    names = [ref] if ref == "HEAD" or ref.startswith("refs/") else [f"refs/heads/{ref}", f"refs/tags/{ref}"]
    names = [each for name in names for each in (f"{name}^{{}}", name)]  # A tag's commit before the tag.
    listed, _ = await session.run(
        ["git", "ls-remote", "--", source.url, *names], _environment(source, session)
    )
    lines = listed.decode(errors="replace").splitlines()
    commits = {name: commit for commit, _, name in (line.partition("\t") for line in lines)}
    if not _COMMIT.fullmatch(commit := next((commits[name] for name in names if name in commits), "")):
        raise UserError(
            f"the repository has no branch or tag {ref[:200]!r}; a commit needs all its 40 digits"
        )
    return Revision(f"{ref}@{commit[:12]}", commit)


async def download(source: GitSource, revision: Revision, session: Session) -> None:
    """Nothing is checked out, so no hook, filter or submodule runs."""
    repository, env = session.folder / "repository", _environment(source, session)
    await session.run(["git", "init", "--quiet", "--bare", "--template=", str(repository)], env)
    (repository / "info").mkdir(exist_ok=True)
    (repository / "info/attributes").write_text("* -export-ignore -export-subst\n")
    git = ["git", f"--git-dir={repository}", "-c", "fetch.unpackLimit=1"]
    await session.run(
        [*git, "fetch", "--quiet", "--depth=1", "--no-tags", "--", source.url, revision.digest], env
    )
    await session.run([*git, "archive", "--format=tar", f"--output={session.archive}", revision.digest], env)


def _environment(source: GitSource, session: Session) -> dict[str, str]:
    """Credentials are passed here, since a command line is on show to the whole machine."""
    env = {"GIT_ALLOW_PROTOCOL": "https:http:ssh", "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_NOSYSTEM": "1"}
    host = "" if _LIKE_SCP.fullmatch(source.url) else checked_url(source.url, "https", "http", "ssh")
    if not source.url.startswith("http"):
        return env | {"GIT_SSH_COMMAND": _ssh_command(session)}
    if authority := session.file("ca"):
        env["GIT_SSL_CAINFO"] = authority
    if authorization := session.authorization(host):
        # After a redirect, git would send the header to the other host too.
        settings = {"http.extraHeader": f"Authorization: {authorization}", "http.followRedirects": "false"}
        env["GIT_CONFIG_COUNT"] = str(len(settings))
        for number, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def _ssh_command(session: Session) -> str:
    key, hosts = session.file("key"), session.file("known_hosts")
    if not (key and hosts):
        raise UserError("SSH needs a Secret with identity and known_hosts")
    options = [
        "BatchMode=yes",
        "IdentitiesOnly=yes",
        "StrictHostKeyChecking=yes",
        f'UserKnownHostsFile="{hosts}"',
    ]
    return shlex.join(["ssh", "-F", "none", "-i", key, *(f"-o{option}" for option in options)])
