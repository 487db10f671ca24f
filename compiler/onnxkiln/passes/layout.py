"""Chooses layouts: convolutions go channels-last, and products become `kiln.contract` on panels."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import Module, Op
from onnxkiln.passes.products import contract, sum_of_products
from onnxkiln.passes.rewrite import Rewriter
from onnxkiln.passes.transposes import permuted, sink_transpose
from onnxkiln.passes.winograd import choose_points, winograd_conv
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.index_maps import view_chain
from onnxkiln.target import Target

# With so few rows, packing the other side at run time would cost more than the product.
_FEW_ROWS = 2


def choose_layouts(module: Module, target: Target) -> Module:
    return _Layout(module, target).run()


class _Layout(Rewriter):
    def __init__(self, module: Module, target: Target) -> None:
        super().__init__(module)
        self.target = target

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        operands = [self.new[value] for value in op.operands]
        if op.name == kiln.MATMUL:
            return [self.matmul(*operands)]
        if op.name == kiln.CONV:
            return [self.conv(*operands, **op.attrs)]
        sunk = sink_transpose(op, operands) if len(op.results) == 1 else None
        return self.copy(op, operands) if sunk is None else [sunk]

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        rows, batch = a.shape[-2], a.rank - 2
        shared = set(b.shape[:-2]) <= {1}
        few_rows = (
            isinstance(rows, int)
            and rows <= _FEW_ROWS
            and (not shared or a.size == rows * a.shape[-1])
        )
        if b.shape[-1] == 1 or (few_rows and b.const is None):
            return sum_of_products(a.unsqueeze(-1), b.unsqueeze(-3), [-2])
        if shared:
            b, batch = b.reshape_unchecked(b.shape[-2:]), 0
        return contract(a, b, batch, self.target)

    def conv(
        self, x: Tensor, w: Tensor, *, strides: Sequence[int], dilations: Sequence[int], groups: int
    ) -> Tensor:
        count = len(strides)
        filters, channels, *taps = w.shape
        image, channels_first = _channels_last(x), [0, count + 1, *range(1, count + 1)]
        if w.const is not None and (points := choose_points(image, w.const, strides, dilations)):
            return permuted(
                winograd_conv(image, w.const, dilations, points, self.target), channels_first
            )
        image = image.split_axis(-1, groups, channels)
        for axis, window in enumerate(zip(taps, strides, dilations, strict=True)):
            image = image.window(1 + axis, *window)
        outer, tap_axes = list(range(count + 1)), list(range(count + 3, 2 * count + 3))
        group, channel = count + 1, count + 2
        # [G, *taps, C, M]
        kernel = w.reshape_unchecked([groups, filters // groups, channels, *taps])
        kernel = kernel.transpose([0, *range(3, count + 3), 2, 1])
        if filters == groups:
            patches = image.transpose([*outer, *tap_axes, group, channel])
            kernel = kernel.squeeze(-1).moveaxis(0, -2)
            result = sum_of_products(patches, kernel, [*range(count + 1, 2 * count + 1), -1])
        else:
            patches = image.transpose([group, *outer, *tap_axes, channel])
            result = permuted(
                contract(patches, kernel, 1, self.target), [*range(1, count + 2), 0, count + 2]
            )
            result = result.reshape_unchecked([*result.shape[:-2], filters])
        return permuted(result, channels_first)


def _channels_last(x: Tensor) -> Tensor:
    """In memory too: the windows would otherwise read it with a stride, many times over."""
    perm = [0, *range(2, x.rank), 1]
    if pad := x.made_by(kiln.PAD):
        before, after = ([pad.attrs[side][axis] for axis in perm] for side in ("before", "after"))
        return permuted(x.operand(0), perm).pad(before, after, x.operand(1))
    x = permuted(x, perm)
    dense = all(view.name != kiln.TRANSPOSE for view in view_chain(x.value)[1])
    return x if dense else x.graph.emit(kiln.COPY, [x])
