"""The API server: configuration, client, discovery, watches and Leases."""
