"""Kinds of argument that several commands take."""

from __future__ import annotations

import os
import stat
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable
from pathlib import Path

from onnxkiln.cli.exits import CommandError


def existing_file(text: str) -> Path:
    """Not a pipe: a file may be read twice, to quote a line or to send it again."""
    try:
        if not stat.S_ISREG(os.stat(text).st_mode):
            raise ArgumentTypeError(f"{text!r} is not a regular file")
    except OSError as error:
        raise ArgumentTypeError(f"{text!r}: {error.strerror}") from None
    return Path(text)


def existing_file_or_folder(text: str) -> Path:
    return Path(text) if os.path.isdir(text) else existing_file(text)


def require_writable(path: Path, inputs: Iterable[object]) -> None:
    """Refuses now an output that would fail, or do harm, after the work is done."""
    if path.is_dir():
        raise CommandError(f"{path} is a folder; name a file in it")
    if not path.parent.is_dir():
        raise CommandError(f"the folder {path.parent} does not exist")
    if path.exists() and any(path.samefile(each) for each in inputs if isinstance(each, Path)):
        raise CommandError(f"{path} is an input; choose another output with -o")


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) < 2**31):
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least} to 2^31 - 1")
        return int(text)

    return whole_number
