"""How one reduction takes in its terms: one at a time, or all of a small window at once."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from onnxkiln.ir import DType, Op, Value
from onnxkiln.loops.builder import LoopBuilder
from onnxkiln.loops.elementwise import extreme, scalar_function
from onnxkiln.loops.ops import I8, I16, lanes_of, register_type, with_lanes
from onnxkiln.lower.kernel import Kernel, Reader
from onnxkiln.prims.index_maps import Index
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.scalar import reduction_identity
from onnxkiln.schedules.reductions import paired_product, summed_product

Term = tuple[Reader, Index]
Factors = Sequence[Value]  # the unsigned byte, and the signed one
_SUMS_IN_128_BITS = 4


class Terms:
    def __init__(self, kernel: Kernel, reduce: Op, saved: Container[Value]) -> None:
        self.b, self.cpu, self.op = kernel.b, kernel.task.cpu, reduce
        self.fn, self.dtype = reduce.attrs["fn"], tensor_type(reduce.result).dtype
        self.product = None if reduce.operands[0] in saved else summed_product(reduce)
        self.paired = paired_product(reduce, self.cpu)

    def nothing(self, lanes: int) -> Value:
        type = with_lanes(register_type(self.dtype), lanes)
        return self.b.constant(reduction_identity(self.fn, self.dtype), type)

    def combine(self, x: Value, y: Value) -> Value:
        if self.op.attrs.get("may_skip_nan") and self.dtype.is_float:
            return self.b.select(self.b.compare("ogt", x, y), x, y)
        return scalar_function(self.b, self.fn, self.dtype, x, y)

    def take(self, lines: Sequence[Sequence[Term]], total: Value) -> Value:
        """`lines` holds the terms, line by line of the window."""
        terms, (source,) = [term for line in lines for term in line], self.op.operands
        if len(terms) > 1 and self.fn in ("min", "max") and self.dtype.is_float:
            return extreme(self.b, self.fn, *(x.read(source, at) for x, at in terms), total)
        half = lanes_of(total.type) // 2
        if len(terms) > 1 and self.paired and _SUMS_IN_128_BITS <= half <= self.cpu.lanes:
            bytes = self.paired.operands
            factors = [[x.operands(bytes, at) for x, at in line] for line in lines]
            return _add_in_pairs(self.b, factors, total)
        for reader, index in terms:
            if self.product:
                left, right = reader.operands(self.product.operands, index)
                total = self.b.multiply_add(left, right, total)
            else:
                total = self.combine(reader.read(source, index), total)
        return total


def _add_in_pairs(b: LoopBuilder, lines: Sequence[Sequence[Factors]], total: Value) -> Value:
    """Products of bytes, two taps at a time, as in a quantised depthwise convolution.

    Two taps interleave into two vectors. That is quick only within each 128 bits, so the sums are
    put in order last.
    """
    lanes = lanes_of(total.type)
    halves = [[n for n in range(lanes) if n // _SUMS_IN_128_BITS % 2 == side] for side in (0, 1)]

    def shorts(first: Value | int, second: Value, *, signed: bool) -> list[Value]:
        taps = (b.lift(each, with_lanes(I8, lanes)) for each in (first, second))
        x, y = (b.opaque(b.resize(each, I16, signed=signed)) for each in taps)
        return [b.shuffle(x, y, (n + at for n in half for at in (0, lanes))) for half in halves]

    sums = [b.shuffle(total, total, half) for half in halves]
    for (x, weight), (next_x, next_weight), counts_first in _pairs(lines):
        left = shorts(x, next_x, signed=False)
        right = shorts(weight if counts_first else 0, next_weight, signed=True)
        sums = [b.dot(*each, DType.i16, DType.i16) for each in zip(sums, left, right, strict=True)]
    return b.shuffle(sums[0], sums[1], map([*halves[0], *halves[1]].index, range(lanes)))


def _pairs(lines: Sequence[Sequence[Factors]]) -> Iterator[tuple[Factors, Factors, bool]]:
    """Those that neighbouring windows have too: one tap above another, or else side by side.

    A tap that is left over takes its neighbour again, which then does not count.
    """
    for upper, lower in zip(lines[::2], lines[1::2], strict=False):
        yield from ((above, below, True) for above, below in zip(upper, lower, strict=True))
    rest = lines[-1] if len(lines) % 2 else ()
    yield from ((left, right, True) for left, right in zip(rest[::2], rest[1::2], strict=False))
    if len(rest) % 2:
        yield rest[max(len(rest) - 2, 0)], rest[-1], False
