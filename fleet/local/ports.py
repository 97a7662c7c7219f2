"""Free loopback ports."""

import errno
import random
import socket

# Below the range that kernels give to outgoing connections: one of those could take the port
# before its server binds it, or while that server restarts.
_RANGE = range(20_000, 32_768)


def free_ports(count: int, *, preferred: int | None = None) -> list[int]:
    """Ports that are free now, `preferred` first if it is. Another process may still take one."""
    ports = [preferred] if preferred and _free(preferred) else []
    while len(ports) < count:
        port = random.SystemRandom().choice(_RANGE)
        if port not in ports and _free(port):
            ports.append(port)
    return ports


def _free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return False
    return True
