"""A shard's side of the protocol: `tenure` decides, `shell` carries messages and renews the Lease."""
