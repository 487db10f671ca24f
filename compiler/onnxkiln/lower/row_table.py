"""Where the rows of a block lie in the left side of a product, which may be any view."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import Shape, Value, element_count
from onnxkiln.loops.ops import I64
from onnxkiln.loops.sizes import SCALAR
from onnxkiln.lower.kernel import Task
from onnxkiln.prims.index_maps import (
    Index,
    dense_strides,
    from_prefixes,
    prefixes,
    shape_of,
    stretched_index,
    view_offset,
)
from onnxkiln.symbolic import Dim, Size


class RowTable:
    """For up to `height` of the rows of `left` whose indices start with `given`."""

    def __init__(self, task: Task, left: Value, given: Index, shape: Shape, height: int) -> None:
        self.b, self.left, self.given, self.shape = task.b, left, given, shape
        self.strides = dense_strides(shape)
        self.offsets = task.allocate(I64, height)
        # Dividing by a dynamic size is slow, so each row's quotients are counted up, and kept.
        self.quotients = {
            axis: task.allocate(I64, height)
            for axis, size in enumerate(shape)
            if size != 1 and isinstance(self.strides[axis], Dim)
        }

    def fill(self, batch: Index, first: Size, count: Size) -> None:
        b, whole = self.b, shape_of(self.left)

        def locate(row: Size, carried: Sequence[Value]) -> Sequence[Value]:
            flat, later = list(self._prefixes(first + row)), []
            counters = zip(self.quotients.items(), carried[::2], carried[1::2], strict=True)
            for (axis, table), quotient, end in counters:
                b.store(table, row, SCALAR, b.resize(quotient, I64))
                flat[axis] = b.name(quotient, element_count(self.shape[: axis + 1]))
                is_last = b.compare("eq", b.size(first + row + 1), end)
                later += [
                    b.select(is_last, b.add(quotient, 1), quotient),
                    b.select(is_last, b.add(end, b.size(self.strides[axis])), end),
                ]
            index = (*batch, *self.given, *from_prefixes(tuple(flat), self.shape))
            index += (0,) * (len(whole) - len(index))
            offset = view_offset(self.left, stretched_index(index, whole))
            b.store(self.offsets, row, SCALAR, b.size(offset, I64))
            return later

        initial: list[Value] = []  # for each axis, its quotient and the row at which that grows
        for axis in self.quotients:
            quotient = b.quotient(first, self.strides[axis])
            initial += map(b.size, (quotient, (quotient + 1) * self.strides[axis]))
        b.loop(count, locate, initial)

    def index(self, first: Size, row: Size) -> Index:
        """Of a row of the block that the table holds."""
        flat = list(self._prefixes(first + row))
        for axis, table in self.quotients.items():
            quotient = self.b.load(table, row, SCALAR, settled=False)
            flat[axis] = self.b.name(quotient, element_count(self.shape[: axis + 1]))
        return (*self.given, *from_prefixes(tuple(flat), self.shape))

    def _prefixes(self, number: Size) -> Index:
        return prefixes(self.b.in_range(number, element_count(self.shape)), self.shape)
