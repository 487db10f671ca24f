"""Rounds a row of floats to integers as a GEMM packs it, with a scale for each block of its depth.

A row's codes depend on that row alone. A block with an infinity or a NaN gets a scale of NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

from onnxkiln.diagnostics import Location
from onnxkiln.ir import DType, Function, Value
from onnxkiln.ir.types import MemRefType, ScalarType
from onnxkiln.loops.ops import F32, F64, I32, INDEX, storage_type
from onnxkiln.loops.sizes import SCALAR, Lanes, SizeBuilder
from onnxkiln.microkernels.forms import LEAST_FLOAT, LEFT_NORM, ROUNDING_OFFSET
from onnxkiln.symbolic import Size, equal, size_max
from onnxkiln.target import Cpu

ROW_PARAMETERS = 2  # for each block: its scale, and its zero point
MOST_OVERRUN = 32  # codes that may be written past the end of a row
_LEAST_NORMAL = 2.0**-126
_SAFE_SQUARES = 1e-25, 1e30  # a sum of squares in this range has lost nothing in f32
_BYTE_STEPS = 254  # one is left for rounding the zero point

Visit = Callable[[Size, Lanes, Value, Sequence[Value]], Sequence[Value]]


class PackArguments(NamedTuple):
    """What a packer takes after its buffers: the row, the codes and the parameters."""

    length: Size
    block: Size
    parameter_stride: Size  # between blocks


class RowPacker:
    codes: ClassVar[DType]

    def __init__(self, cpu: Cpu) -> None:
        self.cpu, self.b = cpu, SizeBuilder(Location(), has_fma=cpu.has_fma)
        self.row, self.packed, self.parameters = (
            self.b.argument(MemRefType(each)) for each in (F32, storage_type(self.codes), F32)
        )
        sizes = (self.b.name(self.b.argument(INDEX), None) for _ in PackArguments._fields)
        self.given = PackArguments(*sizes)

    def build(self) -> Function:
        b, given = self.b, self.given

        def one_block(number: Size) -> None:
            self.start = number * given.block
            self.length = b.at_most(given.length - self.start, given.block)
            for position, value in enumerate(self.pack_block()):
                b.store(self.parameters, number * given.parameter_stride + position, SCALAR, value)

        blocks = b.quotient(given.length, given.block, rounds_up=True)
        b.each(size_max(blocks, 1), one_block)  # an empty row needs a scale too
        b.effect("func.return")
        return Function(f"pack_{self.codes}", b.region, {"kiln.hot": True})

    def pack_block(self) -> Sequence[Value]:
        """Gives its parameters."""
        raise NotImplementedError

    def sweep(self, vectors: int, visit: Visit, carried: Sequence[Value] = ()) -> Sequence[Value]:
        """Visits the block, so many vectors at a time. Past its end are zeros."""
        b, width = self.b, min(vectors * self.cpu.lanes, MOST_OVERRUN)
        whole, rest, lanes = self.length // width, self.length % width, b.lanes(width)

        def step(number: Size, values: Sequence[Value], read: Lanes = lanes) -> Sequence[Value]:
            start = self.start + number * width
            return visit(start, lanes, b.load(self.row, start + read.position, read), values)

        carried = b.loop(whole, step, [b.splat(each, width) for each in carried])
        is_whole = b.condition(equal(rest, 0))
        return b.if_else(
            is_whole, lambda: carried, lambda: step(whole, carried, b.lanes(width, rest))
        )

    def write(self, shifted: Callable[[Value], Value]) -> None:
        """`shifted` gives floats near ROUNDING_OFFSET, whose last bits are the codes."""

        def visit(start: Size, lanes: Lanes, x: Value, _: Sequence[Value]) -> Sequence[Value]:
            bits = self.b.convert("arith.bitcast", shifted(x), I32)
            codes = self.b.resize(bits, storage_type(self.codes))
            self.b.store(self.packed, start + lanes.position, lanes, codes)
            return ()

        self.sweep(4 // self.codes.itemsize, visit)


class ShortPacker(RowPacker):
    """Scales each block to the norm LEFT_NORM, which no element can then pass."""

    codes = DType.i16

    def pack_block(self) -> Sequence[Value]:
        b, squares = self.b, self.sum_of_squares(lambda x: x, F32)
        bounds = (
            b.compare("ogt", squares, _SAFE_SQUARES[0]),
            b.compare("olt", squares, _SAFE_SQUARES[1]),
        )
        is_safe = b.apply("arith.andi", *bounds)
        return b.if_else(is_safe, partial(self.pack_plainly, squares), self.pack_extremes)

    def sum_of_squares(self, widen: Callable[[Value], Value], element: ScalarType) -> Value:
        def visit(_: Size, __: Lanes, x: Value, sums: Sequence[Value]) -> Sequence[Value]:
            return [self.b.multiply_add(wide := widen(x), wide, sums[0])]

        (sums,) = self.sweep(4, visit, [self.b.constant(0, element)])
        return self.b.fold_lanes(sums, self.b.add)

    def pack_plainly(self, squares: Value) -> Sequence[Value]:
        b, norm = self.b, self.b.apply("math.sqrt", squares)
        factor = b.apply("arith.divf", LEFT_NORM, norm)
        self.write(lambda x: b.multiply_add(x, factor, ROUNDING_OFFSET))
        return [b.mul(norm, 1 / LEFT_NORM)]

    def pack_extremes(self) -> Sequence[Value]:
        """All zeros, or values whose squares leave the range of f32."""
        b = self.b
        squares = self.sum_of_squares(lambda x: b.convert("arith.extf", x, F64), F64)
        scale = b.convert("arith.truncf", b.mul(b.apply("math.sqrt", squares), 1 / LEFT_NORM), F32)
        is_zero = b.compare("oeq", squares, 0)
        divisor = b.add(b.select(is_zero, b.constant(1, F32), scale), LEAST_FLOAT)
        self.write(lambda x: b.add(b.apply("arith.divf", x, divisor), ROUNDING_OFFSET))
        scale = b.select(b.compare("olt", squares, math.inf), divisor, math.nan)
        return [b.select(is_zero, b.constant(0, F32), scale)]


class BytePacker(RowPacker):
    """Spreads each block's range over the codes, with 0 among the exact values."""

    codes = DType.u8
    least_code: ClassVar[int] = 0

    def pack_block(self) -> Sequence[Value]:
        b = self.b

        def extreme(beats: str, x: Value, y: Value) -> Value:
            return b.select(b.compare(beats, x, y), x, y)

        def visit(_: Size, __: Lanes, x: Value, known: Sequence[Value]) -> Sequence[Value]:
            low, high, fault = known
            return extreme("olt", x, low), extreme("ogt", x, high), b.multiply_add(x, 0, fault)

        lows, highs, faults = self.sweep(2, visit, [b.constant(0, F32)] * 3)
        low = b.fold_lanes(lows, partial(extreme, "olt"))
        high = b.fold_lanes(highs, partial(extreme, "ogt"))
        scale = b.sub(b.mul(high, 1 / _BYTE_STEPS), b.mul(low, 1 / _BYTE_STEPS))
        scale = extreme("ogt", scale, b.constant(_LEAST_NORMAL, F32))
        factor = b.apply("arith.divf", 1, scale)
        zero = b.sub(self.least_code, b.apply("math.floor", b.mul(low, factor)))
        self.write(lambda x: b.multiply_add(x, factor, b.add(zero, ROUNDING_OFFSET)))
        return b.add(scale, b.fold_lanes(faults, b.add)), zero


class SignedBytePacker(BytePacker):
    codes, least_code = DType.i8, -128
