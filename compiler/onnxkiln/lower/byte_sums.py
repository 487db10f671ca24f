"""Products of bytes, summed two taps at a time, as in a quantised depthwise convolution."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from onnxkiln.ir import DType, Value
from onnxkiln.loops.builder import LoopBuilder
from onnxkiln.loops.ops import I8, I16, lanes_of, with_lanes

Factors = Sequence[Value]  # the unsigned byte, and the signed one


def add_taps(b: LoopBuilder, lines: Sequence[Sequence[Factors]], total: Value) -> Value:
    """`lines` holds the factors of each tap, line by line of the window."""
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
