"""Why a child broke off, going by its exit code and what it left in its folder."""

from __future__ import annotations

import os
import re
import shutil
import signal
from pathlib import Path

from onnxkiln.diagnostics import Diagnostic
from onnxkiln_service.diagnostics import (
    disk_full,
    internal_error,
    limit_exceeded,
    out_of_descriptors,
)
from onnxkiln_service.sandbox.messages import Progress

# How native code, the linker's included, says what Python would say with an exception.
_NO_MEMORY = re.compile("out ?of ?memory|bad_alloc|cannot allocate memory", re.IGNORECASE)
_NO_SPACE = re.compile("no ?space ?left|quota exceeded", re.IGNORECASE)
_NO_DESCRIPTORS = re.compile("too many open files|FdQuotaExceeded", re.IGNORECASE)
_TOO_LARGE = re.compile("file ?too ?(large|big)|SIGXFSZ", re.IGNORECASE)


def find_cause(progress: Progress, code: int, output: str, folder: Path) -> Diagnostic | None:
    """A cause found here replaces the child's own `internal-error`."""
    if _NO_MEMORY.search(output):
        cause = limit_exceeded("the compile ran out of memory", "max_memory_bytes")
    elif _TOO_LARGE.search(output):
        cause = limit_exceeded("the output is too large", "max_output_bytes")
    elif _NO_DESCRIPTORS.search(output):
        cause = out_of_descriptors()
    elif _NO_SPACE.search(output) or shutil.disk_usage(folder).free == 0:
        cause = disk_full()
    elif progress.done:
        return None
    else:
        how = f"exited with status {code}" if code >= 0 else f"was ended by {_name_signal(-code)}"
        return internal_error(f"the compile process {how}, at stage '{progress.stage or 'start'}'")
    findings = progress.findings
    findings.diagnostics = [each for each in findings.diagnostics if each.code != "internal-error"]
    return cause


def _name_signal(number: int) -> str:
    if number == signal.SIGKILL:
        return "SIGKILL, which is also how a machine that is short of memory ends one"
    return f"signal {number} ({signal.strsignal(number)})"


def is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def last_output(folder: Path) -> str:
    if not is_plain_file(folder / "log"):
        return ""
    with (folder / "log").open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8192))
        return file.read(8192).decode(errors="replace")
