"""pip goes by a wheel's filename. Ours end in theirs, as the comment of the zip file."""

from __future__ import annotations

import re
from pathlib import Path

TAIL_BYTES = 256
_COMMENT = re.compile(rb"\0([a-z][\w.+-]*\.whl)\Z")


def name_in_tail(tail: bytes) -> str:
    """`tail` is the last TAIL_BYTES of a wheel."""
    found = _COMMENT.search(tail)
    return found[1].decode() if found else "model.whl"


def wheel_name(wheel: Path) -> str:
    with open(wheel, "rb") as file:
        file.seek(max(wheel.stat().st_size - TAIL_BYTES, 0))
        return name_in_tail(file.read())
