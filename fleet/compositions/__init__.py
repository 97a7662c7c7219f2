"""Eno's API: synthesizers, compositions, slices and symphonies."""
