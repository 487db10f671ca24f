"""Builds the two forms of a product: a GEMM on packed panels, or a plain reduction."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from onnxkiln.ir import DType, Op
from onnxkiln.microkernels.forms import Form, exact_form
from onnxkiln.prims import Tensor, clip, concat, gather, kiln
from onnxkiln.prims.constants import is_constant
from onnxkiln.prims.encodings import code_shifts
from onnxkiln.prims.index_maps import depth_strides, shape_of
from onnxkiln.prims.queries import beneath_reshapes, tensor_type
from onnxkiln.prims.tensor import align
from onnxkiln.symbolic import Size, ceil_div
from onnxkiln.target import Tuning


def is_reduction(matmul: Op, tuning: Tuning) -> bool:
    """With one column or few rows, packing at run time would cost more than the product."""
    (*outer, rows, _), (*batch, _, columns) = map(shape_of, matmul.operands)
    is_shared = set(batch) <= {1} and set(outer) - {1}
    most = tuning.few_rows if tensor_type(matmul.result).dtype.is_float else tuning.few_integer_rows
    has_few_rows = rows in range(most + 1) and not is_shared
    return columns == 1 or (has_few_rows and not is_constant(matmul.operands[1]))


def sum_of_products(a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    if a.dtype is b.dtype:
        return (a * b).sum(axes)
    return a.graph.emit(kiln.MAP, align([a, b]), fn="byte_mul").sum(axes)


def gemm(a: Tensor, b: Tensor, batch: int, **hints: bool) -> Tensor:
    """[*B, *M, *K] by [*B, *K, N], in their own types. Packing a constant `b` is a recipe."""
    if (form := exact_form(a.dtype, b.dtype)) is None:
        return gemm(a.cast(DType.i32), b.cast(DType.i32), batch).cast(a.dtype)
    a = left_side(a, ceil_div(a.shape[-1], form.run) * form.run, b.rank - batch - 1)
    attrs = {"codes": b.dtype} if form.run > 1 else {}
    return contract(form, [a, _panels_of(b, batch, form)], batch, b.shape[-1], **attrs, **hints)


def contract(
    form: Form, operands: Sequence[Tensor], batch: int, columns: Size, **attrs: Any
) -> Tensor:
    a, panels, *_ = operands
    shape = {"batch": batch, "rows": a.rank - panels.rank + 2, "columns": columns}
    return a.graph.emit(kiln.CONTRACT, operands, form=form.name, **shape, **attrs)


def left_side(a: Tensor, length: Size, depth_axes: int) -> Tensor:
    """With its last axis padded to `length`, and in a form that a GEMM can read in place."""
    a = padded(a, -1, length)
    return stored(a) if depth_strides(a.value, depth_axes) is None else a


def _panels_of(b: Tensor, batch: int, form: Form) -> Tensor:
    with b.graph.folder.unlimited() if b.is_constant else nullcontext():
        if form.run > 1:
            b = padded(b, -2, ceil_div(b.shape[-2], form.run) * form.run)
            b = joined(b, b.dtype.bits, DType.u32)
        return pack(b, batch, form.panel_width(b.shape[-1]))


def joined(codes: Tensor, bits: int, element: DType) -> Tensor:
    """[..., K, N] codes of `bits` as [..., K / run, N] elements."""
    codes, shifts = codes.bitcast(unsigned_storage(codes.dtype)), code_shifts(element.bits, bits)
    count, run = codes.shape[-2] // len(shifts), len(shifts)
    words, *others = (codes.slice(-2, step, count, run).cast(element) for step in range(run))
    for part, shift in zip(others, shifts[1:], strict=True):
        words |= part << shift
    return words


def unsigned_storage(dtype: DType) -> DType:
    return DType[f"u{8 * dtype.itemsize}"]


def pack(b: Tensor, batch: int, width: int) -> Tensor:
    """[*B, *K, N] as [*B, panels, *K, width]."""
    columns = b.shape[-1]
    # An open number of panels is even, so that a tile can take them in pairs.
    together = 1 if isinstance(columns, int) else 2
    panels = together * ceil_div(columns, together * width)

    def in_panels(part: Tensor, count: Size) -> Tensor:
        part = padded(part, -1, count * width).reshape_unchecked([*b.shape[:-1], count, width])
        return part.moveaxis(-2, batch)

    # No kernel would pad an argument as it writes it, so only the last panel takes that step.
    if beneath_reshapes(b.value).op is None and isinstance(columns, int) and columns % width:
        whole, start = columns // width, columns - columns % width
        parts = (b.slice(-1, 0, start), whole), (b.slice(-1, start, columns - start), 1)
        return stored(concat([in_panels(*each) for each in parts], batch))
    return stored(in_panels(b, panels))


def gather_columns(matrix: Tensor, index: Tensor, form: Form) -> Tensor:
    """[*index, K]: columns of a [K, N] matrix, read from the panels that a GEMM would use."""
    panels = _panels_of(matrix, 0, form)
    place = column_places(index, matrix.shape[1], panels)
    return gather_codes(panels, place, matrix.dtype).slice(-1, 0, matrix.shape[0])


def column_places(index: Tensor, columns: Size, panels: Tensor) -> tuple[Tensor, Tensor]:
    """The panel and the lane of each, as [*index, 1]."""
    column = clip(index.cast(DType.i64), 0, columns - 1).unsqueeze(-1)
    panel = column / panels.shape[-1]
    return panel, column - panel * panels.shape[-1]


def gather_codes(panels: Tensor, place: tuple[Tensor, Tensor], codes: DType) -> Tensor:
    """Every axis is indexed, as a transpose of the panels would fold into a second copy."""
    elements = gather(panels, [place[0], panels.graph.iota(panels.shape[1]), place[1]])
    if len(shifts := code_shifts(panels.dtype.bits, codes.bits)) > 1:
        fields = elements.unsqueeze(-1) >> np.array(shifts, panels.dtype.numpy)
        elements = (fields & ((1 << codes.bits) - 1)).merge_axes(-2)
    if codes is panels.dtype:
        return elements
    storage = elements.cast(unsigned_storage(codes))
    return storage if codes.kind == "unsigned" else storage.bitcast(codes)


def stored(x: Tensor) -> Tensor:
    return x.graph.emit(kiln.COPY, [x])


def padded(x: Tensor, axis: int, size: Size) -> Tensor:
    """Pads beneath a transpose, where the kernel that computes `x` can do it."""
    axis = x.axis(axis)
    if transpose := x.made_by(kiln.TRANSPOSE):
        perm = transpose.attrs["perm"]
        return padded(x.operand(0), perm[axis], size).transpose(perm)
    return x.pad_axis(axis, 0, size - x.shape[axis]) if size != x.shape[axis] else x
