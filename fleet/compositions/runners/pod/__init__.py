"""The pod runner. A Pod, new or warm, gets its input from the shard and no API credentials."""
