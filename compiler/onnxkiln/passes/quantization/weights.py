"""Low-precision weights: constants whose recipes dequantise codes of fewer than 32 bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Op, Value
from onnxkiln.ir.recipes import Recipe
from onnxkiln.passes.quantization.blockwise import Blockwise, CutsBlocks, Ints
from onnxkiln.passes.quantization.dequantized import Dequantized, Kind, Step
from onnxkiln.prims import Graph, Tensor, kiln
from onnxkiln.prims.constants import (
    always_equal,
    constant_of,
    is_finite,
    may_change,
    recipe_of,
    same_elements,
)
from onnxkiln.prims.index_maps import shape_of, view_chain


@record
class QuantizedWeights:
    """`(codes - zeros) * scales`, in f32. Use it where the graph's folder is `unlimited`."""

    codes: Tensor
    zeros: Blockwise
    scales: Blockwise

    @staticmethod
    def of(codes: Tensor) -> QuantizedWeights:
        zero, one = (codes.graph.constant(n, DType.f32) for n in (0, 1))
        shape = cast(Ints, codes.shape)
        return QuantizedWeights(codes, Blockwise.of(zero, shape), Blockwise.of(one, shape))

    @property
    def shape(self) -> Ints:
        return cast(Ints, self.codes.shape)

    @property
    def dtype(self) -> DType:
        return self.codes.dtype

    @property
    def is_scaled(self) -> bool:
        return bool(self.scales.uniform != 1)

    def equals(self, other: QuantizedWeights) -> bool:
        def parts(each: QuantizedWeights) -> list[Tensor]:
            return [each.scales.values, each.zeros.values, each.codes]

        def same(a: Tensor, b: Tensor) -> bool:
            return always_equal(a.value, b.value) and same_elements(a.array, b.array)

        blocks = [(each.zeros.blocks, each.scales.blocks) for each in (self, other)]
        return blocks[0] == blocks[1] and all(map(same, parts(self), parts(other)))

    def transposed(self, perm: Sequence[int]) -> QuantizedWeights:
        return self._moved(self.codes.transpose(perm), lambda each: each.transposed(perm))

    def reshaped(self, shape: Sequence[int]) -> QuantizedWeights:
        codes = self.codes.reshape_unchecked(shape)
        return self._moved(codes, lambda each: each.reshaped(tuple(shape)))

    def padded(self, shape: Sequence[int]) -> QuantizedWeights:
        """What is added is finite, and no more can be said of it."""
        if tuple(shape) == self.shape:
            return self
        starts, steps = (0,) * len(shape), (1,) * len(shape)
        codes = self.codes.pad(starts, (a - b for a, b in zip(shape, self.shape, strict=True)))
        return self._moved(codes, lambda each: each.sliced(starts, steps, tuple(shape)))

    def viewed(self, view: Op) -> QuantizedWeights:
        attrs, shape = view.attrs, cast(Ints, shape_of(view.result))
        if view.name == kiln.RESHAPE:
            return self.reshaped(shape)
        if view.name == kiln.TRANSPOSE:
            return self.transposed(attrs["perm"])
        if view.name == kiln.BROADCAST:
            raise CutsBlocks
        codes = self.codes.graph.emit(view.name, [self.codes], **attrs)
        if view.name == kiln.SLICE:
            return self._moved(codes, lambda each: each.sliced(**attrs))
        return self._moved(codes, lambda each: each.windowed(attrs["axis"], shape))

    def _moved(self, codes: Tensor, move: Callable[[Blockwise], Blockwise]) -> QuantizedWeights:
        return QuantizedWeights(codes, move(self.zeros), move(self.scales))


def low_precision_form(value: Value) -> Dequantized | None:
    recipe = recipe_of(value)
    found = Dequantized.of(recipe.result) if recipe else None
    return found if found and found.dtype.itemsize < 4 else None


def quantized_weights(graph: Graph, value: Value, *, is_exact: bool) -> QuantizedWeights | None:
    """None unless all is finite. If `is_exact`, no two scales or zero points are made one."""
    found = low_precision_form(value)
    if found is None or (is_exact and max(map(found.count, (Kind.SCALE, Kind.ZERO_POINT))) > 1):
        return None
    codes = _in_graph(graph, found.codes)
    if bits := _unpacked_bits(found.codes):
        codes = codes.bitcast(DType[f"u{bits}"])
    weights: QuantizedWeights | None = QuantizedWeights.of(codes)
    try:
        for step in found.steps:
            weights = weights and _after(weights, step)
    except CutsBlocks:
        return None
    if weights is None:
        return None
    floats = [weights.zeros.values, weights.scales.values, *[codes] * codes.dtype.is_float]
    return weights if all(is_finite(each.value) for each in floats) else None


def _after(weights: QuantizedWeights, step: Step) -> QuantizedWeights | None:
    if step.parameter is None:
        return weights.viewed(step.op) if step.kind is Kind.VIEW else None
    values = _in_graph(weights.codes.graph, step.parameter)
    if cast(int, values.size) * 2 > cast(int, weights.codes.size):
        return None
    parameter = Blockwise.of(values, weights.shape)
    if step.kind is Kind.SCALE:
        return replace(weights, scales=weights.scales.combined(parameter, Tensor.__mul__, 1))
    zeros = weights.zeros.combined(parameter, Tensor.__add__, 0)
    return None if weights.is_scaled else replace(weights, zeros=zeros)


def _in_graph(graph: Graph, result: Value) -> Tensor:
    """The result of a recipe, as a constant."""
    assert isinstance(result.op, Recipe)
    is_literal = not shape_of(result) and not may_change(result)
    return graph.constant(constant_of(result) if is_literal else result.op)


def _unpacked_bits(codes: Value) -> int:
    source = view_chain(codes)[0].op
    return int(source.attrs["bits"]) if source and source.name == kiln.UNPACK else 0
