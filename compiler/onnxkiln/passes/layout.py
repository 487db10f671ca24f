"""Chooses layouts: convolutions go channels-last, and products become GEMMs on packed panels."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ir import DType, Function, Op, Region, Shape, Value
from onnxkiln.microkernels.forms import BYTES, exact_form
from onnxkiln.passes.exactness import exact_values
from onnxkiln.passes.patches import (
    channels_first,
    channels_last,
    filters_last,
    is_depthwise,
    join_groups,
    patches_of,
)
from onnxkiln.passes.products import gather_columns, gemm, sum_of_products
from onnxkiln.passes.quantization.layout import LowPrecisionLayout
from onnxkiln.passes.quantization.weights import low_precision_form
from onnxkiln.passes.rewrite import Rewriter, Settings
from onnxkiln.passes.transposes import sink_transpose
from onnxkiln.passes.winograd import choose_points, is_learned, winograd_conv
from onnxkiln.prims import Tensor, kiln, split_bits
from onnxkiln.prims.constants import (
    always_equal,
    constant_of,
    is_constant,
    recipe_of,
    same_elements,
)
from onnxkiln.prims.folding import SMALL_CONSTANT
from onnxkiln.prims.index_maps import shape_of, typical_count
from onnxkiln.prims.queries import inputs_of, tensor_type

_MIXING = frozenset((kiln.MATMUL, kiln.CONV))
_LEAST_ROUNDED_ROWS = 192  # for fewer, rounding the other side takes what its products gain


def choose_layouts(entry: Function, settings: Settings) -> Function:
    return _Layout(entry, settings).run()


class _Layout(Rewriter):
    def __init__(self, entry: Function, settings: Settings) -> None:
        super().__init__(entry)
        self.tuning, self.precision = settings.target.tuning, settings.precision
        self.activations, self.exact = _computed_by_products(entry.body), exact_values(entry.body)
        self.products = _by_weight_shape(settings.entries or [entry])
        self.low_precision = LowPrecisionLayout(self, self.precision, self.products, self.exact)

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        points = self.winograd_points(op) if op.name == kiln.CONV else None
        if not points and (result := self.low_precision.rewrite(op)) is not None:
            return [result]
        operands = [self.new[value] for value in op.operands]
        if op.name == kiln.MATMUL:
            return [self.matmul(*operands)]
        if op.name == kiln.CONV:
            return [self.conv(op, points, *operands)]
        if op.name == kiln.UNPACK:
            return [split_bits(operands[0], op.attrs["bits"])]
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
        if b.shape[-1] == 1 or (few_rows and not b.is_constant):
            return sum_of_products(a.unsqueeze(-1), b.unsqueeze(-3), [-2])
        if shared:
            b, batch = b.reshape_unchecked(b.shape[-2:]), 0
        may_round = self.precision == "bf16" and not b.is_constant and b.dtype is DType.f32
        # An odd depth would need padding, which attention's chain cannot do.
        if may_round and b.shape[-2] % 2 == 0 and typical_count([rows]) >= _LEAST_ROUNDED_ROWS:
            return gemm(a.cast(DType.bf16), b.cast(DType.bf16), batch)
        return gemm(a, b, batch)

    def tied_rows(self, op: Op, operands: Sequence[Tensor]) -> Tensor | None:
        """Reads an embedding from the panels of a product by its transpose, to store it once."""
        table, *indices = operands
        if not table.is_constant or table.rank != 2 or len(indices) != 1 or op.attrs["axis"] != 0:
            return None
        for product in self.products.get(table.shape[::-1], ()):
            left, right = product.operands
            form = exact_form(tensor_type(left).dtype, table.dtype)
            if form and (known := recipe_of(right) or constant_of(right)) is not None:
                matrix = self.graph.constant(known).reshape_unchecked(table.shape[::-1])
                if always_equal(right, table.value) and same_elements(matrix.array, table.array.T):
                    return gather_columns(matrix, indices[0], form)
        return None

    def conv(self, op: Op, points: int | None, x: Tensor, w: Tensor) -> Tensor:
        groups, count, (filters, *_) = op.attrs["groups"], x.rank - 2, w.shape
        if points:
            return channels_first(winograd_conv(channels_last(x), w, op.attrs["dilations"], points))
        kernel = w.reshape_unchecked([groups, filters // groups, *w.shape[1:]])
        run = BYTES.run if x.dtype is not w.dtype and not is_depthwise(op) else 1
        kernel, patches = kernel.transpose(filters_last(count)), patches_of(op, x, x.dtype, run)
        if not is_depthwise(op):
            return join_groups(gemm(patches, kernel, 1))
        patches, kernel = patches.moveaxis(0, -2).unsqueeze(-1), kernel.moveaxis(0, -3)
        result = sum_of_products(patches, kernel, [*range(-3 - count, -3), -2])
        return channels_first(result.merge_axes(-2))

    def winograd_points(self, op: Op) -> int | None:
        x, w = op.operands
        may_differ = self.precision != "strict" and op.result not in self.exact
        if not (may_differ and is_constant(w) and x in self.activations) or low_precision_form(w):
            return None
        image, filters = channels_last(self.new[x]), self.new[w]
        strides, dilations = op.attrs["strides"], op.attrs["dilations"]
        points = choose_points(image, filters, strides, dilations, self.tuning)
        return points if points and is_learned(filters.value) else None


def _computed_by_products(body: Region) -> set[Value]:
    """The values that some product has gone into, as opposed to raw data."""
    found: set[Value] = set()
    for op in body.walk():
        inside = [inner.name for region in op.regions for inner in region.walk()]
        if not _MIXING.isdisjoint((op.name, *inside)) or not found.isdisjoint(inputs_of(op)):
            found.update(op.results)
    return found


def _by_weight_shape(entries: Sequence[Function]) -> dict[Shape, list[Op]]:
    """The products by one large matrix. An entry's embedding may be tied to another's product."""
    found: dict[Shape, list[Op]] = {}
    for op in (op for entry in entries for op in entry.body.walk()):
        if op.name == kiln.MATMUL:
            *batch, depth, columns = shape_of(op.operands[1])
            size = depth * columns
            if isinstance(size, int) and size > SMALL_CONSTANT and set(batch) <= {1}:
                found.setdefault((depth, columns), []).append(op)
    return found
