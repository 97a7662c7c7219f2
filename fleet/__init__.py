"""Fleet: a sharded Kubernetes reconciler."""
