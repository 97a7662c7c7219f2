"""The expressions in readiness checks and overrides."""
