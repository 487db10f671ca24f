"""Recognises constants that are narrow codes with scales and zero points.

The graph does not fold a large constant into a wider type. So however a model spells its weights,
they arrive as a cast of codes, perhaps less and times other constants, beneath some views.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import cast

import numpy as np

from onnxkiln.ir import Array, DType, Op, Region, Value
from onnxkiln.passes.blockwise import Blockwise, CutsBlocks, Ints
from onnxkiln.prims import kiln
from onnxkiln.prims.folding import constant_of, static_count, widens
from onnxkiln.prims.index_maps import shape_of
from onnxkiln.prims.queries import tensor_type

_LONGEST_CHAIN = 32  # bounds the recursion
_CHECKED_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class NarrowWeights:
    """`(codes - zeros) * scales`, in f32."""

    codes: Array
    zeros: Blockwise
    scales: Blockwise

    @staticmethod
    def of(codes: Array) -> NarrowWeights:
        zeros, scales = (Blockwise.of(np.array(n, np.float32), codes.shape) for n in (0, 1))
        return NarrowWeights(codes, zeros, scales)

    @property
    def shape(self) -> Ints:
        return self.codes.shape

    @property
    def dtype(self) -> DType:
        return DType.of(self.codes)

    @property
    def is_scaled(self) -> bool:
        return bool((self.scales.values != 1).any())

    def values(self) -> Array:
        zeros, scales = (each.refined([1] * len(self.shape)) for each in (self.zeros, self.scales))
        result: Array = (self.codes.astype(np.float32) - zeros.values) * scales.values
        return result

    def is_finite(self) -> bool:
        arrays = [self.zeros.values, self.scales.values, *[self.codes] * self.dtype.is_float]
        flags = ["external_loop", "buffered", "zerosize_ok"]
        parts = (p for a in arrays for p in np.nditer(a, flags, buffersize=_CHECKED_AT_ONCE))  # type: ignore[arg-type]
        return all(np.isfinite(part).all() for part in parts)

    def transposed(self, perm: Sequence[int]) -> NarrowWeights:
        return self._moved(self.codes.transpose(perm), lambda each: each.transposed(perm))

    def reshaped(self, shape: Sequence[int]) -> NarrowWeights:
        codes = self.codes.reshape(shape)
        return self._moved(codes, lambda each: each.reshaped(codes.shape))

    def padded(self, shape: Sequence[int]) -> NarrowWeights:
        """What is added is finite, and no more can be said of it."""
        if tuple(shape) == self.shape:
            return self
        codes = np.zeros(shape, self.codes.dtype)
        codes[tuple(map(slice, self.shape))] = self.codes
        starts, steps = (0,) * codes.ndim, (1,) * codes.ndim
        return self._moved(codes, lambda each: each.sliced(starts, steps, codes.shape))

    def viewed(self, view: Op) -> NarrowWeights:
        attrs, shape = view.attrs, cast(Ints, shape_of(view.result))
        if view.name == kiln.RESHAPE:
            return self.reshaped(shape)
        if view.name == kiln.TRANSPOSE:
            return self.transposed(attrs["perm"])
        if view.name == kiln.BROADCAST:
            raise CutsBlocks
        codes = kiln.compute(view.name, [self.codes], attrs)
        if view.name == kiln.SLICE:
            return self._moved(codes, lambda each: each.sliced(**attrs))
        return self._moved(codes, lambda each: each.windowed(attrs["axis"], shape))

    def _moved(self, codes: Array, move: Callable[[Blockwise], Blockwise]) -> NarrowWeights:
        return NarrowWeights(codes, move(self.zeros), move(self.scales))


def unfolded_ops(body: Region) -> set[Op]:
    """The ops that have only constants beneath them, and were not folded to keep those narrow."""
    depths: dict[Op | None, int] = {}
    for op in body.walk():
        if op.name not in kiln.TENSOR_OPS or not op.operands or _has_open_sizes(op):
            continue
        arrays = list(map(constant_of, op.operands))
        others = [v.op for v, array in zip(op.operands, arrays, strict=True) if array is None]
        if others and all(depths.get(each, _LONGEST_CHAIN) < _LONGEST_CHAIN for each in others):
            depths[op] = 1 + max(depths[each] for each in others)
        elif not others and widens(op.name, tensor_type(op.operands[0]), tensor_type(op.result)):
            depths[op] = 1
    return set(filter(None, depths))


def _has_open_sizes(op: Op) -> bool:
    starts = op.attrs.get("starts", ()) + op.attrs.get("steps", ())
    is_placed = all(isinstance(each, int) for each in starts)
    return static_count(tensor_type(op.result)) is None or not is_placed


def narrow_weights(value: Value, unfolded: Collection[Op]) -> NarrowWeights | None:
    """The f32 `value` as codes, if it is the result of one of `unfolded` and has that form."""
    try:
        found = _evaluate(value) if value.op in unfolded else None
    except CutsBlocks:
        return None
    is_usable = found and tensor_type(value).dtype is DType.f32 and found.dtype.itemsize < 4
    return found if found and is_usable and found.is_finite() else None


def _evaluate(value: Value) -> NarrowWeights | None:
    if (array := constant_of(value)) is not None:
        return NarrowWeights.of(array)
    op = value.op
    assert op is not None
    if op.name == kiln.UNPACK:
        packed = constant_of(op.operands[0])
        if packed is None:
            return None
        codes = kiln.compute(op.name, [packed], op.attrs)
        return NarrowWeights.of(codes.view(DType[f"u{op.attrs['bits']}"].numpy))
    if op.name not in (*kiln.VIEWS, kiln.MAP):
        return None
    operands = list(filter(None, takewhile(bool, map(_evaluate, op.operands))))
    if len(operands) < len(op.operands):
        return None
    if op.name in kiln.VIEWS:
        return operands[0].viewed(op)
    if tensor_type(value).dtype is not DType.f32:
        return None
    if op.attrs["fn"] == "cast":
        return operands[0] if operands[0].dtype.itemsize < 4 else None
    if op.attrs["fn"] == "mul":
        operands.sort(key=lambda each: each.codes.size, reverse=True)
    weights, *others = operands
    if len(others) != 1 or weights.shape != shape_of(value):
        return None
    if others[0].codes.size * 2 > weights.codes.size:
        return None
    parameter = Blockwise.of(others[0].values(), weights.shape)
    if op.attrs["fn"] == "mul":
        return replace(weights, scales=weights.scales.combined(parameter, np.multiply))
    if op.attrs["fn"] == "sub" and not weights.is_scaled:
        return replace(weights, zeros=weights.zeros.combined(parameter, np.add))
    return None
