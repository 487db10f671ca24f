"""What a product costs in each precision, in f32 multiply-adds on the least CPU of the target."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Op, Region, Shape, Value
from onnxkiln.microkernels.forms import BF16, I8, I16, MOST_ROUNDED_DEPTH, PLAIN, Form
from onnxkiln.microkernels.table import cheapest
from onnxkiln.passes.winograd import tile_sizes
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import is_constant
from onnxkiln.prims.index_maps import shape_of, typical_count
from onnxkiln.symbolic import Size, Symbol, free_symbols, substitute
from onnxkiln.target import Target

FORMS = {"f32": PLAIN[DType.f32], "bf16": BF16, "i16": I16, "i8": I8}  # by precision


class Method(NamedTuple):
    cost: float
    precision: str
    winograd: int = 0  # the points of a tile on each axis
    activations: str | None = None  # the statistics of the left side, to balance it by


@record
class Costs:
    target: Target
    batches: Mapping[Symbol, Size]  # the sizes that count as 1, or they would dwarf the others

    @staticmethod
    def of(body: Region, target: Target) -> Costs:
        """A first axis is a batch, unless it is all that a table of rows has."""
        shapes = [shape for shape in map(shape_of, body.args) if len(shape) > 1]
        leading = (s[0] for s in shapes if len(s) > 2 or not isinstance(s[1], int))
        return Costs(target, {each: 1 for size in leading for each in free_symbols(size)})

    def shape(self, value: Value) -> Shape:
        return tuple(substitute(size, self.batches) for size in shape_of(value))

    def direct(self, op: Op, precision: str) -> Method:
        (_, right), result = map(self.shape, op.operands), self.shape(op.result)
        is_weight, form = is_constant(op.operands[1]), FORMS[precision]
        if op.name == kiln.CONV:
            count, rows = op.attrs["groups"], _typical(*result[2:])
            depth, columns = _typical(*right[1:]), _typical(right[0]) // count
            is_window = _typical(*right[2:]) > 1
        else:
            count, rows = _typical(*right[:-2]), _typical(*result[:-1])
            rows //= max(count, 1)
            depth, columns, is_window = _typical(right[-2]), _typical(right[-1]), False
        return Method(
            count * self.gemm(form, rows, depth, columns, is_weight, is_window), precision
        )

    def winograd(self, op: Op, precision: str) -> Method | None:
        """The cheapest tile, if it gains enough to be worth its larger weights."""
        form, tuning = FORMS[precision], self.target.tuning
        filters, channels, *taps = map(_typical, shape_of(op.operands[1]))
        outputs, groups = list(map(_typical, self.shape(op.result)[2:])), int(op.attrs["groups"])
        filters //= groups

        def cost(points: int) -> float:
            step, axes = points - taps[0] + 1, zip(outputs, op.attrs["dilations"], strict=True)
            tiles: int = math.prod(-(-n // (step * d)) * d for n, d in axes)
            transforms = tiles * (filters + channels) * tuning.transform_cost
            products: int = points ** len(taps) * groups
            return products * (self.gemm(form, tiles, channels, filters) + transforms)

        sizes = tile_sizes(op, tuning) if min(outputs) > 0 else []
        best = min((Method(cost(points), precision, points) for points in sizes), default=None)
        direct = self.direct(op, precision).cost
        return best if best and best.cost < tuning.winograd_share * direct else None

    def gemm(
        self,
        form: Form,
        rows: int,
        depth: int,
        columns: int,
        is_weight: bool = True,
        is_window: bool = False,
    ) -> float:
        cpu, tuning = self.target.cpus[0], self.target.tuning
        rate = cheapest(form, cpu).cost / cheapest(FORMS["f32"], cpu).cost
        fetch = tuning.weight_cost / form.run
        cost = depth * columns * (rows * rate + fetch)
        if form.rounds_left:
            blocks = math.ceil(depth / MOST_ROUNDED_DEPTH)
            cost += rows * depth * tuning.rounding_cost * (1.5 if is_window else 1)
            cost += rows * blocks * (tuning.row_block_cost + columns * tuning.rescaling_cost)
            cost += 0 if is_weight else depth * columns * tuning.column_rounding_cost * form.run / 2
        return cost


def _typical(*sizes: Size) -> int:
    return typical_count(sizes)
