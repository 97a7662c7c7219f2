"""Packages: inline manifests, charts and folders as Synthesizers that need no image."""
