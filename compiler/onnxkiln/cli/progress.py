"""Shows how far a compile is, on standard error: a bar on a terminal, plain lines elsewhere."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from onnxkiln.diagnostics import printable

if TYPE_CHECKING:
    import rich.progress


class Progress:
    """Shows nothing. A step is an upload, a download, or a stage of the compile."""

    def step(self, label: str, total_bytes: int | None = None) -> None: ...

    def advance(self, done_bytes: int) -> None: ...

    def say(self, message: str) -> None: ...


class _Lines(Progress):
    def __init__(self, title: str) -> None:
        self._title, self._label = title, ""

    def step(self, label: str, total_bytes: int | None = None) -> None:
        if label != self._label:
            self._label = label
            self.say(label if total_bytes is None else f"{label} {format_bytes(total_bytes)}")

    def say(self, message: str) -> None:
        tell(f"{self._title}: {message}")


class _Bar(Progress):
    def __init__(self, title: str, display: rich.progress.Progress) -> None:
        self._title, self._display = printable(title), display
        self._task = display.add_task(self._title, total=None, amount="")
        self._total_bytes: int | None = None

    def step(self, label: str, total_bytes: int | None = None) -> None:
        self._total_bytes = total_bytes
        self._display.remove_task(self._task)  # a task cannot go back to an unknown total
        description = f"{self._title}: {printable(label)}"
        self._task = self._display.add_task(description, total=total_bytes, amount="")

    def advance(self, done_bytes: int) -> None:
        amount = format_bytes(done_bytes)
        if self._total_bytes is not None:
            amount += f" of {format_bytes(self._total_bytes)}"
        self._display.update(self._task, completed=done_bytes, amount=amount)

    def say(self, message: str) -> None:
        self._display.console.out(f"{self._title}: {printable(message)}", highlight=False)


@contextmanager
def showing_progress(title: str, *, bar: bool, lines: bool) -> Iterator[Progress]:
    """`bar` and `lines` say whether to show anything on a terminal, and elsewhere."""
    if not (bar and is_terminal(sys.stderr)):
        yield _Lines(title) if lines else Progress()
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[amount]}"),
        progress.TimeElapsedColumn(),
    )
    terminal = console.Console(stderr=True)
    display = progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=False)
    with display:
        yield _Bar(title, display)


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def tell(message: str) -> None:
    """Prints one line on standard error. No name in it can pose as a line of ours."""
    print(printable(message), file=sys.stderr, flush=True)


def format_bytes(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"


def count_of(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
