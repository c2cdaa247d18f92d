"""What the command line shows as a message instead of a traceback."""


class UserError(ValueError):
    """A mistake in settings or data. Its text names the file or key, and the remedy."""


class Stopped(Exception):
    """Training was asked to stop, and has saved its state."""
