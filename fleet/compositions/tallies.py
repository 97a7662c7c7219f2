"""The names of the counts that reach `fleet status`. All but ERRORS are served as gauges too."""

from typing import Final

BY_STATUS: Final = "fleet_compositions{status}"
STUCK: Final = "eno_compositions_stuck_reconciling_total{synthesizer,owner}"
ROLLOUTS: Final = "fleet_rollout_compositions{synthesizer,state}"
ERRORS: Final = "~composition errors"

UPDATED: Final = "updated"
OUTDATED: Final = "outdated"
OTHER_ERRORS: Final = "other errors"
