"""The parent of a driver's own Ray servers. Prints their address, and exits when one of them does.

`python -m actors.runtimes.ray_host FOLDER [HEAD]`: they are a whole Ray, or a node of that head's cluster.
"""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

_LEAN: dict[str, Any] = {
    "object_store_memory": 80 << 20,
    "include_log_monitor": False,
}

_AGENT_FLAGS = ("--dashboard_agent_command", "--runtime_env_agent_command")
_AGENT_PORTS = ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN", "RUNTIME_ENV_AGENT")
_IDLE_AGENT = '/bin/sh -c "read -r line"'
"""A raylet insists on agents, and ends if one does. This waits for the raylet to close its pipe."""

_FATE_SHARING = sys.platform == "linux"
"""Elsewhere Ray would start a reaper of its own, which takes the exec below for this process's end."""

_WAIT = """
import os
os.wait()
from fleet.processes.reaper import kill_descendants
kill_descendants(os.getpid(), wait=0.5)
os._exit(1)
"""


def main(folder: Path, head: str = "") -> NoReturn:
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        node = _member(folder, head) if head else _head(folder)
    except Exception as error:  # Ray's errors share no base class, and the driver shows only the last line.
        sys.exit(" ".join(str(error).split())[:400] or repr(error))
    print(node.gcs_address, file=answer, flush=True)
    # A new program keeps the children, and gives back the 75 MB that it took to import Ray.
    os.execv(sys.executable, [sys.executable, "-P", "-c", _WAIT])


def _head(folder: Path) -> Any:
    from ray.cluster_utils import Cluster

    _leave_out_dashboard_and_agents()
    return Cluster(shutdown_at_exit=_FATE_SHARING).add_node(
        num_cpus=os.cpu_count(),  # Actors ask for none; this is how many may start at once.
        temp_dir=str(folder),
        include_dashboard=False,
        no_monitor=True,
        worker_path=str(Path(__file__).with_name("ray_worker.py")),
        **_LEAN,
    )


def _leave_out_dashboard_and_agents() -> None:
    """They serve usage statistics, metrics and runtime environments. Ray has no option to do without."""
    from ray._private import services
    from ray._private.node import Node

    start: Any = services.start_ray_process

    def start_lean(command: list[str], process_type: str, *args: Any, **kwargs: Any) -> Any:
        lean = _without_agents(command) if process_type == "raylet" else command
        return start(lean, process_type, *args, **kwargs)

    services.start_ray_process = start_lean
    Node.start_api_server = lambda *args, **kwargs: None  # type: ignore[method-assign]


def _without_agents(raylet: list[str]) -> list[str]:
    """The raylet waits until its agents have left their ports in files, where -1 means that there is none."""
    ray: Any = import_module("ray._raylet")
    flags = dict(word.partition("=")[::2] for word in raylet)
    for name in _AGENT_PORTS:
        ray.persist_port(flags["--session_dir"], flags["--node_id"], getattr(ray, f"{name}_PORT_NAME"), -1)
    kept = [word for word in raylet if not word.startswith(_AGENT_FLAGS)]
    return kept + [f"{flag}={_IDLE_AGENT}" for flag in _AGENT_FLAGS]


def _member(folder: Path, head: str) -> Any:
    """It has no CPUs, so no shard comes here. A cluster of another version is refused before it is joined."""
    from ray._common.usage.usage_lib import get_cluster_metadata
    from ray._private import services
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.utils import check_version_info
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

    address = services.canonicalize_bootstrap_address(head)
    if versions := get_cluster_metadata(GcsClient(address=address)):
        check_version_info(versions, "this machine")
    parameters = RayParams(
        gcs_address=address,
        node_ip_address=services.get_node_ip_address(address),  # type: ignore[no-untyped-call]
        temp_dir=str(folder),
        num_cpus=0,
        num_gpus=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        **_LEAN,
    )
    return Node(parameters, head=False, shutdown_at_exit=True, spawn_reaper=_FATE_SHARING)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
