"""The one exception that means the user, not the program, has something to fix."""


class UserError(ValueError):
    """A mistake in a command, a config or a file. The message is one line that names the cause."""
