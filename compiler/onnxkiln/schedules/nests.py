"""A loop nest, as the axes of each loop from the outermost in. The last loop is the vector one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from onnxkiln.basics.records import record
from onnxkiln.ir import Shape, element_count
from onnxkiln.ir.verify import require
from onnxkiln.prims.index_maps import Index, delinearize
from onnxkiln.symbolic import Size

Axes: TypeAlias = tuple[int, ...]
Nest: TypeAlias = tuple[Axes, ...]
_MOST_LANES = 128


@record
class Loop:
    """One loop over one or several axes."""

    axes: Axes
    sizes: Shape

    @property
    def extent(self) -> Size:
        return element_count(self.sizes)

    def place(self, index: Index, position: Size) -> Index:
        placed = dict(zip(self.axes, delinearize(position, self.sizes), strict=True))
        return tuple(placed.get(axis, each) for axis, each in enumerate(index))


NO_LOOP = Loop((), ())


def loops_of(nest: Nest, shape: Shape) -> tuple[list[Loop], Loop]:
    """The outer loops and the vector one. An axis that `nest` omits gets an outermost loop."""
    named = {axis for axes in nest for axis in axes}
    omitted = [(axis,) for axis, size in enumerate(shape) if size != 1 and axis not in named]
    loops = [Loop(axes, tuple(shape[axis] for axis in axes)) for axes in (*omitted, *nest)]
    return (loops[:-1], loops[-1]) if nest else (loops, NO_LOOP)


def place_all(loops: Sequence[Loop], index: Index, positions: Index) -> Index:
    for loop, position in zip(loops, positions, strict=True):
        index = loop.place(index, position)
    return index


def fitted_width(extent: Size, width: int) -> int:
    """No wider than it takes to hold `extent` lanes."""
    return min(width, 1 << max(extent - 1, 0).bit_length()) if isinstance(extent, int) else width


def check_nest(nest: Nest, shape: Shape) -> None:
    axes = [axis for loop in nest for axis in loop]
    is_valid = all(nest) and len(set(axes) & set(range(len(shape)))) == len(axes)
    require_schedule(is_valid, f"the loops must name axes of {list(shape)}, none twice")


def check_lanes(lanes: int) -> None:
    is_vector = 0 < lanes <= _MOST_LANES and lanes.bit_count() == 1
    require_schedule(is_vector, f"`lanes` must be a power of two up to {_MOST_LANES}")


def require_schedule(condition: object, message: str) -> None:
    require(condition, message, "invalid-attribute")
