"""The process that a person starts: it takes the lead, keeps the actors running and serves the endpoints."""

from actors.driver.lifecycle import Driver

__all__ = ["Driver"]
