"""Kubernetes quantities, such as `10Gi`."""

import re
from decimal import Decimal

_FACTORS = {
    **{f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
    **{prefix: Decimal(1000) ** power for power, prefix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
}
_QUANTITY = re.compile(
    r"\+?((?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2}$)?)([a-zA-Z]{0,2})"
)


def amount(quantity: object) -> Decimal | None:
    """None if it is no quantity, or a negative one."""
    parts = _QUANTITY.fullmatch(str(quantity))
    return Decimal(parts[1]) * _FACTORS[parts[2]] if parts and parts[2] in _FACTORS else None
