"""The parent of a private Ray's servers. Prints their address, and kills them when its input closes."""

import os
import sys
import threading
import time
from pathlib import Path

from actors.runtimes.cleanup import vanish


def main(folder: Path) -> None:
    def end_with_driver() -> None:
        while os.read(0, 1024):
            pass
        vanish(folder)

    threading.Thread(target=end_with_driver, daemon=True).start()
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    from ray.cluster_utils import Cluster

    node = Cluster(shutdown_at_exit=True).add_node(
        num_cpus=os.cpu_count(),  # Actors ask for none; this is how many may start at once.
        object_store_memory=80 << 20,
        temp_dir=str(folder),
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        dashboard_agent_listen_port=0,
    )
    # Ray starts this server even without a dashboard, only to collect usage statistics.
    node.kill_dashboard(check_alive=False)
    print(node.gcs_address, file=answer, flush=True)
    while not node.dead_processes():
        time.sleep(2)
    vanish(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
