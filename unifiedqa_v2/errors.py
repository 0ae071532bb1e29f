"""The exceptions that reach the user as one line."""


class UserError(ValueError):
    """A mistake in a command, a config or a file. The message is one line that names the cause."""


class Interrupted(Exception):
    """A signal stopped the work early, at a point from which it can go on."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        # As a shell reports a signal, so that a scheduler does not take the job for finished.
        self.exit_code = 128 + signal


class Damage(UserError):
    """Stored data that is missing, cannot be parsed, or does not match its checksum."""


class Outage(Exception):
    """Storage, the network or a device stayed out of reach. The same command may work later.

    Not an OSError, which libraries catch and take for a missing or a damaged file.
    """


# Running the command again would not help. Any other failure, such as a full disk, may pass.
MISTAKES = (
    UserError,
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)
