"""Which Helm hooks a new output starts with."""

from collections.abc import Sequence

from fleet.compositions.api import Composition, SliceEntry, Synthesis
from fleet.compositions.helm_protocol import HOOK
from fleet.compositions.slices.hook_progress import Action, HookProgress, continued, progress_in, started
from fleet.compositions.slices.items import Item, is_patch_manifest
from fleet.compositions.slices.model import Slice, parse_resource
from fleet.compositions.synthesizer_version import same_synthesizer


def first_progress(
    composition: Composition,
    old: Sequence[Slice],
    new: Synthesis,
    items: Sequence[Item],
    *,
    takes_over: bool,
    is_undo: bool,
) -> HookProgress:
    hooks = [parse_resource(SliceEntry(item.manifest)) for item in items if HOOK in item.manifest]
    used = {event for hook in hooks for event in hook.directives.hook}
    current, last = composition.status.current_synthesis, progress_in(old)
    before = {r.manifest for slice_ in old for r in slice_.resources if not (r.deleted or r.patch)}
    if before == {i.manifest for i in items if not is_patch_manifest(i.manifest)}:
        return continued(new.uuid, last)
    action: Action = "upgrade"
    if last.is_uninstalled or not (current or takes_over):
        action = "install"
    elif is_undo and current and not same_synthesizer(current, new):
        action = "rollback"
    return started(new.uuid, action, used, last)
