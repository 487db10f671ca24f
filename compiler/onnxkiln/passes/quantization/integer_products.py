"""Keeps quantised activations as bytes, however a model spells their conversions.

A product of dequantised bytes with others, or with 8-bit weights, becomes an exact integer product,
whose scales join its epilogue. Bytes are dequantised only where a float is needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Function, Op, Value, element_count
from onnxkiln.microkernels.forms import BYTES as BYTE_FORM
from onnxkiln.passes.exactness import exact_values
from onnxkiln.passes.quantization.blockwise import Blockwise, CutsBlocks
from onnxkiln.passes.quantization.dequantized import Dequantized, Kind
from onnxkiln.passes.quantization.requantization import BYTES, requantized, without_division
from onnxkiln.passes.quantization.weights import quantized_weights
from onnxkiln.passes.rewrite import Rewriter, Settings
from onnxkiln.prims import Tensor, apply, conv, kiln
from onnxkiln.prims.byte_products import SIGN_BIT, byte_conv, byte_matmul, moved_to
from onnxkiln.prims.constants import constant_of
from onnxkiln.prims.index_maps import shape_of, view_chain
from onnxkiln.prims.patterns import ANY, equal_to, made_by, mapped, matches
from onnxkiln.prims.queries import tensor_type
from onnxkiln.symbolic import ceil_div, less, size_max

_LONGEST_SUM = 2**31 // 255**2
_CAST_OF_BYTES = mapped("cast", ANY.of_type(*BYTES), to=DType.f32)
_PADDED_FOR_MAX = made_by(kiln.PAD, ANY, equal_to(-np.inf))


@record
class _Bytes:
    """`(codes - zero) * scale`: u8 codes, and two scalars in f32. `zero` is a code too."""

    codes: Tensor
    zero: Tensor
    scale: Tensor
    is_by_a_quantizer: bool

    def values(self) -> Tensor:
        return self.scaled(self.codes.cast(DType.f32) - self.zero, self.scale)

    def scaled(self, steps: Tensor, scale: Tensor) -> Tensor:
        return apply("mul", steps, scale, **({"quantized": True} if self.is_by_a_quantizer else {}))


def use_integer_products(entry: Function, settings: Settings) -> Function:
    ops = (op for op in entry.body.walk() if op.name in (kiln.MAP, kiln.MATMUL, kiln.CONV))
    has_bytes = any(tensor_type(op.operands[0]).dtype in BYTES for op in ops)
    return _Quantized(entry).run() if has_bytes and settings.precision != "strict" else entry


class _Quantized(Rewriter):
    def __init__(self, entry: Function) -> None:
        super().__init__(entry)
        self.exact = exact_values(entry.body)
        self.forms: dict[Op | None, Dequantized] = {}  # of the ops whose results are `_Bytes`
        for op in entry.body.walk():
            may_be = len(op.results) == 1 and (
                matches(_CAST_OF_BYTES, op.result) or any(v.op in self.forms for v in op.operands)
            )
            if may_be and (form := Dequantized.of(op.result)) and _is_per_tensor(form):
                self.forms[op] = form
        self.deferred = set(filter(None, self.forms))

    def bytes_of(self, value: Value) -> _Bytes:
        graph, form = self.graph, self.forms[value.op]
        codes = moved_to(DType.u8, self.new[form.codes])
        zero = graph.constant(SIGN_BIT if form.dtype is DType.i8 else 0, DType.f32)
        scale = graph.constant(1, DType.f32)
        for kind, op, parameter in form.steps:
            if parameter is None:
                (codes,) = self.copy(op, [codes, zero.cast(DType.u8)][: len(op.operands)])
            elif kind is Kind.ZERO_POINT:
                zero += self.new[parameter]
            else:
                scale *= self.new[parameter]
        return _Bytes(codes, zero, scale, form.is_by_a_quantizer)

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        if op in self.forms:
            return [self.dequantized(op)]
        result, fn = None, op.attrs.get("fn")
        if op.name in (kiln.MATMUL, kiln.CONV) and op.operands[0].op in self.forms:
            has_two = op.name == kiln.MATMUL and op.operands[1].op in self.forms
            with suppress(CutsBlocks):
                result = self.product_of_activations(op) if has_two else self.product(op)
        elif op.name == kiln.REDUCE and fn == "max":
            result = self.greatest(op)
        elif fn == "round" and "quantized" in op.attrs:
            return self.copy(op, [without_division(self.new[op.operands[0]])])
        elif fn == "cast" and op.attrs["to"] in BYTES:
            result = requantized(self.new[op.operands[0]], op.attrs["to"])
        return super().rewrite(op) if result is None else [result]

    def dequantized(self, op: Op) -> Tensor:
        """Two scales in a row are not made one, as that would round differently."""
        if op.attrs.get("fn") in ("cast", "sub"):
            return self.bytes_of(op.result).values()
        return super().rewrite(op)[0]

    def product(self, op: Op) -> Tensor | None:
        """None unless the weights are bytes whose parameters change only from column to column."""
        is_exact, is_conv = op.result in self.exact, op.name == kiln.CONV
        if is_exact and not self.forms[op.operands[0].op].is_by_a_quantizer:
            return None
        with self.graph.folder.unlimited():
            weights = quantized_weights(self.graph, op.operands[1], is_exact=False)
            if weights is None or weights.dtype not in BYTES:
                return None
            summed = range(1, len(weights.shape)) if is_conv else [len(weights.shape) - 2]
            zeros, scales = (_by_column(each, summed) for each in (weights.zeros, weights.scales))
        depth = element_count(weights.shape[axis] for axis in summed)
        if zeros is None or scales is None or less(_LONGEST_SUM, depth) != 0:
            return None
        zeros -= SIGN_BIT if weights.dtype is DType.u8 else 0
        if not np.array_equal(zeros.array, np.clip(np.rint(zeros.array), -SIGN_BIT, SIGN_BIT)):
            return None
        if is_conv:  # from [M, 1, *ones] to the result's [M, *ones]
            zeros, scales = zeros.squeeze(1), scales.squeeze(1)
        x, w = self.bytes_of(op.operands[0]), moved_to(DType.i8, weights.codes)
        zx, zw = x.zero.cast(DType.i32), zeros.cast(DType.i32)
        if is_conv:
            total = byte_conv(lambda w: conv(x.codes, w, **op.attrs), zx, w, zw, op.attrs["groups"])
        else:
            total = byte_matmul(x.codes, zx, w, zw)
        return x.scaled(total.cast(DType.f32), x.scale * scales)

    def product_of_activations(self, op: Op) -> Tensor | None:
        a, b = map(self.bytes_of, op.operands)
        is_exact = op.result in self.exact and not (a.is_by_a_quantizer and b.is_by_a_quantizer)
        if is_exact:
            return None
        za, zb = a.zero.cast(DType.i32), (b.zero - SIGN_BIT).cast(DType.i32)
        left, right = a.codes, moved_to(DType.i8, b.codes)
        if less(_LONGEST_SUM, left.shape[-1]) == 0:
            total = byte_matmul(left, za, right, zb).cast(DType.f32)
        else:
            left, right = _in_blocks(left, -1, za), _in_blocks(right, -2, zb)
            total = byte_matmul(left, za, right, zb).cast(DType.f32).sum(-3)
        return a.scaled(total, a.scale * b.scale)

    def greatest(self, op: Op) -> Tensor | None:
        """Max pooling, on the codes. Padding with the least code never wins alone."""
        source, views = view_chain(op.operands[0])
        pad = source.op if matches(_PADDED_FOR_MAX, source) else None
        source = pad.operands[0] if pad else source
        form = self.forms.get(source.op)
        if form is None or not views or (pad and not _is_passed_over(pad, views)):
            return None
        x = self.bytes_of(source)
        if form.count(Kind.SCALE) > 1 or x.scale.const is None or not 0 < x.scale.const < np.inf:
            return None
        codes = x.codes.pad(pad.attrs["before"], pad.attrs["after"]) if pad else x.codes
        for step in (*reversed(views), op):
            (codes,) = self.copy(step, [codes])
        is_never_empty = all(less(0, shape_of(op.operands[0])[a]) == 1 for a in op.attrs["axes"])
        return replace(x, codes=codes).values() if is_never_empty else None


def _in_blocks(codes: Tensor, depth_axis: int, zero: Tensor) -> Tensor:
    """A batch of matrices, none so deep that its sums could overflow."""
    axis, run = codes.axis(depth_axis), BYTE_FORM.run
    runs = ceil_div(depth := codes.shape[axis], run)
    count = size_max(ceil_div(runs, _LONGEST_SUM // run), 1)
    length = run * ceil_div(runs, count)
    codes = codes.pad_axis(axis, 0, count * length - depth, zero.cast(codes.dtype))
    return codes.split_axis(axis, count, length).moveaxis(axis, -3)


def _is_per_tensor(form: Dequantized) -> bool:
    """Bytes with scalar parameters, of which a zero point comes first and is itself a code."""
    for position, (kind, _, parameter) in enumerate(form.steps):
        if parameter is not None and shape_of(parameter):
            return False
        is_zero_point = parameter is not None and kind is Kind.ZERO_POINT
        if is_zero_point and not (position == 0 and _is_code(parameter, form.dtype)):
            return False
    return form.dtype in BYTES


def _is_code(zero: Value | None, dtype: DType) -> bool:
    if zero is not None and (array := constant_of(zero)) is not None:
        least = -SIGN_BIT if dtype is DType.i8 else 0
        return array.item() in range(least, least + 256)
    return zero is not None and matches(mapped("cast", ANY.of_type(dtype)), zero)


def _by_column(parameter: Blockwise, summed: Sequence[int]) -> Tensor | None:
    """Its values, which broadcast against the weights; None if they change along a summed axis."""
    if any(parameter.counts[axis] != 1 for axis in summed):
        return None
    pairs = zip(parameter.counts, parameter.blocks, strict=True)
    return parameter.refined([block if count == 1 else 1 for count, block in pairs]).values


def _is_passed_over(pad: Op, views: Sequence[Op]) -> bool:
    """Whether each of the windows over the padding also holds a real element."""
    spans = {view.attrs["axis"]: view.attrs for view in views if view.name == kiln.WINDOW}
    if len(spans) < len(views):
        return False
    for axis, amounts in enumerate(zip(pad.attrs["before"], pad.attrs["after"], strict=True)):
        window = spans.get(axis, {"size": 1, "dilation": 1})
        if window["dilation"] != 1 or any(less(n, window["size"]) != 1 for n in amounts):
            return False
    return True
