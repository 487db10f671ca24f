"""Scales and zero points: arrays that hold one value for each block of a larger one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from onnxkiln.basics.records import record
from onnxkiln.ir import Array
from onnxkiln.prims import Tensor, gather
from onnxkiln.prims.constants import is_uniform, may_change
from onnxkiln.prims.index_maps import matching_axes

Ints = tuple[int, ...]


class CutsBlocks(Exception):
    """A view would need a value for nearly every element."""


@record
class Blockwise:
    """Stands for an array of `shape`. The last block of an axis may be short."""

    values: Tensor  # a constant
    blocks: Ints
    shape: Ints

    @staticmethod
    def of(values: Tensor, shape: Ints) -> Blockwise:
        """From a constant that broadcasts to `shape`."""
        if not may_change(values.value) and is_uniform(values.array):
            values = values.graph.constant(np.full((1,) * len(shape), values.array.flat[0]))
        values = values.with_rank(len(shape))
        pairs = zip(values.shape, shape, strict=True)
        return Blockwise(values, tuple(size if have == 1 else 1 for have, size in pairs), shape)

    @property
    def counts(self) -> Ints:
        """Of blocks, on each axis."""
        return cast(Ints, self.values.shape)

    @property
    def uniform(self) -> Any:
        return self.values.uniform if self.values.size == 1 else None

    def refined(self, blocks: Sequence[int]) -> Blockwise:
        """With smaller blocks, each of which lies within one of its own."""
        values = self.values
        for axis, (old, new, size) in enumerate(zip(self.blocks, blocks, self.shape, strict=True)):
            if old != new:
                values = _take(values, np.arange(0, size, new) // old, axis)
        return Blockwise(values, tuple(blocks), self.shape)

    def combined(
        self, other: Blockwise, function: Callable[[Tensor, Tensor], Tensor], neutral: int
    ) -> Blockwise:
        if self.uniform == neutral:
            return other
        first, second = alike(self, other)
        return Blockwise(function(first.values, second.values), first.blocks, self.shape)

    def transposed(self, perm: Sequence[int]) -> Blockwise:
        blocks, shape = (tuple(each[axis] for axis in perm) for each in (self.blocks, self.shape))
        return Blockwise(self.values.transpose(perm), blocks, shape)

    def sliced(self, starts: Ints, steps: Ints, shape: Ints) -> Blockwise:
        """An axis that grows repeats its last values."""
        values, blocks = self.values, []
        for axis, (start, step, size) in enumerate(zip(starts, steps, shape, strict=True)):
            old = self.blocks[axis]
            if values.shape[axis] == 1:
                blocks.append(size)
                continue
            blocks.append(math.gcd(old, start) if step == 1 else 1)
            if (start, step, size) != (0, 1, self.shape[axis]):
                places = (start + np.arange(0, size, blocks[-1]) * step) // old
                values = _take(values, places, axis)
        return Blockwise(values, tuple(blocks), shape)

    def windowed(self, axis: int, shape: Ints) -> Blockwise:
        if self.counts[axis] != 1:
            raise CutsBlocks
        blocks = (*self.blocks[:axis], shape[axis], *self.blocks[axis + 1 :], shape[-1])
        return Blockwise(self.values.unsqueeze(-1), blocks, shape)

    def reshaped(self, shape: Ints) -> Blockwise:
        before, after = list(self.blocks), [1] * len(shape)
        for old, new in matching_axes(self.shape, shape):
            if len(old) == len(new) == 1:
                after[new[0]] = before[old[0]]
                continue
            # How many neighbours share a value once the old axes are one.
            shared, varying = 1, list(old)
            while varying and self.counts[varying[-1]] == 1:
                shared *= self.shape[varying.pop()]
            for axis in varying:
                is_last = axis == varying[-1]
                before[axis] = math.gcd(before[axis], self.shape[axis]) if is_last else 1
            shared *= before[varying[-1]] if varying else 1
            for axis in reversed(new):
                after[axis] = min(shared, shape[axis])
                if max(shared, shape[axis]) % after[axis]:
                    raise CutsBlocks
                shared //= after[axis]
        counts = [-(-size // block) for size, block in zip(shape, after, strict=True)]
        return Blockwise(self.refined(before).values.reshape_unchecked(counts), tuple(after), shape)


def _take(values: Tensor, places: Array, axis: int) -> Tensor:
    """A place past the end gives the last value."""
    if np.array_equal(places, np.arange(len(places))) and len(places) == values.shape[axis]:
        return values
    return gather(values, [values.graph.constant(places)], axis)


def alike(a: Blockwise, b: Blockwise) -> tuple[Blockwise, Blockwise]:
    """Both with the same blocks."""
    blocks = [
        min(first, second) if max(first, second) >= size else math.gcd(first, second)
        for first, second, size in zip(a.blocks, b.blocks, a.shape, strict=True)
    ]
    return a.refined(blocks), b.refined(blocks)
