"""How far the Helm hooks of an output have come. Each runs once for each revision of the output."""

from collections.abc import Iterable, Sequence
from typing import Final, Literal

import msgspec

from fleet.compositions.helm_protocol import CRDS
from fleet.compositions.slices.model import Slice
from fleet.kube.meta import Record

HOOKS: Final = "fleet.reconciler/hooks"
"""An annotation on the first slice."""

Action = Literal["install", "upgrade", "rollback", "delete"]


class HookProgress(Record, frozen=True):
    run: str = ""
    """Is on each hook that this run creates, which tells it from a leftover."""
    events: tuple[str, ...] = ()
    """Those that are not over, such as `pre-upgrade`."""
    step: int = 0
    """In the first event: how many hooks have succeeded, and then how many have been cleaned up too."""
    failed: bool = False
    """The hook at `step` has."""
    installs: bool = False

    @property
    def holds_resources(self) -> bool:
        return bool(self.events) and not self.events[0].startswith("post-")

    @property
    def is_uninstalled(self) -> bool:
        """Whether no resource of the chart has been written yet."""
        return self.installs and self.holds_resources

    def annotations(self) -> dict[str, str]:
        return {HOOKS: msgspec.json.encode(self).decode()}


def progress_in(slices: Sequence[Slice]) -> HookProgress:
    if not slices or HOOKS not in slices[0].meta.annotations:
        return HookProgress()
    try:
        return msgspec.json.decode(slices[0].meta.annotations[HOOKS], type=HookProgress)
    except msgspec.DecodeError:
        return HookProgress()


def started(run: str, action: Action, used: Iterable[str], last: HookProgress) -> HookProgress:
    """For a new revision, whose hooks are for the events in `used`."""
    # A change that overtakes an installation must not cost it the hooks that complete it.
    after = "post-install" if "post-install" in last.events and action != "delete" else f"post-{action}"
    events = (f"pre-{action}", after) if action == "delete" else (CRDS, f"pre-{action}", after)
    return HookProgress(run, tuple(filter(set(used).__contains__, events)), installs=action == "install")


def continued(run: str, last: HookProgress) -> HookProgress:
    """For the same revision again. An event that failed gets another try."""
    return HookProgress(run, last.events, installs=last.installs) if last.failed else last
