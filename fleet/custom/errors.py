"""The ways in which a reconcile can end early."""

from fleet.errors import UserError


class PermanentError(Exception):
    """Raise it when trying again cannot help. The message goes into an Event.

    The object is left alone until it changes, or one of its children or an object that it watches does.
    """


class NotYet(Exception):
    """Raise it to stop here and run again after `seconds`, or sooner if something changes.

    It is no failure. No child is removed, and in a cleanup the finalizer stays.
    """

    def __init__(self, seconds: float = 10) -> None:
        super().__init__(seconds)
        self.seconds = float(seconds)


class NotOwned(Exception):
    """A child's name is taken by an object that is someone else's. That object was left as it is."""


class Misuse(UserError):
    """The API was called wrongly. The message quotes no value, so it may be shown."""


class Queued(BaseException):
    """Unwinds a reconcile that must wait for a permit. Like a cancellation, it passes `except Exception`."""
