"""The driver, the coordinator, the shards and the runtimes that carry their messages."""
