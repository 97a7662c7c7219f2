"""The RivvenCluster operator. It uses only what `fleet` exports, as a user's controller would."""

from fleet.rivven.reconcile import controller

__all__ = ["controller"]
