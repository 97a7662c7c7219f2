"""The pod runner: one Pod for each synthesis, which gets its input from the shard and no API credentials."""
