"""DequantizePacked: the block formats of GGUF files, except those that need lattice codebooks.

A decoder takes one block in each row of a byte matrix, and gives that block's values.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import element_type
from onnxkiln.prims import Tensor, concat, gather, where
from onnxkiln.symbolic import equal

Decoder = Callable[[Tensor], Tensor]
FORMATS: dict[str, tuple[int, int, Decoder]] = {}
_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


@op("DequantizePacked", since=29)
def dequantize_packed(x: Tensor, *, format: str, shape: list[int], output_dtype: int) -> Tensor:
    if format not in FORMATS:
        help = f"the supported formats are {', '.join(FORMATS)}"
        raise ModelError("unsupported", f"the format {format!r} is not supported", help=help)
    elements, size, decode = FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        message = f"the shape {shape} is not made of rows of whole blocks of {elements} elements"
        raise ModelError("invalid-attribute", message)
    blocks = math.prod(shape) // elements
    message = f"{shape} takes {{}} bytes as {format}, but there are {{}}"
    x.graph.require(equal(blocks * size, x.size), message, blocks * size, x.size)
    with x.graph.folder.unlimited():
        values = decode(x.reshape([blocks, size]))
    return values.reshape(shape).cast(element_type(output_dtype))


def _format(elements: int, size: int) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        FORMATS["gguf:" + decode.__name__.strip("_")] = (elements, size, decode)
        return decode

    return register


def _number(block: Tensor, start: int, dtype: DType = DType.f16) -> Tensor:
    """A little-endian float, as a column of f32."""
    word = DType.u16 if dtype is DType.f16 else DType.u32
    shifts = block.graph.constant(range(0, dtype.bits, 8), word)
    parts = block[:, start : start + dtype.itemsize].cast(word) << shifts
    return parts.sum(1, keepdims=True).bitcast(dtype).widened()


def _fields(data: Tensor, width: int, run: int) -> Tensor:
    """Each `run` bytes give their lowest `width` bits, then their next ones, and so on, as i8."""
    runs = data.split_axis(1, data.shape[1] // run, 1, run)
    shifts = np.arange(0, 8, width, dtype=np.uint8)[:, None]
    return ((runs >> shifts) & ((1 << width) - 1)).merge_axes(1, 3).bitcast(DType.i8)


def _scaled(codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each column of `scales` and `offsets` serves an equal share of the codes."""
    count = scales.shape[1]
    values = codes.cast(DType.f32).split_axis(1, count, codes.shape[1] // count) * scales[..., None]
    return values if offsets is None else values + offsets[..., None]


def _five_bits(block: Tensor) -> Tensor:
    return _fields(block[:, 4:], 4, 16) | (_fields(block[:, :4], 1, 1) << 4)


def _levels(codes: Tensor) -> Tensor:
    return gather(codes.graph.constant(_NONLINEAR_LEVELS, DType.i8), [codes.cast(DType.i32)])


def _fp4(data: Tensor, run: int) -> Tensor:
    codes = _fields(data, 4, run)
    return where(codes.eq(8), 0, codes).bitcast(DType.f4e2m1)  # there is no -0 here


def _with_six_bit_scales(block: Tensor, codes: Tensor) -> Tensor:
    """Eight scales and eight offsets share 12 bytes; the last four of each are split in two."""

    def factors(own: Tensor, nibbles: Tensor) -> Tensor:
        return concat([own & 63, nibbles | ((own >> 6) << 4)], 1).cast(DType.f32)

    scales = factors(block[:, 4:8], block[:, 12:16] & 15) * _number(block, 0)
    offsets = factors(block[:, 8:12], block[:, 12:16] >> 4) * -_number(block, 2)
    return _scaled(codes, scales, offsets)


@_format(128, 18)
def _q1_0(block: Tensor) -> Tensor:
    return _scaled(_fields(block[:, 2:], 1, 1) * 2 - 1, _number(block, 0))


@_format(64, 18)
def _q2_0(block: Tensor) -> Tensor:
    return _scaled(_fields(block[:, 2:], 2, 1) - 1, _number(block, 0))


@_format(32, 18)
def _q4_0(block: Tensor) -> Tensor:
    return _scaled(_fields(block[:, 2:], 4, 16) - 8, _number(block, 0))


@_format(32, 20)
def _q4_1(block: Tensor) -> Tensor:
    return _scaled(_fields(block[:, 4:], 4, 16), _number(block, 0), _number(block, 2))


@_format(32, 22)
def _q5_0(block: Tensor) -> Tensor:
    return _scaled(_five_bits(block[:, 2:]) - 16, _number(block, 0))


@_format(32, 24)
def _q5_1(block: Tensor) -> Tensor:
    return _scaled(_five_bits(block[:, 4:]), _number(block, 0), _number(block, 2))


@_format(32, 34)
def _q8_0(block: Tensor) -> Tensor:
    return _scaled(block[:, 2:].bitcast(DType.i8), _number(block, 0))


@_format(32, 36)
def _q8_1(block: Tensor) -> Tensor:
    return _scaled(block[:, 4:].bitcast(DType.i8), _number(block, 0))


@_format(256, 84)
def _q2_k(block: Tensor) -> Tensor:
    scales = (block[:, :16] & 15).cast(DType.f32) * _number(block, 80)
    offsets = (block[:, :16] >> 4).cast(DType.f32) * -_number(block, 82)
    return _scaled(_fields(block[:, 16:80], 2, 32), scales, offsets)


@_format(256, 110)
def _q3_k(block: Tensor) -> Tensor:
    codes = _fields(block[:, 32:96], 2, 32) | (_fields(block[:, :32], 1, 32) << 2)
    scales = _fields(block[:, 96:104], 4, 8) | (_fields(block[:, 104:108], 2, 4) << 4)
    return _scaled(codes - 4, (scales - 32).cast(DType.f32) * _number(block, 108))


@_format(256, 144)
def _q4_k(block: Tensor) -> Tensor:
    return _with_six_bit_scales(block, _fields(block[:, 16:], 4, 32))


@_format(256, 176)
def _q5_k(block: Tensor) -> Tensor:
    codes = _fields(block[:, 48:], 4, 32) | (_fields(block[:, 16:48], 1, 32) << 4)
    return _with_six_bit_scales(block, codes)


@_format(256, 210)
def _q6_k(block: Tensor) -> Tensor:
    codes = _fields(block[:, :128], 4, 64) | (_fields(block[:, 128:192], 2, 32) << 4)
    scales = block[:, 192:208].bitcast(DType.i8).cast(DType.f32)
    return _scaled(codes - 32, scales * _number(block, 208))


@_format(256, 292)
def _q8_k(block: Tensor) -> Tensor:
    return _scaled(block[:, 4:260].bitcast(DType.i8), _number(block, 0, DType.f32))


@_format(32, 18)
def _iq4_nl(block: Tensor) -> Tensor:
    return _scaled(_levels(_fields(block[:, 2:], 4, 16)), _number(block, 0))


@_format(256, 136)
def _iq4_xs(block: Tensor) -> Tensor:
    scales = _fields(block[:, 4:8], 4, 1) | (_fields(block[:, 2:4], 2, 1) << 4)
    codes = _levels(_fields(block[:, 8:], 4, 16))
    return _scaled(codes, (scales - 32).cast(DType.f32) * _number(block, 0))


@_format(256, 54)
def _tq1_0(block: Tensor) -> Tensor:
    def digits(data: Tensor, count: int) -> Tensor:
        """A byte is a base-3 fraction, so multiplying by 3 moves the next digit to the top."""
        moved = data[:, None] * 3 ** np.arange(count, dtype=np.uint8)[:, None]
        return ((moved.cast(DType.i32) * 3) >> 8).merge_axes(1)

    runs = [digits(block[:, :32], 5), digits(block[:, 32:48], 5), digits(block[:, 48:52], 4)]
    return _scaled(concat(runs, 1) - 1, _number(block, 52))


@_format(256, 66)
def _tq2_0(block: Tensor) -> Tensor:
    return _scaled(_fields(block[:, :64], 2, 32) - 1, _number(block, 64))


@_format(32, 17)
def _mxfp4(block: Tensor) -> Tensor:
    # Halved, as the scale 2**128 is a number here, which f32 cannot hold.
    halves = block.graph.constant(2.0 ** np.arange(-128, 128), DType.f32)
    return _scaled(_fp4(block[:, 1:], 16) * 2, gather(halves, [block[:, :1].cast(DType.i32)]))


@_format(64, 36)
def _nvfp4(block: Tensor) -> Tensor:
    codes = block[:, :4]
    scales = (codes & 0x7F).bitcast(DType.f8e4m3fn).widened()
    # The scales are unsigned, and of the two codes that would be NaN one is 0 and one is 480.
    scales = where(codes.eq(0x7F), 0, where(codes.eq(0xFF), 480, scales))
    return _scaled(_fp4(block[:, 4:], 8), scales)
