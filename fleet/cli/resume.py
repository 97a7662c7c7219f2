"""`fleet resume`."""

import asyncio

from fleet.cli.flags import ClusterFlags
from fleet.cli.pause import Scope, annotate


def command(scope: Scope, cluster: ClusterFlags) -> None:
    """End a pause. What changed meanwhile is carried out, and what has drifted is repaired."""
    asyncio.run(annotate(scope, cluster, None))
