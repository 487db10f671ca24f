"""Weights in a file of their own: safetensors, laid out so that a library reads it as it is mapped.

runtime/c/weights/weights.c checks the start of the header, which names the code that the file fits
and has a checksum of the rest. So a file that another tool has rearranged is refused.
"""

from __future__ import annotations

import json
import math
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import cast

from onnxkiln.basics.files import replacing
from onnxkiln.basics.weights_names import HEADER_START
from onnxkiln.ir import TensorType
from onnxkiln.linking.elf import write_in_huge_pages
from onnxkiln.linking.parts import Weights

_PAGE = 4096
_DTYPES = {"float": "F", "signed": "I"}


def write_weights(
    output: Path,
    fits: str,
    tensors: Iterable[tuple[str, int, TensorType]],
    size: int,
    data: Weights,
) -> None:
    """`tensors` has each one's name and offset, in order. `size` is that of `data`."""
    start = f'{HEADER_START.decode()}{fits}","onnxkiln.header":"'
    rest = '"}' + "".join(f",{each}" for each in _members(tensors, size)) + "}"
    rest += " " * (-(8 + len(start) + 8 + len(rest)) % _PAGE)
    header = f"{start}{zlib.crc32(rest.encode()):08x}{rest}".encode()
    with replacing(output) as scratch, open(scratch, "wb") as file:
        opening = memoryview(struct.pack("<Q", len(header)) + header)
        write_in_huge_pages(file, (piece for part in ([opening], data) for piece in part))


def stand_in(fits: str, size: int) -> bytes:
    """What the library has in the place of its weights: the `Wanted` of weights.c."""
    return struct.pack("<q56s", size, fits.encode())


def _members(tensors: Iterable[tuple[str, int, TensorType]], size: int) -> Iterable[str]:
    """The format allows no gaps, so the padding between tensors is tensors too."""
    end = 0
    for number, (name, offset, type) in enumerate(tensors):
        if offset > end:
            yield _member(f"padding.{number}", "U8", [offset - end], end, offset)
        dtype, shape = type.dtype, cast(tuple[int, ...], type.shape)
        end = offset + math.prod(shape) * dtype.itemsize
        kind = "U" if dtype.is_narrow else _DTYPES.get(dtype.kind, "U")
        spelling = f"{kind}{8 * dtype.itemsize}"
        yield _member(f"{number}.{name}", spelling, list(shape), offset, end)
    if size > end:
        yield _member("padding", "U8", [size - end], end, size)


def _member(name: str, dtype: str, shape: list[int], start: int, end: int) -> str:
    name = name.encode(errors="replace").decode()  # JSON's readers refuse half a surrogate pair
    facts = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    return json.dumps({name: facts}, separators=(",", ":"))[1:-1]
