"""Kinds of argument that several commands take."""

from __future__ import annotations

import os
import stat
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path


def existing_file(text: str) -> Path:
    """Not a pipe: a file may be read twice, to quote a line or to send it again."""
    try:
        if not stat.S_ISREG(os.stat(text).st_mode):
            raise ArgumentTypeError(f"{text!r} is not a regular file")
    except OSError as error:
        raise ArgumentTypeError(f"{text!r}: {error.strerror}") from None
    return Path(text)


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) < 2**31):
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least} to 2^31 - 1")
        return int(text)

    return whole_number
