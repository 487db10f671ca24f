"""The layouts of products and gathers whose weights stay narrow."""

from __future__ import annotations

import math

import numpy as np

from onnxkiln.ir import DType, Op, Shape, Value
from onnxkiln.passes import narrow_products
from onnxkiln.passes.narrow_products import (
    can_encode,
    depth_step,
    encode,
    factor_type,
    narrow_contract,
)
from onnxkiln.passes.narrow_weights import NarrowWeights, narrow_weights
from onnxkiln.passes.patches import (
    filters_last,
    is_depthwise,
    join_groups,
    patches_of,
)
from onnxkiln.passes.rewrite import Rewriter
from onnxkiln.passes.transposes import permuted
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.constants import same_elements
from onnxkiln.prims.folding import constant_of
from onnxkiln.prims.index_maps import shape_of

_LEAST_ENCODED = 1024  # fewer weights take less room in f32 than the code that would decode them


class NarrowLayout:
    """A part of `rewriter`, which has deferred the ops that would widen such weights."""

    def __init__(self, rewriter: Rewriter, precision: str, products: dict[Shape, list[Op]]) -> None:
        self.graph, self.new, self.deferred = rewriter.graph, rewriter.new, rewriter.deferred
        self.precision, self.products = precision, products

    def rewrite(self, op: Op) -> Tensor | None:
        if op in self.deferred:
            return None
        if op.name == kiln.GATHER and len(op.operands) == 2:
            return self.gather(op)
        if op.name == kiln.CONV:
            return self.conv(op)
        return self.matmul(op) if op.name == kiln.MATMUL else None

    def weights(self, value: Value, *, may_round: bool = True) -> NarrowWeights | None:
        found, array = narrow_weights(value, self.deferred), constant_of(value)
        if may_round and self.precision == "bf16" and array is not None and array.dtype == "f4":
            found = NarrowWeights.of(array.astype(DType.bf16.numpy))
            found = found if np.isfinite(found.codes).all() else None
        return found if found and found.codes.size >= _LEAST_ENCODED and can_encode(found) else None

    def factor(self, op: Op, weights: NarrowWeights) -> DType:
        least = DType.bf16 if self.precision == "bf16" else DType.f32
        least = DType.f32 if self.precision == "strict" else op.attrs.get("least_type", least)
        return factor_type(weights, least)

    def matmul(self, op: Op) -> Tensor | None:
        left, right = op.operands
        last = len(shape_of(left)) - 1
        swap = [*range(last - 1), last, last - 1]
        if weights := self.weights(right):
            return self.product(op, self.new[left], weights)
        if weights := self.weights(left, may_round=False):
            a = permuted(self.new[right], swap)
            return permuted(self.product(op, a, weights.transposed(swap)), swap)
        return None

    def product(self, op: Op, a: Tensor, weights: NarrowWeights) -> Tensor:
        if set(weights.shape[:-2]) <= {1}:
            weights = weights.reshaped(weights.shape[-2:])
        factor = self.factor(op, weights)
        a = a.cast(factor) if factor is DType.bf16 else a
        return narrow_contract(a, weights, len(weights.shape) - 2, factor)

    def conv(self, op: Op) -> Tensor | None:
        (x, w), groups = op.operands, op.attrs["groups"]
        weights = None if is_depthwise(op) else self.weights(w)
        if weights is None:
            return None
        weights = weights.reshaped([groups, -1, *weights.shape[1:]])
        weights = weights.transposed(filters_last(len(shape_of(w)) - 2))
        factor = self.factor(op, weights)
        patches = patches_of(op, self.new[x], factor, depth_step(weights, factor))
        return join_groups(narrow_contract(patches, weights, 1, factor))

    def gather(self, op: Op) -> Tensor | None:
        """A row of a table is a column of its transpose, which a product may have packed too."""
        (table, index), axis = op.operands, op.attrs["axis"]
        array = constant_of(table)
        is_half = array is not None and DType.of(array) in (DType.f16, DType.bf16)
        weights = self.weights(table, may_round=False)
        if array is not None and is_half and array.shape[::-1] in self.products:
            weights = NarrowWeights.of(array)
        if weights is None:
            return None
        others = [each for each in range(len(weights.shape)) if each != axis]
        rest = [weights.shape[each] for each in others]
        weights = weights.transposed([*others, axis]).reshaped([math.prod(rest), -1])
        factor, width = DType.f32, 1
        for product in self.products.get(weights.shape, ()):
            tied = self.weights(product.operands[1], may_round=False)
            if tied and same_elements(tied.codes.reshape(weights.shape), weights.codes):
                factor, width = self.factor(product, weights), 0
                break
        panels, picks = encode(self.graph, weights, 0, factor, width), self.new[index]
        rows = narrow_products.gather_columns(panels, weights.shape, picks)
        rows = rows.reshape_unchecked([*picks.shape, *rest])
        order = [*range(picks.rank, picks.rank + axis), *range(picks.rank)]
        rows = permuted(rows, [*order, *range(picks.rank + axis, rows.rank)])
        return rows.cast(DType.of(array)) if array is not None else rows
