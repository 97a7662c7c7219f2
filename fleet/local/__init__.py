"""The embedded control plane: a real etcd, API server and controller manager on loopback."""

from fleet.local.plane import ControlPlane

__all__ = ["ControlPlane"]
