"""The ways to run a synthesizer: bytes in, bytes out."""
