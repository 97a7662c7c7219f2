"""Keeps the values of Secrets on this side. A synthesizer may have copied one anywhere.

So the values that can be read are blanked wherever they turn up, and where one cannot be read, or has
changed since, no value of that output is shown.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fleet.compositions.api import Composition, Synthesis
from fleet.compositions.apply.plan import Entry
from fleet.compositions.inputs.tracker import LOOKED_UP
from fleet.compositions.slices.sealing import is_secret
from fleet.compositions.synthesizer_version import Origin
from fleet.engine.redaction import BLANK, Redactor
from fleet.explain.inquiry import Inquiry
from fleet.kube.errors import KubeError
from fleet.kube.kinds import SECRET
from fleet.ui.cache import FleetCache
from fleet.ui.detail.inputs import Input
from fleet.ui.detail.output import Output
from fleet.ui.screens.rollouts import live_rollout


class Secrets(NamedTuple):
    redactor: Redactor
    knows_current: bool
    """Whether it has every secret value that the current output may hold."""
    knows_previous: bool

    def value(self, text: str) -> str:
        """Of a field of a live resource, which may still be as the previous output had it."""
        is_plain = text in ("true", "false", "null", "(not set)")
        return (
            self.redactor.blank(text) if is_plain or (self.knows_current and self.knows_previous) else BLANK
        )


async def find_secrets(
    cache: FleetCache,
    there: Inquiry | None,
    composition: Composition,
    inputs: Sequence[Input],
    output: Output,
) -> Secrets:
    """`there` reads the cluster that the resources are on."""
    redactor, status = Redactor(), composition.status
    for each in inputs:
        redactor.learn(each.obj or {})

    async def knows(synthesis: Synthesis | None, entries: Sequence[Entry] | None) -> bool:
        if synthesis is None:
            return True
        produced = _learn_output(redactor, entries or ())
        looked_up = await _learn_lookups(redactor, there, synthesis)
        is_whole = entries is not None and not output.problem
        return is_whole and produced and looked_up and _knows_inputs(cache, composition, synthesis, inputs)

    current = await knows(status.current_synthesis, output.current)
    return Secrets(redactor, current, await knows(status.previous_synthesis, output.previous))


def _learn_output(redactor: Redactor, entries: Sequence[Entry]) -> bool:
    secrets = [entry.resource for entry in entries if is_secret(entry.resource.kind)]
    for resource in secrets:
        obj = resource.obj()
        if resource.patch:
            steps = obj["patch"].get("ops")
            values = [step.get("value") for step in steps or () if isinstance(step, dict)]
            obj = {"data": values}
        redactor.learn(obj | {"apiVersion": "v1", "kind": SECRET.kind})
    return not any(resource.locked for resource in secrets)


async def _learn_lookups(redactor: Redactor, there: Inquiry | None, synthesis: Synthesis) -> bool:
    tags = [result.tags[LOOKED_UP] for result in synthesis.results if LOOKED_UP in result.tags]
    for *name, version in (entry.split("/") for tag in tags for entry in tag.split(",")):
        secret = None
        with suppress(KubeError):
            secret = await there.target.client.find(SECRET, name[0], name[1]) if there and name[1:] else None
        redactor.learn(secret or {})
        if not secret or secret["metadata"]["resourceVersion"] != version:
            return False
    return True


def _knows_inputs(
    cache: FleetCache, composition: Composition, synthesis: Synthesis, inputs: Sequence[Input]
) -> bool:
    """Each that it saw is either unchanged, or was no Secret to that version of the Synthesizer."""
    harmless: set[str] = set()
    if live := cache.synthesizers.informer.get("", composition.spec.synthesizer.name):
        origin = Origin.of(synthesis)
        versions = [live, *(version.target(live) for version in live_rollout(cache, live).rollout.versions)]
        ran = next((each for each in versions if each.metadata.generation == origin.generation), None)
        if ran and not origin.is_from_another(live):
            harmless = {ref.key for ref in ran.spec.refs if not is_secret(ref.resource.kind.rstrip("s"))}
    now = {each.ref.key: each.obj["metadata"]["resourceVersion"] for each in inputs if each.obj}
    return all(r.key in harmless or now.get(r.key) == r.resource_version for r in synthesis.input_revisions)
