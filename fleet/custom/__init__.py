"""Runs users' controllers on the engine. Only the names that `fleet` exports are public."""
