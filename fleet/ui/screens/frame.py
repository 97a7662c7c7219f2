"""What stands around every screen."""

from fleet.compositions.rollouts.record import State
from fleet.kube.kinds import Obj
from fleet.ui.cache import Access, FleetCache
from fleet.ui.screens.rollouts import live_rollouts


def show(cache: FleetCache) -> Obj:
    degraded, unknown, *_ = cache.table.healths
    readable = (name for name, each in cache.compositions.items() if each.access is not Access.FORBIDDEN)
    return {
        "server": cache.client.server,
        "access": cache.access,
        "outage": cache.outage,
        "namespaces": sorted(filter(None, readable)),
        "fleetNamespace": cache.fleet_namespace,
        "running": cache.leases.live if cache.leases else None,
        "unwritable": cache.leases.unwritable if cache.leases else "",
        "total": len(cache.table.rows),
        "broken": degraded + unknown,
        "halted": sum(found.rollout.state is State.HALTED for found in live_rollouts(cache)),
        "held": len(cache.held),
    }
