"""The exceptions that reach the user as one line."""


class UserError(ValueError):
    """A mistake in a command, a config or a file. The message is one line that names the cause."""


class Interrupted(Exception):
    """A signal stopped the work early, at a point from which it can go on."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        # As a shell reports a signal, so that a scheduler does not take the job for finished.
        self.exit_code = 128 + signal


class Outage(OSError):
    """Storage, the hub or the network stayed out of reach. The same command may work later."""
