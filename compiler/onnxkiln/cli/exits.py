"""The exit statuses, and the exception that ends a command with one."""

import os
import traceback
from enum import IntEnum

FAULT_ADVICE = "please report it; ONNXKILN_TRACEBACK=1 shows where it happened"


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


def print_traceback_if_wanted() -> None:
    if os.environ.get("ONNXKILN_TRACEBACK", "0") not in ("", "0"):
        traceback.print_exc()
