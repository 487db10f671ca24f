"""Writes the weights of a large Linux library while its code is still being compiled."""

from __future__ import annotations

import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

from onnxkiln.basics.files import open_executable, scratch_beside
from onnxkiln.linking import elf
from onnxkiln.linking.description import Description
from onnxkiln.linking.parts import Weights

_RUNTIME_BYTES, _BYTES_PER_LINE = 128 << 10, 16  # more than they usually take
_LEAST_WEIGHTS_PER_ROOM = 25  # so that what stays empty hardly counts


def room_for_code(description: Description, llvm_lines: int) -> int | None:
    """What to leave before the weights; None if they should wait for the link."""
    if description.target.platform.format != "elf":
        return None
    room = _RUNTIME_BYTES + llvm_lines * _BYTES_PER_LINE
    if description.weight_bytes < room * _LEAST_WEIGHTS_PER_ROOM:
        return None
    room += len(description.encode()) + elf.SEGMENT_ALIGNMENT[description.target.arch]
    return room + -room % elf.PAGE


class HeadStart:
    """Its file lies beside `output` if it can, and else in `folder`."""

    def __init__(self, output: Path, folder: Path, room: int, weights: Weights) -> None:
        is_plain = output.is_file() or (output.parent.is_dir() and not output.exists())
        self._path = scratch_beside(output.resolve() if is_plain else folder / output.name)
        self.room, self._is_wanted = room, True
        self._pool = ThreadPoolExecutor(1)
        self._writing = self._pool.submit(self._write, weights)

    def _write(self, weights: Weights) -> None:
        with open_executable(self._path) as file:
            file.seek(self.room)
            elf.write_in_huge_pages(file, takewhile(lambda _: self._is_wanted, weights))

    def complete(self, library: Path) -> None:
        """Gives the weights to a library that was linked without them, and fits the room."""
        self._writing.result()
        elf.put_before_weights(self._path, library.read_bytes(), self.room)
        library.unlink()  # ext4 would otherwise write the file out at once, as it replaces another
        shutil.move(self._path, library)

    def close(self) -> None:
        self._is_wanted = False
        self._pool.shutdown()
        self._path.unlink(missing_ok=True)
