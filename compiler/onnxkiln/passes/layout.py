"""Chooses layouts: convolutions go channels-last, and products become GEMMs on packed panels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from onnxkiln.diagnostics import CompileError, ModelError
from onnxkiln.ir import DType, Function, Op, Shape
from onnxkiln.microkernels.forms import BYTES, I16, Form, exact_form
from onnxkiln.passes.exactness import exact_values
from onnxkiln.passes.few_filters import spread_axes, spread_conv
from onnxkiln.passes.group_joins import GroupJoins
from onnxkiln.passes.patches import (
    channels_first,
    channels_last,
    filters_last,
    is_depthwise,
    patches_of,
)
from onnxkiln.passes.planar import planar_conv, planar_max, stays_planar
from onnxkiln.passes.planning.costs import FORMS
from onnxkiln.passes.products import gather_columns, gemm, is_reduction, stored, sum_of_products
from onnxkiln.passes.quantization.balance import Statistics, weighted_channels
from onnxkiln.passes.quantization.layout import LowPrecisionLayout
from onnxkiln.passes.quantization.panels import gather_encoded_columns
from onnxkiln.passes.quantization.rounding import round_columns, rounded_gemm
from onnxkiln.passes.quantization.weights import low_precision_form
from onnxkiln.passes.reciprocals import as_product, loose_quotients
from onnxkiln.passes.rewrite import Rewriter, Settings
from onnxkiln.passes.sparsity import is_finite_weight, rectified_values
from onnxkiln.passes.staggering import staggered_weights
from onnxkiln.passes.transposes import sink_transpose
from onnxkiln.passes.winograd import tile_sizes, winograd_conv
from onnxkiln.prims import Tensor, kiln, split_bits
from onnxkiln.prims.constants import always_equal, constant_of, recipe_of, same_elements
from onnxkiln.prims.folding import SMALL_CONSTANT
from onnxkiln.prims.index_maps import shape_of, typical_count
from onnxkiln.prims.queries import tensor_type

_LEAST_DENSE_ROW = 8
_LEAST_BF16_ROWS = 192  # for fewer, rounding the other side takes what its products gain


def choose_layouts(entry: Function, settings: Settings) -> Function:
    return _Layout(entry, settings).run()


class _Layout(Rewriter):
    def __init__(self, entry: Function, settings: Settings) -> None:
        super().__init__(entry)
        self.tuning, self.cpu = settings.target.tuning, settings.target.cpus[0]
        self.products = _by_weight_shape(settings.entries or [entry])
        self.last_conv = [None, *(op for op in entry.body.walk() if op.name == kiln.CONV)][-1]
        may_skip = any(cpu.tuning.skipping_spans for cpu in settings.target.cpus)
        self.rectified = rectified_values(entry.body) if may_skip else set()
        self.group_joins = GroupJoins()
        exact = exact_values(entry.body)
        is_strict = settings.precision == "strict"
        self.loose_quotients = set() if is_strict else loose_quotients(entry.body, exact)
        self.low_precision = LowPrecisionLayout(
            self, settings.precision, self.products, exact, self.group_joins
        )

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        operands = [self.new[value] for value in op.operands]
        if op in self.loose_quotients:
            op, operands[1] = as_product(op), 1 / operands[1]
        if (epilogue := self.group_joins.map_beneath(op, operands)) is not None:
            return [epilogue]
        if op.name == kiln.GATHER and (rows := self.tied_rows(op, operands)) is not None:
            return [rows]
        is_planned = _rounding_form(op) or "winograd" in op.attrs
        if not is_planned and (result := self.low_precision.rewrite(op)) is not None:
            return [result]
        if op.name == kiln.MATMUL:
            return [self.matmul(op, *operands)]
        if op.name == kiln.CONV:
            return [self.conv(op, *operands)]
        if op.name == kiln.GATHER and _gathers_strided_rows(op, operands[0]):
            return self.copy(op, [stored(operands[0]), *operands[1:]])
        is_max = op.name == kiln.REDUCE and op.attrs["fn"] == "max"
        if is_max and (pooled := planar_max(op, *operands)) is not None:
            return [pooled]
        if op.name == kiln.UNPACK:
            return [split_bits(operands[0], op.attrs["bits"])]
        sunk = sink_transpose(op, operands) if len(op.results) == 1 else None
        return self.copy(op, operands) if sunk is None else [sunk]

    def matmul(self, op: Op, a: Tensor, b: Tensor) -> Tensor:
        if is_reduction(op, self.tuning):
            return sum_of_products(a.unsqueeze(-1), b.unsqueeze(-3), [-2])
        batch = a.rank - 2
        if set(b.shape[:-2]) <= {1}:
            b, batch = b.reshape_unchecked(b.shape[-2:]), 0
        may_round = op.attrs.get("precision") == "bf16" and not b.is_constant
        # An odd depth would need padding, which attention's chain cannot do.
        if may_round and b.shape[-2] % 2 == 0 and typical_count(a.shape[-2:-1]) >= _LEAST_BF16_ROWS:
            a, b = a.cast(DType.bf16), b.cast(DType.bf16)
        return self.gemm_for(op)(a, b, batch)

    def gemm_for(self, op: Op) -> Callable[[Tensor, Tensor, int], Tensor]:
        if (form := _rounding_form(op)) is not None:
            return _rounded_gemm_for(op, form)
        left, right = op.operands
        skips = left in self.rectified and is_finite_weight(right)
        return partial(gemm, skips_zeros=True) if skips else gemm

    def tied_rows(self, op: Op, operands: Sequence[Tensor]) -> Tensor | None:
        """Reads an embedding from the panels of a product by its transpose, to store it once."""
        table, *indices = operands
        if not table.is_constant or table.rank != 2 or len(indices) != 1 or op.attrs["axis"] != 0:
            return None
        for product in self.products.get(table.shape[::-1], ()):
            (left, right), rounding = product.operands, _rounding_form(product)
            form = rounding or exact_form(tensor_type(left).dtype, table.dtype)
            is_exact = not (low_precision_form(right) or "precision" in product.attrs)
            is_plain = rounding is I16 or is_exact  # bytes would be too coarse for an embedding
            if form and is_plain and (known := recipe_of(right) or constant_of(right)) is not None:
                matrix = self.graph.constant(known).reshape_unchecked(table.shape[::-1])
                if not (
                    always_equal(right, table.value) and same_elements(matrix.array, table.array.T)
                ):
                    continue
                if rounding:
                    return gather_encoded_columns(
                        round_columns(matrix, form), matrix.array.shape, *indices
                    )
                return gather_columns(matrix, indices[0], form)
        return None

    def conv(self, op: Op, x: Tensor, w: Tensor) -> Tensor:
        groups, count, (filters, *_) = op.attrs["groups"], x.rank - 2, w.shape
        if (points := op.attrs.get("winograd")) is not None:
            is_valid = w.is_constant and w.dtype is DType.f32 and _rounding_form(op) in (None, I16)
            if not (is_valid and points in tile_sizes(op, self.tuning)):
                error = ModelError(
                    "invalid-attribute", f"this convolution has no tile of {points} points"
                )
                raise CompileError([error.at(op.loc)])
            form = _rounding_form(op) or FORMS["f32"]
            y = winograd_conv(channels_last(x), w, op.attrs["dilations"], points, form)
            return channels_first(y)
        if not _rounding_form(op) and stays_planar(op, x, is_last=op is self.last_conv):
            return planar_conv(op, x, w)
        is_plain = x.dtype.is_float and x.dtype is w.dtype and not _rounding_form(op)
        if is_plain and not is_depthwise(op) and (spread := spread_axes(op, self.cpu)):
            return spread_conv(op, x, w, spread)
        kernel = w.reshape_unchecked([groups, filters // groups, *w.shape[1:]])
        run = BYTES.run if x.dtype is not w.dtype and not is_depthwise(op) else 1
        kernel, patches = kernel.transpose(filters_last(count)), patches_of(op, x, x.dtype, run)
        if not is_depthwise(op):
            return self.group_joins.join(self.gemm_for(op)(patches, kernel, 1))
        patches, kernel = patches.moveaxis(0, -2).unsqueeze(-1), kernel.moveaxis(0, -3)
        if filters == groups:
            kernel = staggered_weights(kernel, -3, op)
        result = sum_of_products(patches, kernel, [*range(-3 - count, -3), -2])
        return channels_first(result.merge_axes(-2))


def _gathers_strided_rows(op: Op, table: Tensor) -> bool:
    """So many that it pays to make them dense first, as where an image is sampled at points."""
    transpose, indexed = table.made_by(kiln.TRANSPOSE), len(op.operands) - 1
    if transpose is None or transpose.attrs["perm"][-1] == table.rank - 1 or indexed == 1:
        return False
    is_long = typical_count(table.shape[op.attrs["axis"] + indexed :]) >= _LEAST_DENSE_ROW
    return is_long and typical_count(shape_of(op.result)) >= typical_count(table.shape)


def _rounding_form(op: Op) -> Form | None:
    form = FORMS[op.attrs.get("precision", "f32")]
    return form if form.rounds_left else None


def _rounded_gemm_for(op: Op, form: Form) -> Callable[[Tensor, Tensor, int], Tensor]:
    if (text := op.attrs.get("activations")) is None:
        return partial(rounded_gemm, form=form)
    with suppress(ValueError):
        if (statistics := Statistics.decode(text)).channels == weighted_channels(op):
            return partial(rounded_gemm, form=form, statistics=statistics)
    error = ModelError("invalid-attribute", "these are not the activations of this product")
    raise CompileError([error.at(op.loc)])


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
