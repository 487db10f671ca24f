"""Where a library's separate weights lie, and how such a file is told from others."""

from __future__ import annotations

import errno
from pathlib import Path

EXTENSION = ".safetensors"
HEADER_START = b'{"__metadata__":{"onnxkiln.fits":"'


def weights_beside(library: Path) -> Path:
    return library.with_suffix(EXTENSION)


def place_for_weights(library: Path) -> Path:
    """Refuses to replace another's file: a model's checkpoint often has that name."""
    path = weights_beside(library)
    if path != library and not path.exists():
        return path
    if path != library and path.is_file():
        with path.open("rb") as file:
            if file.read(8 + len(HEADER_START))[8:] == HEADER_START or not file.tell():
                return path
    message = "the library's weights would replace a file that onnxkiln did not write"
    raise FileExistsError(errno.EEXIST, f"{message}; choose another output", str(path))
