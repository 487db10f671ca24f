"""Chooses layouts: convolutions go channels-last, and products become `kiln.contract` on panels."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import Array, Module, Op, Region, Shape, Value
from onnxkiln.passes.products import contract, gather_columns, sum_of_products
from onnxkiln.passes.rewrite import Rewriter
from onnxkiln.passes.transposes import permuted, sink_transpose
from onnxkiln.passes.winograd import choose_points, is_learned, winograd_conv
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.constants import same_elements
from onnxkiln.prims.folding import constant_of
from onnxkiln.prims.graph import SMALL_CONSTANT
from onnxkiln.prims.index_maps import view_chain
from onnxkiln.prims.queries import inputs_of
from onnxkiln.target import Target

_MIXING = frozenset((kiln.MATMUL, kiln.CONV))


def choose_layouts(module: Module, target: Target) -> Module:
    return _Layout(module, target).run()


class _Layout(Rewriter):
    def __init__(self, module: Module, target: Target) -> None:
        super().__init__(module)
        self.tuning = target.tuning
        self.is_strict = module.attrs.get("kiln.precision") == "strict"
        self.activations = _computed_by_products(module.main.body)
        self.matrices = _constant_factors(module.main.body)

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        operands = [self.new[value] for value in op.operands]
        if op.name == kiln.MATMUL:
            return [self.matmul(*operands)]
        if op.name == kiln.CONV:
            may_round = op.operands[0] in self.activations and not self.is_strict
            return [self.conv(*operands, **op.attrs, may_round=may_round)]
        if op.name == kiln.GATHER and (rows := self.tied_rows(op, operands)) is not None:
            return [rows]
        sunk = sink_transpose(op, operands) if len(op.results) == 1 else None
        return self.copy(op, operands) if sunk is None else [sunk]

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        rows, batch = a.shape[-2], a.rank - 2
        shared = set(b.shape[:-2]) <= {1}
        few_rows = (
            isinstance(rows, int)
            and rows <= self.tuning.few_rows
            and (not shared or a.size == rows * a.shape[-1])
        )
        if b.shape[-1] == 1 or (few_rows and b.const is None):
            return sum_of_products(a.unsqueeze(-1), b.unsqueeze(-3), [-2])
        if shared:
            b, batch = b.reshape_unchecked(b.shape[-2:]), 0
        return contract(a, b, batch)

    def tied_rows(self, op: Op, operands: Sequence[Tensor]) -> Tensor | None:
        """Reads an embedding from the panels of a product by its transpose, to store it once."""
        table, *indices = operands
        if table.const is None or table.rank != 2 or len(indices) != 1 or op.attrs["axis"] != 0:
            return None
        for matrix in self.matrices.get(table.shape[::-1], ()):
            if same_elements(matrix, table.const.T):
                return gather_columns(self.graph.constant(matrix), indices[0])
        return None

    def conv(
        self,
        x: Tensor,
        w: Tensor,
        *,
        strides: Sequence[int],
        dilations: Sequence[int],
        groups: int,
        may_round: bool,
    ) -> Tensor:
        count = len(strides)
        filters, channels, *taps = w.shape
        image, channels_first = _channels_last(x), [0, count + 1, *range(1, count + 1)]
        if may_round and w.const is not None:
            points = choose_points(image, w.const, strides, dilations, self.tuning)
            if points and is_learned(w.const):
                return permuted(winograd_conv(image, w.const, dilations, points), channels_first)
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
            result = permuted(contract(patches, kernel, 1), [*range(1, count + 2), 0, count + 2])
            result = result.reshape_unchecked([*result.shape[:-2], filters])
        return permuted(result, channels_first)


def _computed_by_products(body: Region) -> set[Value]:
    """The values that some product has gone into, as opposed to raw data."""
    found: set[Value] = set()
    for op in body.walk():
        inside = [inner.name for region in op.regions for inner in region.walk()]
        if not _MIXING.isdisjoint((op.name, *inside)) or not found.isdisjoint(inputs_of(op)):
            found.update(op.results)
    return found


def _constant_factors(body: Region) -> dict[Shape, list[Array]]:
    """By shape, the matrices that get packed."""
    found: dict[Shape, list[Array]] = {}
    for op in body.walk():
        array = constant_of(op.operands[1]) if op.name == kiln.MATMUL else None
        if array is not None and array.size > SMALL_CONSTANT and set(array.shape[:-2]) <= {1}:
            found.setdefault(array.shape[-2:], []).append(array.reshape(array.shape[-2:]))
    return found


def _channels_last(x: Tensor) -> Tensor:
    """In memory too: the windows would otherwise read it with a stride, many times over."""
    perm = [0, *range(2, x.rank), 1]
    if pad := x.made_by(kiln.PAD):
        before, after = ([pad.attrs[side][axis] for axis in perm] for side in ("before", "after"))
        return permuted(x.operand(0), perm).pad(before, after, x.operand(1))
    x = permuted(x, perm)
    dense = all(view.name != kiln.TRANSPOSE for view in view_chain(x.value)[1])
    return x if dense else x.graph.emit(kiln.COPY, [x])
