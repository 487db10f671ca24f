"""The layouts of products and gathers whose weights stay in low precision."""

from __future__ import annotations

import math
from collections.abc import Collection
from contextlib import suppress

from onnxkiln.ir import DType, Op, Shape, Value
from onnxkiln.microkernels.forms import BF16, F32_BY_CODES, Form
from onnxkiln.passes.group_joins import GroupJoins
from onnxkiln.passes.patches import filters_last, is_depthwise, patches_of
from onnxkiln.passes.quantization import panels
from onnxkiln.passes.quantization.blockwise import CutsBlocks
from onnxkiln.passes.quantization.weights import QuantizedWeights, quantized_weights
from onnxkiln.passes.rewrite import Rewriter
from onnxkiln.passes.transposes import permuted
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.constants import is_constant, is_finite
from onnxkiln.prims.folding import static_count
from onnxkiln.prims.index_maps import shape_of
from onnxkiln.prims.queries import tensor_type

_LEAST_ENCODED = 1024  # fewer weights take less room in f32 than the code that would decode them


class LowPrecisionLayout:
    """A part of `rewriter`. `products` are those by one large matrix, by its shape."""

    def __init__(
        self,
        rewriter: Rewriter,
        precision: str,
        products: dict[Shape, list[Op]],
        exact: Collection[Value],
        group_joins: GroupJoins,
    ) -> None:
        self.graph, self.new, self.group_joins = rewriter.graph, rewriter.new, group_joins
        self.precision, self.products, self.exact = precision, products, exact

    def rewrite(self, op: Op) -> Tensor | None:
        """None if `op` has no such weights. Any other use of them takes them in f32."""
        rules = {kiln.GATHER: self.gather, kiln.CONV: self.conv, kiln.MATMUL: self.matmul}
        if op.name in rules and sum(map(is_constant, op.operands)) == len(op.operands) - 1 == 1:
            with suppress(CutsBlocks), self.graph.folder.unlimited():
                return rules[op.name](op)
        return None

    def weights(self, op: Op, position: int, *, may_round: bool) -> QuantizedWeights | None:
        value = op.operands[position]
        if not is_constant(value) or (static_count(tensor_type(value)) or 0) < _LEAST_ENCODED:
            return None
        found = quantized_weights(self.graph, value, is_exact=op.result in self.exact)
        if found is None and may_round and op.attrs.get("precision") == "bf16":
            is_wide = tensor_type(value).dtype is DType.f32
            rounded = self.new[value].cast(DType.bf16) if is_wide else None
            found = QuantizedWeights.of(rounded) if rounded and is_finite(rounded.value) else None
        return found if found and panels.can_encode(found) else None

    def form(self, op: Op, weights: QuantizedWeights) -> Form:
        least = DType.bf16 if op.attrs.get("precision") == "bf16" else DType.f32
        least = DType.f32 if self.precision == "strict" else op.attrs.get("least_type", least)
        return panels.form_for(weights, least)

    def matmul(self, op: Op) -> Tensor | None:
        left, right = op.operands
        last = len(shape_of(left)) - 1
        swap = [*range(last - 1), last, last - 1]
        if weights := self.weights(op, 1, may_round=True):
            return self.product(op, self.new[left], weights)
        if weights := self.weights(op, 0, may_round=False):
            a = permuted(self.new[right], swap)
            return permuted(self.product(op, a, weights.transposed(swap)), swap)
        return None

    def product(self, op: Op, a: Tensor, weights: QuantizedWeights) -> Tensor:
        if set(weights.shape[:-2]) <= {1}:
            weights = weights.reshaped(weights.shape[-2:])
        form = self.form(op, weights)
        a = a.cast(form.left) if form is BF16 else a
        return panels.low_precision_gemm(a, weights, len(weights.shape) - 2, form)

    def conv(self, op: Op) -> Tensor | None:
        weights = None if is_depthwise(op) else self.weights(op, 1, may_round=True)
        if weights is None:
            return None
        groups, (filters, *rest) = op.attrs["groups"], weights.shape
        weights = weights.reshaped([groups, filters // groups, *rest])
        weights = weights.transposed(filters_last(len(rest) - 1))
        form = self.form(op, weights)
        dtype, step = form.left if form is BF16 else DType.f32, panels.depth_step(weights, form)
        patches = patches_of(op, self.new[op.operands[0]], dtype, step)
        return self.group_joins.join(panels.low_precision_gemm(patches, weights, 1, form))

    def gather(self, op: Op) -> Tensor | None:
        """A row of a table is a column of its transpose, which a product may have packed too."""
        (table, index), axis = (self.new[each] for each in op.operands), op.attrs["axis"]
        weights = self.weights(op, 0, may_round=False)
        is_half = table.is_constant and table.dtype in (DType.f16, DType.bf16)
        if is_half and table.shape[::-1] in self.products and is_finite(table.value):
            weights = QuantizedWeights.of(table)
        if weights is None:
            return None
        others = [each for each in range(table.rank) if each != axis]
        rest = [weights.shape[each] for each in others]
        weights = weights.transposed([*others, axis])
        weights = weights.reshaped([math.prod(rest), weights.shape[-1]])
        encoded = self.tied(weights) or panels.encode(weights, 0, F32_BY_CODES, width=1)
        rows = panels.gather_encoded_columns(encoded, weights.shape, index)
        rows = rows.reshape_unchecked([*index.shape, *rest])
        order = [*range(index.rank, index.rank + axis), *range(index.rank)]
        return permuted(rows, [*order, *range(index.rank + axis, rows.rank)]).cast(table.dtype)

    def tied(self, weights: QuantizedWeights) -> panels.EncodedPanels | None:
        """The panels of a product by these very weights."""
        for product in self.products.get(weights.shape, ()):
            found = self.weights(product, 1, may_round=False)
            if found and (found := found.reshaped(weights.shape)).equals(weights):
                return panels.encode(found, 0, self.form(product, found))
        return None
