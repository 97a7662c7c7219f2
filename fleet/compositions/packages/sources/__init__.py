"""Resolves a source to a revision, and fetches that: one module for each kind, and the cache."""
