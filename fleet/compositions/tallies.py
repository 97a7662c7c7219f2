"""The names under which figures reach `fleet status` and, unless they begin with ~, the metrics."""

from typing import Final

BY_STATUS: Final = "fleet_compositions{status}"
STUCK: Final = "eno_compositions_stuck_reconciling_total{synthesizer,owner}"
ROLLOUTS: Final = "fleet_rollout_compositions{synthesizer,state}"
UNHEALTHY: Final = "fleet_unhealthy_compositions{health,was_healthy}"
UNHEALTHY_NAMES: Final = "~unhealthy compositions"
"""The first few, as NAMESPACE/NAME/HEALTH/REASON."""
CLUSTERS: Final = "fleet_target_clusters{status}"
ERRORS: Final = "~composition errors"
WAVE_STATE: Final = "fleet_rollout_state{synthesizer,state}"
WAVE: Final = "fleet_rollout_wave{synthesizer}"
WAVE_MEMBERS: Final = "fleet_wave_compositions{synthesizer,state}"
WAVE_STORIES: Final = "~rollouts"
WAVE_COUNTS: Final = "~waves"
"""From every shard to the duty that moves the waves on."""

HELD_DELETIONS: Final = "~held deletions"
"""By partition, a checksum of them. It tells the duty that posts them where to look."""

SETS: Final = "~sets"
"""Its labels are `SET/WHAT`."""

SYNTHESES: Final = "syntheses"
"""The name of the fleet-wide limit."""
ROLLOUT: Final = "rollout"
"""The name of the fleet-wide pace."""

UPDATED: Final = "updated"
OUTDATED: Final = "outdated"
QUEUED: Final = "queued"
OUTSIDE: Final = "outside"
OTHER_ERRORS: Final = "other errors"
