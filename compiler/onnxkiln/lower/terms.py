"""How one reduction takes in its terms: one at a time, or all of a small window at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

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


class Terms:
    def __init__(self, kernel: Kernel, reduce: Op) -> None:
        self.b, self.cpu, self.op = kernel.b, kernel.task.cpu, reduce
        self.fn, self.dtype = reduce.attrs["fn"], tensor_type(reduce.result).dtype
        self.product, self.paired = summed_product(reduce), paired_product(reduce, self.cpu)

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
        if len(terms) > 1 and self.paired and lanes_of(total.type) in range(4, self.cpu.lanes + 1):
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
    """Products of bytes, two taps at a time, as in a quantised depthwise convolution."""
    type = with_lanes(I8, lanes := lanes_of(total.type))
    order = tuple(lane + side * lanes for lane in range(lanes) for side in (0, 1))

    def shorts(first: Value | int, second: Value, *, signed: bool) -> Value:
        halves = [b.lift(each, type) for each in (first, second)]
        pairs = b.pure("vector.shuffle", halves, with_lanes(I8, 2 * lanes), mask=order)
        return b.resize(pairs, I16, signed=signed)

    for (x, weight), (next_x, next_weight), counts_first in _pairs(lines):
        left = shorts(x, next_x, signed=False)
        right = shorts(weight if counts_first else 0, next_weight, signed=True)
        total = b.dot(total, left, right, DType.i16, DType.i16)
    return total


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
