"""Follows an object down to why it is not ready, or not gone. It only reads."""
