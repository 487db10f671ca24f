"""Winograd's inner product, for cores whose adders a plain product leaves idle.

`(a0 + b1) * (a1 + b0)` is two terms of a sum, and also `a0 * a1` and `b0 * b1`, which are taken out
once for each row and column. A tile's vectors take turns: at each pair of steps, half of them do
this and half multiply plainly. Every other time it is `(b1 - a0) * (a1 - b0)`, so that the surplus
of positive rows cancels.

The rounding error goes with the norms of the row and the column, which are first made alike by
powers of two. Where that error would show, a row is summed plainly: if a few of its values outweigh
the rest, if a weight is nearly zero (passes/pairing.py), or if its sums come out far too small.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from itertools import islice

from onnxkiln.ir import DType, Value
from onnxkiln.loops.ops import F32, I32, I64, lanes_of, with_lanes
from onnxkiln.loops.sizes import Lanes
from onnxkiln.microkernels.emitter import Cursor, PackedEmitter, Step
from onnxkiln.microkernels.forms import EXPONENT_BITS, PAIRED_TURN
from onnxkiln.microkernels.row_packing import SAFE_SQUARES, RowPacker
from onnxkiln.microkernels.tiles import Tile
from onnxkiln.symbolic import Size, equal

_SCALE, _FLOOR, _SURPLUS = range(3)  # a row's parameters. There is a surplus for each parity
_LEAST_SPREAD = 2  # of a row's L1 norm over its L2 norm, which is that of four equal values
_MOST_CANCELLATION = 32  # by which the greatest of a row's sums may be below the usual size


class PairPacker(RowPacker):
    """Scales each block so that its values are like the weights, whose columns add up to about 1.

    One that must be summed plainly keeps its values, and gets a floor of infinity.
    """

    codes, parameter_count = DType.f32, 4

    def pack_block(self) -> Sequence[Value]:
        b, (squares, magnitudes, surplus) = self.b, self.measure()
        norm = b.apply("math.sqrt", squares)
        tests = (
            b.compare("ogt", squares, SAFE_SQUARES[0]),
            b.compare("olt", squares, SAFE_SQUARES[1]),
            b.compare("ogt", magnitudes, b.mul(norm, _LEAST_SPREAD)),
        )
        may_pair = reduce(partial(b.apply, "arith.andi"), tests)
        depth, length = (
            b.convert("arith.sitofp", b.size(each, I64), F32)
            for each in (self.given.length, self.length)
        )
        root = b.apply("math.sqrt", length)
        ratio = b.mul(norm, b.apply("arith.divf", b.mul(depth, math.sqrt(2)), root))
        bits = b.apply("arith.andi", b.convert("arith.bitcast", ratio, I32), EXPONENT_BITS)
        scale = b.select(may_pair, b.convert("arith.bitcast", bits, F32), 1)
        factor = b.apply("arith.divf", 1, scale)

        def copy(start: Size, lanes: Lanes, x: Value, _: Sequence[Value]) -> Sequence[Value]:
            b.store(self.packed, start + lanes.position, lanes, b.mul(x, factor))
            return ()

        self.sweep(4, copy)
        floor = b.apply("arith.divf", root, b.mul(b.mul(depth, depth), _MOST_CANCELLATION))
        surplus = [b.mul(b.mul(each, factor), factor) for each in surplus]
        return [scale, b.select(may_pair, floor, math.inf), *surplus]

    def measure(self) -> tuple[Value, Value, list[Value]]:
        """The sums of the squares and of the magnitudes, and the surplus of each parity."""
        b = self.b

        def picked(x: Value, lanes: Sequence[int]) -> Value:
            return b.pure("vector.shuffle", [x, x], with_lanes(F32, len(lanes)), mask=tuple(lanes))

        def visit(_: Size, lanes: Lanes, x: Value, sums: Sequence[Value]) -> Sequence[Value]:
            partners = picked(x, [lane ^ 1 for lane in range(lanes.count)])
            return (
                b.multiply_add(x, x, sums[0]),
                b.add(b.apply("math.absf", x), sums[1]),
                b.multiply_add(x, partners, sums[2]),
            )

        squares, magnitudes, pairs = self.sweep(4, visit, [b.constant(0, F32)] * 3)
        count = lanes_of(pairs.type)
        added, taken = (range(first, count, PAIRED_TURN) for first in (0, 4))
        surplus = [
            b.fold_lanes(
                b.sub(*(picked(pairs, [n + first for n in of]) for of in (added, taken))), b.add
            )
            for first in (0, 2)
        ]
        return b.fold_lanes(squares, b.add), b.fold_lanes(magnitudes, b.add), surplus


class PairedEmitter(PackedEmitter):
    """A column's two parameters are its surplus for each parity, or NaN if it must not pair."""

    packer = PairPacker

    def __init__(self, tile: Tile, unroll: int) -> None:
        super().__init__(tile, PAIRED_TURN)
        self.given = self.given._replace(steps=self.given.steps // PAIRED_TURN * PAIRED_TURN)

    def compute(self) -> None:
        b, tile, zeros = self.b, self.tile, [self.zero()] * len(self.places)
        either, both = (partial(b.apply, name) for name in ("arith.ori", "arith.andi"))
        surplus = [
            (self.decoder.zeros if vector % 2 else self.decoder.scales)(0, column)
            for vector, column in enumerate(tile.columns)
        ]

        def paired() -> Sequence[Value]:
            initial = [
                b.sub(b.sub(0, each), self.row_parameter(row, _SURPLUS + vector % 2))
                for row in range(tile.rows)
                for vector, each in enumerate(surplus)
            ]
            return self.sum_up(self.step, initial)

        def is_clear(row: int) -> Value:
            floor, sums = self.row_parameter(row, _FLOOR), totals[row * tile.vectors :]
            above = (b.compare("ogt", b.apply("math.absf", x), floor) for x in sums[: tile.vectors])
            return b.any_lane(reduce(either, above))

        def mend() -> None:
            self.finish(kept(totals, True))
            self.add_up(kept(self.sum_up(self.step, zeros, unroll=1), False), resumes=True)

        def kept(sums: Sequence[Value], if_clear: bool) -> list[Value]:
            """The other rows get -0, which changes nothing that it is added to."""
            pairs = ((x, -0.0) if if_clear else (-0.0, x) for x in sums)
            return [b.select(are_clear[n // tile.vectors], *pair) for n, pair in enumerate(pairs)]

        joint = reduce(b.add, surplus)
        floors = (self.row_parameter(row, _FLOOR) for row in range(tile.rows))
        has_use = reduce(either, (b.compare("olt", each, math.inf) for each in floors))
        may_pair = b.select(b.any_lane(b.compare("uno", joint, joint)), False, has_use)
        totals = b.if_else(may_pair, paired, lambda: zeros)
        are_clear = list(map(is_clear, range(tile.rows)))
        b.if_else(reduce(both, are_clear), partial(self.finish, totals), mend)

    def one_turn(
        self, step: Step, cursors: Iterable[Cursor], totals: Sequence[Value]
    ) -> Sequence[Value]:
        places = list(cursors)
        if len(places) == 1:
            return step(places[0], totals)
        for number, pair in enumerate(zip(places[::2], places[1::2], strict=True)):
            totals = self.two_steps(pair, totals, parity=number % 2, subtracts=number >= 2)
        return totals

    def two_steps(
        self, steps: Sequence[Cursor], totals: Sequence[Value], *, parity: int, subtracts: bool
    ) -> list[Value]:
        b, vectors, totals = self.b, self.tile.vectors, list(totals)
        lines = list(zip(*(self.right(at.panels) for at in steps), strict=True))
        for row, (a0, a1) in enumerate(zip(*(self.left(at.offset) for at in steps), strict=True)):
            # The plain ones go first, so that the others' sums can overwrite `a0` and `a1`.
            for vector in sorted(range(vectors), key=lambda each: each % 2 == parity):
                (b0, b1), place = lines[vector], row * vectors + vector
                if vector % 2 != parity:
                    terms = [(a0, b0), (a1, b1)]
                elif subtracts:
                    terms = [(b.sub(b1, a0), b.sub(a1, b0))]
                else:
                    terms = [(b.add(a0, b1), b.add(a1, b0))]
                for term in terms:
                    totals[place] = self.multiply_add(*term, totals[place])
        return totals

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        """LLVM would move a sum into the register of a dead factor, and then run out of them."""
        return self.b.opaque(self.b.multiply_add(left, right, total), *self.b.unify(left, right))

    def prefetches_at(self, step: int) -> bool:
        return step % 4 == 0

    def finish(self, totals: Sequence[Value]) -> None:
        is_first = self.b.condition(equal(self.given.resumes, 0))
        self.b.if_else(is_first, *(partial(self.add_up, totals, resumes=n > 0) for n in (0, 1)))

    def add_up(self, totals: Sequence[Value], *, resumes: bool) -> None:
        b, remaining = self.b, zip(self.places, totals, strict=True)
        for row in range(self.tile.rows):
            scale = self.row_parameter(row, _SCALE)
            for place, total in islice(remaining, self.tile.vectors):
                if resumes:
                    earlier = b.load(self.sums, place, self.lanes, settled=False)
                    result = b.multiply_add(total, scale, earlier)
                else:
                    result = b.mul(total, scale)
                b.store(self.sums, place, self.lanes, result)
