"""Keeps quantised activations as bytes, however a model spells their conversions.

A product of dequantised bytes with 8-bit weights becomes an exact integer product, whose scales
join its tail. Bytes are dequantised only where a float is needed, and as late as that.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from onnxkiln.ir import Array, DType, Module, Op, Value, element_count
from onnxkiln.passes.blockwise import Blockwise, CutsBlocks
from onnxkiln.passes.narrow_weights import narrow_weights, unfolded_ops
from onnxkiln.passes.requantization import BYTES, requantized, without_division
from onnxkiln.passes.rewrite import Rewriter
from onnxkiln.prims import Tensor, conv, kiln
from onnxkiln.prims.byte_products import SIGN_BIT, byte_conv, byte_matmul, moved_to
from onnxkiln.prims.folding import constant_of
from onnxkiln.prims.index_maps import shape_of, view_chain
from onnxkiln.prims.queries import tensor_type
from onnxkiln.symbolic import less

_LONGEST_SUM = 2**31 // 255**2
_MOST_STEPS = 16  # between bytes and their use; bounds the recursion


@dataclass(frozen=True)
class _Bytes:
    """`(codes - zero) * scale`: u8 codes, and two scalars in f32. `zero` is a code too."""

    codes: Tensor
    zero: Tensor
    scale: Tensor

    def values(self) -> Tensor:
        return (self.codes.cast(DType.f32) - self.zero) * self.scale


def use_integer_products(module: Module) -> Module:
    if module.attrs.get("kiln.precision") == "strict":
        return module
    has_bytes = any(_is_cast_of_bytes(op) or _is_byte_product(op) for op in module.main.body.walk())
    return _Quantized(module).run() if has_bytes else module


def _is_cast_of_bytes(op: Op) -> bool:
    is_widened = op.attrs.get("fn") == "cast" and op.attrs["to"] is DType.f32
    return is_widened and tensor_type(op.operands[0]).dtype in BYTES


def _is_byte_product(op: Op) -> bool:
    return op.name in (kiln.MATMUL, kiln.CONV) and tensor_type(op.operands[0]).dtype is DType.u8


class _Quantized(Rewriter):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.weights = unfolded_ops(module.main.body)
        # The ops whose results are `_Bytes`, each with its distance from the cast.
        self.steps: dict[Op, int] = {}
        for op in module.main.body.walk():
            if op not in self.weights and (step := self.step_of(op)) in range(1, _MOST_STEPS):
                self.steps[op] = step
        self.deferred = self.steps

    def step_of(self, op: Op) -> int:
        if _is_cast_of_bytes(op):
            return 1
        source = op.operands[0].op if op.operands else None
        if source not in self.steps or any(shape_of(each) for each in op.operands[1:]):
            return 0
        if op.name == kiln.MAP and op.attrs["fn"] == "sub":
            follows = self.steps[source] == 1 and _is_code(op.operands[1], source.operands[0])
        elif op.name == kiln.MAP:
            follows = op.attrs["fn"] == "mul"
        else:
            is_zero_padded = op.name == kiln.PAD and constant_of(op.operands[1]) == 0
            follows = op.name in kiln.VIEWS or bool(is_zero_padded)
        return self.steps[source] + 1 if follows else 0

    def bytes_of(self, value: Value) -> _Bytes:
        op, graph = value.op, self.graph
        assert op is not None
        if self.steps[op] == 1:
            codes = self.new[op.operands[0]]
            zero = graph.constant(SIGN_BIT if codes.dtype is DType.i8 else 0, DType.f32)
            return _Bytes(moved_to(DType.u8, codes), zero, graph.constant(1, DType.f32))
        x = self.bytes_of(op.operands[0])
        if op.name != kiln.MAP:
            fill = [x.zero.cast(DType.u8)] if op.name == kiln.PAD else []
            return replace(x, codes=self.copy(op, [x.codes, *fill])[0])
        if op.attrs["fn"] == "sub":
            return replace(x, zero=x.zero + self.new[op.operands[1]])
        return replace(x, scale=x.scale * self.new[op.operands[1]])

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        if op in self.steps:
            return [self.dequantized(op)]
        result = None
        if op.name in (kiln.MATMUL, kiln.CONV) and op.operands[0].op in self.steps:
            with suppress(CutsBlocks):
                result = self.product(op)
        elif op.name == kiln.REDUCE and op.attrs["fn"] == "max":
            result = self.greatest(op)
        elif op.attrs.get("fn") == "round":
            return self.copy(op, [without_division(self.new[op.operands[0]])])
        elif op.attrs.get("fn") == "cast" and op.attrs["to"] in BYTES:
            result = requantized(self.new[op.operands[0]], op.attrs["to"])
        return super().rewrite(op) if result is None else [result]

    def dequantized(self, op: Op) -> Tensor:
        """Two scales in a row are not made one, as that would round differently."""
        if op.attrs.get("fn") in ("cast", "sub"):
            return self.bytes_of(op.result).values()
        return super().rewrite(op)[0]

    def product(self, op: Op) -> Tensor | None:
        """None unless the weights are bytes whose parameters change only from column to column."""
        weights, graph = narrow_weights(op.operands[1], self.weights), self.graph
        if weights is None or weights.dtype not in BYTES:
            return None
        rank, is_conv = len(weights.shape), op.name == kiln.CONV
        summed = range(1, rank) if is_conv else [rank - 2]
        zeros, scales = (_by_column(each, summed) for each in (weights.zeros, weights.scales))
        depth = element_count(weights.shape[axis] for axis in summed)
        if zeros is None or scales is None or less(_LONGEST_SUM, depth) != 0:
            return None
        zeros = zeros - (SIGN_BIT if weights.dtype is DType.u8 else 0)
        if not np.array_equal(zeros, np.clip(np.rint(zeros), -SIGN_BIT, SIGN_BIT)):
            return None
        if is_conv:  # from [M, 1, *ones] to the result's [M, *ones]
            zeros, scales = zeros[:, 0], scales[:, 0]
        x, w = self.bytes_of(op.operands[0]), moved_to(DType.i8, graph.constant(weights.codes))
        zx, zw = x.zero.cast(DType.i32), graph.constant(zeros, DType.i32)
        if is_conv:
            total = byte_conv(lambda w: conv(x.codes, w, **op.attrs), zx, w, zw, op.attrs["groups"])
        else:
            total = byte_matmul(x.codes, zx, w, zw)
        return total.cast(DType.f32) * (x.scale * scales)

    def greatest(self, op: Op) -> Tensor | None:
        """Max pooling, on the codes. Padding with the least code never wins alone."""
        source, views = view_chain(op.operands[0])
        pad = source.op if source.op and source.op.name == kiln.PAD else None
        source = pad.operands[0] if pad else source
        if source.op not in self.steps or not views or (pad and not _is_passed_over(pad, views)):
            return None
        x = self.bytes_of(source)
        if x.scale.const is None or not 0 < x.scale.const < np.inf:
            return None
        codes = x.codes.pad(pad.attrs["before"], pad.attrs["after"]) if pad else x.codes
        for step in (*reversed(views), op):
            (codes,) = self.copy(step, [codes])
        is_never_empty = all(less(0, shape_of(op.operands[0])[a]) == 1 for a in op.attrs["axes"])
        return replace(x, codes=codes).values() if is_never_empty else None


def _is_code(zero: Value, codes: Value) -> bool:
    dtype = tensor_type(codes).dtype
    if (array := constant_of(zero)) is not None:
        least = -SIGN_BIT if dtype is DType.i8 else 0
        return array.item() in range(least, least + 256)
    source = zero.op.operands[0] if zero.op and _is_cast_of_bytes(zero.op) else None
    return source is not None and tensor_type(source).dtype is dtype


def _by_column(parameter: Blockwise, summed: Sequence[int]) -> Array | None:
    """Its values, which broadcast against the weights; None if they change along a summed axis."""
    if any(parameter.values.shape[axis] != 1 for axis in summed):
        return None
    pairs = zip(parameter.values.shape, parameter.blocks, strict=True)
    return parameter.refined([block if count == 1 else 1 for count, block in pairs]).values


def _is_passed_over(pad: Op, views: Sequence[Op]) -> bool:
    """Whether `pad` adds -inf, and each of the windows over it also holds a real element."""
    spans = {view.attrs["axis"]: view.attrs for view in views if view.name == kiln.WINDOW}
    if constant_of(pad.operands[1]) != -np.inf or len(spans) < len(views):
        return False
    for axis, amounts in enumerate(zip(pad.attrs["before"], pad.attrs["after"], strict=True)):
        window = spans.get(axis, {"size": 1, "dilation": 1})
        if window["dilation"] != 1 or any(less(n, window["size"]) != 1 for n in amounts):
            return False
    return True
