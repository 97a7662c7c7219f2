"""What Rivven's published releases can do. docs/rivven.md has the causes."""

import re
from collections.abc import Iterator

from fleet.rivven.api import ClusterSpec

REPOSITORY = "ghcr.io/hupe1980/rivvend"

_MISNAMED = "ghcr.io/hupe1980/rivven"
"""Rivven's own examples name it, but no release publishes it."""
_LAST_TO_START_IN_CLUSTER_MODE, _LAST_WITHOUT_LOGIN, _LAST_KNOWN = 4, 19, 22
_BEST_ALONE = 18
"""The last that syncs each message, returns it once after a crash, and lets clients in."""
_BUFFERING = range(7, 17)
_NO_LOGIN = "RIVVEN_NO_REQUIRE_AUTH"


def default_version(replicas: int) -> str:
    return f"0.0.{_LAST_TO_START_IN_CLUSTER_MODE if replicas > 1 else _BEST_ALONE}"


def image(spec: ClusterSpec) -> str:
    return spec.image or f"{REPOSITORY}:{spec.version}"


def _release(spec: ClusterSpec) -> int | None:
    """The N of 0.0.N. None for another image or a later release, which only running it can judge."""
    found = re.fullmatch(rf"{re.escape(REPOSITORY)}:0\.0\.([0-9]{{1,2}})(@.*)?", image(spec))
    return int(found[1]) if found and int(found[1]) <= _LAST_KNOWN else None


def version_of_image(spec: ClusterSpec) -> str:
    """Empty unless `image` names a known release."""
    release = _release(spec) if spec.image else None
    return "" if release is None else f"0.0.{release}"


def unsupported(spec: ClusterSpec) -> Iterator[str]:
    """Why no broker may be started with this spec."""
    if (release := _release(spec)) is None:
        return
    if spec.replicas > 1 and release > _LAST_TO_START_IN_CLUSTER_MODE:
        yield f"Rivven 0.0.{release} cannot start in cluster mode, so set replicas to 1"
    if spec.tls.enabled:
        yield f"Rivven 0.0.{release} is built without TLS, and would serve clients in plain text"


def caveats(spec: ClusterSpec) -> Iterator[tuple[str, str]]:
    """Warnings, each after the reason of its Event."""
    if re.split("[:@]", spec.image)[0] == _MISNAMED:
        yield "ImageNotPublished", f"{_MISNAMED} is not published; the broker's image is {REPOSITORY}"
    if (release := _release(spec)) is None:
        return
    name = f"Rivven 0.0.{release}"
    if release <= _LAST_TO_START_IN_CLUSTER_MODE and spec.replicas > 1:
        yield "ClusterMode", f"in cluster mode {name} elects no leader and takes no message; use one replica"
    elif release <= _LAST_TO_START_IN_CLUSTER_MODE:
        yield "TopicsForgotten", f"after a restart {name} serves a topic only once it is created again"
    elif release in _BUFFERING:
        yield "MessagesLost", f"a crash of {name} loses its last messages; 0.0.{_BEST_ALONE} syncs them"
    elif release > _BEST_ALONE:
        yield "MessagesRepeated", f"a crash of {name} stores messages twice; 0.0.{_BEST_ALONE} does not"
    no_login = {variable["name"]: variable.get("value") for variable in spec.env}.get(_NO_LOGIN, "false")
    if release > _LAST_WITHOUT_LOGIN and no_login == "false":
        yield "NoUser", f"{name} demands a login and has no user; {_NO_LOGIN}=true in env lets anyone in"
