"""Spreads tenants' HelmReleases over helm-controllers. Here a shard is one of those, not one of Fleet's."""
