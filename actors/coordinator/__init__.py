"""Who owns what, how many shards there are, and who may go now. Only `shell` does any I/O."""
