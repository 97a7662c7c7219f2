"""What every controller runs on: partitions, caches, the queue, owned resources and limits."""
