"""What the deletion brake holds."""

from collections.abc import Mapping

from fleet.compositions.brake.approval import Loss, code_of, losses
from fleet.kube.kinds import Obj
from fleet.ui.cache import FleetCache

SHOWN = 50
NAMED = 20


def show(cache: FleetCache, _: Mapping[str, str]) -> Obj:
    found = losses(list(cache.held.values()))
    return {"losses": [describe(loss) for loss in found[:SHOWN]], "more": len(found[SHOWN:])}


def describe(loss: Loss) -> Obj:
    return {
        "summary": loss.summary,
        "resources": loss.resources,
        "count": len(loss.waiting),
        "compositions": [{"namespace": each.namespace, "name": each.name} for each in loss.waiting[:NAMED]],
        "code": code_of(loss.waiting),
    }
