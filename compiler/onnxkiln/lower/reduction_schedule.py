"""The schedule of a kernel that reduces: which way its vectors run, and what it keeps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from onnxkiln.ir import Op, Shape, Value, element_count
from onnxkiln.loops.approximations import APPROXIMATIONS
from onnxkiln.loops.ops import F32
from onnxkiln.lower.kernel import Kernel, Output, aligned_values, reads_of
from onnxkiln.lower.nests import NO_LOOP, Loop, fitted_width, plan_loops
from onnxkiln.prims import kiln
from onnxkiln.prims.index_maps import Index, count_of, reshape_index, shape_of, typical_count
from onnxkiln.symbolic import Size

_COSTLY = frozenset(APPROXIMATIONS[F32])
_MOST_JAMMED = 4


@dataclass(frozen=True)
class RowLayout:
    """A row is all that one result is reduced from: the `axes` of `space`."""

    reduces: list[Op]
    space: Shape
    kept_shape: Shape
    axes: tuple[int, ...]
    short: list[Output]  # with one element for each row
    full: list[Output]

    def place(self, value: Value, index: Index) -> Index:
        if count_of(value) != element_count(self.kept_shape):
            return reshape_index(index, self.space, shape_of(value))
        kept = tuple(0 if axis in self.axes else each for axis, each in enumerate(index))
        return reshape_index(kept, self.kept_shape, shape_of(value))

    def reads(self, index: Index) -> Iterator[Size]:
        for op in self.reduces:
            yield from reads_of(op.operands[0], index)
        for output in self.full + self.short:
            yield from reads_of(output.core, self.place(output.core, index))

    def writes(self, index: Index) -> list[Size]:
        return [each.offset(self.place(each.core, index)) for each in self.full + self.short]


@dataclass(frozen=True)
class ReductionSchedule:
    """Vectors of `width` run either `along` a row, or `across` as many rows as they have lanes."""

    layout: RowLayout
    kept: list[Loop]
    reduced: list[Loop]
    along: Loop
    across: Loop
    width: int
    jam: int  # steps of the last kept loop that go through the reduced ones together
    saved: dict[Value, Op]  # costly values that several passes need, with the first of those


def schedule_reductions(kernel: Kernel, given_axes: int = 0) -> ReductionSchedule:
    """It has no loops for the first `given_axes`."""
    cpu, reduces, outputs = kernel.task.cpu, kernel.ops_named(kiln.REDUCE), kernel.outputs()
    first = reduces[0]
    axes, space = first.attrs["axes"], shape_of(first.operands[0])
    short = [each for each in outputs if count_of(each.core) == count_of(first.result)]
    full = [each for each in outputs if each not in short]
    layout = RowLayout(reduces, space, shape_of(first.result), axes, short, full)
    covered = (*[1] * given_axes, *space[given_axes:])
    outer, inner = plan_loops(covered, layout.reads, layout.writes, cpu, axes)
    kept = [loop for loop in outer if loop.axes[0] not in axes]
    reduced = [loop for loop in outer if loop.axes[0] in axes]
    if inner.axes and inner.axes[0] in axes:
        width = fitted_width(inner.extent, 2 * cpu.lanes)
        jam, saved = 1, _saved(layout)
        if not saved and (sharing := _loop_sharing_a_factor(layout, kept)):
            assert isinstance(sharing.extent, int)
            kept = [*(loop for loop in kept if loop is not sharing), sharing]
            jam = min(sharing.extent, _MOST_JAMMED)
            width = min(width, cpu.lanes)
        return ReductionSchedule(layout, kept, reduced, inner, NO_LOOP, width, jam, saved)
    jam, width, last = 1, cpu.lanes, kept[-1].extent if kept else 1
    if kernel.ops_named(kiln.WINDOW) and isinstance(last, int) and last >= 4:
        # Neighbouring windows share most of their loads.
        jam = min((4, 5, 3), key=lambda n: -(-last // n) * n if n <= last else 2 * last)
    else:  # independent sums, to hide the adder's latency
        is_product = len(reduces) == 1 and summed_product(first) is not None
        width *= next(
            n for n in (8 if is_product else 4, 4, 1) if n == 1 or inner.extent % (n * width) == 0
        )
    return ReductionSchedule(layout, kept, reduced, NO_LOOP, inner, width, jam, {})


def summed_product(reduce: Op) -> Op | None:
    source = reduce.operands[0].op
    if source is None or source.name != kiln.MAP:
        return None
    return source if (reduce.attrs["fn"], source.attrs.get("fn")) == ("add", "mul") else None


def _loop_sharing_a_factor(layout: RowLayout, kept: list[Loop]) -> Loop | None:
    """One whose steps all read the same rows of the larger factor, as query heads read keys."""
    product = summed_product(layout.reduces[0])
    if product is None or len(layout.reduces) > 1 or layout.full:
        return None
    larger = max(map(shape_of, product.operands), key=typical_count)
    for loop in kept:
        is_shared = len(larger) == len(layout.space) and all(
            larger[axis] == 1 for axis in loop.axes
        )
        if is_shared and isinstance(loop.extent, int) and loop.extent > 1:
            return loop
    return None


def _saved(layout: RowLayout) -> dict[Value, Op]:
    passes = [aligned_values([op.operands[0]]) for op in layout.reduces]
    last = aligned_values([output.core for output in layout.full])
    needs = Counter(value for values in (*passes, last) for value in values)
    saved: dict[Value, Op] = {}
    for op, values in zip(layout.reduces, passes, strict=True):
        for value in values:
            if value.op is not None and value.op.attrs.get("fn") in _COSTLY and needs[value] > 1:
                saved.setdefault(value, op)
    return saved
