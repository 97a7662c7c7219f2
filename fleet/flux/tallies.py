"""The tallies through which placement reaches `fleet status`. They are served as gauges too."""

from typing import Final

TOTALS: Final = "fleet_flux{figure}"
STATES: Final = "fleet_flux_shard_state{shard,state}"
TENANTS: Final = "fleet_flux_shard_tenants{shard}"
RELEASES: Final = "fleet_flux_shard_helmreleases{shard}"

ALL: Final = (TOTALS, STATES, TENANTS, RELEASES)
