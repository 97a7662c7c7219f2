"""A stand-in for a scheduler and a kubelet, which runs Pods' containers on this machine."""

from fleet.local.node.agent import Node
from fleet.local.node.sandbox import Image

__all__ = ["Image", "Node"]
