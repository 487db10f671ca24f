"""Keeps f16 and bf16 values in f32 from node to node, as ONNX Runtime does on a CPU.

A node's result has the type that ONNX gives it, but whoever widens it again gets the value before
rounding. So a square may pass 65504 on its way to a mean. What nobody needs is dropped later.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from onnxkiln.ir import DType, Op, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import is_constant
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.shortcuts import Build

_HALVES = (DType.f16, DType.bf16)


class Unrounded:
    def __init__(self) -> None:
        self.is_allowed, self.was_taken = True, False
        self._wide: dict[Value, Value] = {}

    def applies(self, source: DType, dtype: DType) -> bool:
        return self.is_allowed and source is DType.f32 and dtype in _HALVES

    def remember(self, rounded: Value, wide: Value) -> None:
        self._wide[rounded] = wide

    def take(self, x: Value) -> Value | None:
        wide = self._wide.get(x)
        self.was_taken |= wide is not None
        return wide

    @contextmanager
    def withheld(self) -> Iterator[None]:
        """Meanwhile, all values are rounded: for an operator that could tell the difference."""
        earlier, self._wide = self._wide, {}
        try:
            yield
        finally:
            earlier |= self._wide
            self._wide = earlier

    def follow(self, op: Op, build: Build) -> None:
        """An op that only moves or picks elements also does so with the unrounded ones."""
        dtype = tensor_type(op.result).dtype
        if dtype not in _HALVES or self._wide.keys().isdisjoint(op.operands):
            return
        halves = [each for each in op.operands if tensor_type(each).dtype is dtype]
        is_mixed = any(each not in self._wide and not is_constant(each) for each in halves)
        # A KV cache is not worth a second copy.
        if op.attrs.get("fn") == "bitcast" or (is_mixed and op.name in (kiln.CONCAT, kiln.SCATTER)):
            return
        widening = {"fn": "cast", "to": DType.f32}
        wide = [
            self._wide.get(each) or build(kiln.MAP, [each], widening) if each in halves else each
            for each in op.operands
        ]
        self._wide[op.result] = build(op.name, wide, op.attrs)
