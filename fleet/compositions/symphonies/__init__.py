"""Sets of compositions that are kept as one."""
