"""What the page can do. Each is a request's body, and calls what its command calls."""

from typing import Annotated

import msgspec

from actors.leases import read_fleet
from fleet.compositions.brake.approval import approve, code_of, losses
from fleet.compositions.rollouts import commands
from fleet.compositions.rollouts.commands import LiveRollout
from fleet.compositions.rollouts.messages import describe_rollout
from fleet.compositions.rollouts.settings import settings_of
from fleet.errors import UserError
from fleet.ui.cache import Access, FleetCache
from fleet.ui.scope import may_list
from fleet.ui.screens.rollouts import input_change, undo_target

_Name = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9][-.a-z0-9]*\Z", max_length=253)]


class _Action(msgspec.Struct, frozen=True, tag_field="action", tag=str.lower, forbid_unknown_fields=True):
    pass


class _OnRollout(_Action, frozen=True):
    synthesizer: _Name
    generation: int
    """The one that the question was about."""

    def check(self, found: LiveRollout) -> None:
        if (now := found.live.metadata.generation) != self.generation:
            raise UserError(f"{self.synthesizer} has changed meanwhile, to generation {now}; look again")


class Pause(_OnRollout, frozen=True):
    async def run(self, cache: FleetCache) -> str:
        client, namespace = cache.client, cache.fleet_namespace
        self.check(found := await commands.look_up(client, namespace, self.synthesizer))
        if not (found.stored or (await read_fleet(client, namespace)).driver):
            raise commands.unrecorded(namespace, self.synthesizer)
        return _told(await commands.pause(client, namespace, self.synthesizer))


class Resume(_OnRollout, frozen=True):
    halted: bool
    input: str
    """A halt and a change of an input both come without a new generation."""

    def check(self, found: LiveRollout) -> None:
        super().check(found)
        if found.rollout.halt and not self.halted:
            raise UserError(f"{self.synthesizer} has halted meanwhile; look again")
        if found.rollout.input and input_change(found.rollout) != self.input:
            raise UserError(f"{found.rollout.input} has changed meanwhile; look again")

    async def run(self, cache: FleetCache) -> str:
        client, namespace = cache.client, cache.fleet_namespace
        return _told(await commands.resume(client, namespace, self.synthesizer, check=self.check))


class Undo(_OnRollout, frozen=True):
    to: int

    def check(self, found: LiveRollout) -> None:
        super().check(found)
        if undo_target(found.rollout) != self.to:
            raise UserError(f"an undo would no longer restore generation {self.to}; look again")

    async def run(self, cache: FleetCache) -> str:
        client, namespace = cache.client, cache.fleet_namespace
        return _told(await commands.undo(client, namespace, self.synthesizer, check=self.check))


class Approve(_Action, frozen=True):
    code: str
    """Of one composition's removal, or of all that lose the same."""

    async def run(self, cache: FleetCache) -> str:
        held = list(cache.held.values())
        choices = (*(loss.waiting for loss in losses(held)), *([each] for each in held))
        if (chosen := next((each for each in choices if code_of(each) == self.code), None)) is None:
            raise UserError("what is held has changed meanwhile, so nothing is approved; look again")
        await approve(cache.client, chosen)
        return f"Approved for {len(chosen):,} composition{'s' * (len(chosen) != 1)}."


class Watch(_Action, frozen=True):
    """For a user who may read a namespace, and may not list the namespaces."""

    namespace: _Name

    async def run(self, cache: FleetCache) -> str:
        if cache.access is Access.LOADING:
            raise UserError("the compositions are still being read; try again when that is done")
        if not await may_list(cache.client, self.namespace):
            raise UserError(f"you may not list the compositions in {self.namespace}")
        cache.watch(self.namespace)
        return f"Showing {self.namespace}."


Action = Pause | Resume | Undo | Approve | Watch


def _told(found: LiveRollout) -> str:
    story = describe_rollout(found.rollout, settings_of(found.live.metadata.annotations))
    return f"{found.live.metadata.name}: {story}."
