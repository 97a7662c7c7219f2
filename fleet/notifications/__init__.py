"""`fleet run --notify`: tells a chat of what waits for a person."""
