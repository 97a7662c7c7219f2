"""Hides Fleet's own labels and annotations from expressions, which must give the same without Fleet."""

from collections.abc import Mapping

from fleet.kube.kinds import Obj

_PREFIX = "fleet.reconciler/"
_WRITTEN_BY_USERS = frozenset(
    _PREFIX + name
    for name in (
        "adopt", "all-paused", "cluster", "drift", "freeze", "health", "keep-volumes", "paused",
        "shared-input", "spread", "rollout", "rollout-deadline", "rollout-max-failures", "rollout-on-failure",
        "rollout-soak",
    )
)  # fmt: skip


def unmarked(values: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in values.items() if not k.startswith(_PREFIX) or k in _WRITTEN_BY_USERS}


def without_marks(live: Obj) -> Obj:
    """A map that has nothing else is absent, as the server would have it."""
    if "metadata" not in live:
        return live
    metadata = dict(live["metadata"])
    for field in ("labels", "annotations"):
        if kept := unmarked(metadata.pop(field, None) or {}):
            metadata[field] = kept
    return live | {"metadata": metadata}
