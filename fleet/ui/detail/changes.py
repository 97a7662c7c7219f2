"""What the last synthesis changed, in the terms of `fleet diff`."""

import asyncio
from functools import partial

from fleet.compositions.api import Composition, Synthesis
from fleet.compositions.diff.changes import compare, outcome_of
from fleet.compositions.diff.fields import Masker
from fleet.compositions.diff.outcomes import Change
from fleet.engine.redaction import BLANK
from fleet.kube.kinds import Obj
from fleet.ui.detail.output import Output, identify
from fleet.ui.detail.secrets import Secrets


async def last_changes(composition: Composition, output: Output, secrets: Secrets) -> Obj | None:
    meta, status = composition.metadata, composition.status
    if (current := status.current_synthesis) is None or output.problem:
        return None
    shown: Obj = {"time": current.synthesized, "reasons": _reasons(status.previous_synthesis, current)}
    if output.previous is None:
        return shown | {"resources": None}
    old = [entry.resource for entry in output.previous]
    new = [entry.resource for entry in output.current if entry.resource.name and not entry.resource.deleted]
    masker = Masker(meta, secrets.redactor, hides_old=not secrets.knows_previous)
    changes = []
    for change in compare(old, new, partial(identify, meta.namespace), masker):
        changes += [change] if change else []
        await asyncio.sleep(0)
    return shown | {
        "resources": [_shown(change, secrets) for change in outcome_of(changes).changes],
        "hidden": not (secrets.knows_current and secrets.knows_previous),
    }


def _reasons(previous: Synthesis | None, current: Synthesis) -> list[str]:
    if previous is None:
        return ["it is the first"]
    generations = {
        "synthesizer": (previous.observed_synthesizer_generation, current.observed_synthesizer_generation),
        "composition": (previous.observed_composition_generation, current.observed_composition_generation),
    }
    before = {revision.key: revision.resource_version for revision in previous.input_revisions}
    return [
        *(f"the {what} went from generation {a} to {b}" for what, (a, b) in generations.items() if a != b),
        *(
            f"the input {revision.key} changed"
            for revision in current.input_revisions
            if before.get(revision.key) != revision.resource_version
        ),
    ]


def _shown(change: Change, secrets: Secrets) -> Obj:
    fields = [
        {
            "path": field.path.text,
            "old": field.old.text,
            "new": BLANK if field.new.text and not secrets.knows_current else field.new.text,
        }
        for field in change.fields
    ]
    names = {"action": change.action, "kind": change.kind, "name": change.name.text, "count": change.count}
    return names | {"fields": fields, "moreFields": change.more_fields}
