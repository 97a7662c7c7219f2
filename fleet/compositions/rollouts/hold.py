"""Why a change has not reached a composition."""

from enum import StrEnum
from typing import NamedTuple


class Why(StrEnum):
    WAVE = "wave"
    HALTED = "halted"
    PAUSED = "rollout-paused"
    FROZEN = "frozen"
    INVALID = "invalid"


class Hold(NamedTuple):
    why: Why
    message: str
