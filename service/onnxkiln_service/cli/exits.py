"""The exit statuses, and the exception that ends a command with one."""

from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    MODEL = 1  # the model has errors
    USAGE = 2
    FAULT = 3  # ours, or the connection's


class CommandError(Exception):
    """Ends the command with a one-line message and no traceback."""

    def __init__(self, message: str, status: Exit = Exit.USAGE) -> None:
        super().__init__(message)
        self.status = status
