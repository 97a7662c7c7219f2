"""The names under which the controller's figures reach `fleet status` and, but for ERRORS, the metrics."""

from typing import Final

BY_STATUS: Final = "fleet_compositions{status}"
STUCK: Final = "eno_compositions_stuck_reconciling_total{synthesizer,owner}"
ROLLOUTS: Final = "fleet_rollout_compositions{synthesizer,state}"
ERRORS: Final = "~composition errors"

SYNTHESES: Final = "syntheses"
"""The name of the fleet-wide limit."""
ROLLOUT: Final = "rollout"
"""The name of the fleet-wide pace."""

UPDATED: Final = "updated"
OUTDATED: Final = "outdated"
OTHER_ERRORS: Final = "other errors"
