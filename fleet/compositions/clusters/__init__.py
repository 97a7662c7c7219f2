"""TargetClusters: other clusters than the hub, which the resources of compositions go to."""
