"""The error that a person can put right."""


class UserError(Exception):
    """A mistake in the input or the environment. The message is one line that says what to do."""
