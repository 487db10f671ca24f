"""Runs a function of primitives in NumPy: the meaning that generated code is tested against."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxkiln.ir import Array, Function, Op, Region, TensorType, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.builder import fill_message
from onnxkiln.prims.constants import constant_of
from onnxkiln.symbolic import Dim, Size, Symbol, substitute


class CheckFailed(Exception):
    """A `kiln.check` did not hold."""


def evaluate(function: Function, inputs: Sequence[Array]) -> list[Array]:
    return _Evaluator().run(function.body, inputs)


class _Evaluator:
    def __init__(self) -> None:
        self.arrays: dict[Value, Array] = {}
        self.sizes: dict[Symbol, Size] = {}

    def run(self, region: Region, inputs: Sequence[Array]) -> list[Array]:
        self.define(region.args, inputs)
        for op in region.ops[:-1]:
            self.define(op.results, self.step(op, [self.arrays[value] for value in op.operands]))
        return [self.arrays[value] for value in region.yielded]

    def define(self, values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            assert isinstance(value.type, TensorType)
            self.arrays[value] = array
            bound = value.op.attrs.get("binds", ()) if value.op else value.type.shape
            for size, actual in zip(value.type.shape, array.shape, strict=True):
                if isinstance(size, Dim) and isinstance(size.atom, Symbol) and size in bound:
                    self.sizes[size.atom] = actual
            promised = (value.type.dtype.numpy, self.concrete(value.type.shape))
            assert (array.dtype, array.shape) == promised, f"{value} is {array.dtype}{array.shape}"

    def concrete(self, attr: Any) -> Any:
        if isinstance(attr, tuple):
            return tuple(map(self.concrete, attr))
        return substitute(attr, self.sizes) if isinstance(attr, Dim) else attr

    def step(self, op: Op, operands: list[Array]) -> Sequence[Array]:
        match op.name:
            case kiln.CONSTANT:
                return [np.asarray(constant_of(op.result))]
            case kiln.TO_DIM:
                self.sizes[op.attrs["binds"][0].atom] = int(operands[0])
                return []
            case kiln.CHECK:
                if not (self.concrete(op.attrs["condition"]) and all(operands)):
                    values = self.concrete(op.attrs["values"])
                    raise CheckFailed(fill_message(op.attrs["message"], values))
                return []
            case kiln.CACHE:
                axis, kept, length = (
                    self.concrete(op.attrs[n]) for n in ("axis", "kept", "length")
                )
                amounts = [(0, length - kept if i == axis else 0) for i in range(operands[0].ndim)]
                return [np.pad(operands[0].take(range(kept), axis), amounts)]
            case kiln.IF:
                return self.run(op.regions[0 if operands[0] else 1], [])
            case kiln.WHILE:
                return self.loop(op, *operands)
        attrs = {name: self.concrete(attr) for name, attr in op.attrs.items()}
        return [kiln.compute(op.name, operands, attrs)]

    def loop(self, op: Op, again: Array, *initial: Array) -> list[Array]:
        carried, steps = list(initial), []
        while again:
            again, *yielded = self.run(op.regions[0], carried)
            carried = yielded[: len(initial)]
            steps.append(yielded[len(initial) :])
        for position, result in enumerate(op.results[len(initial) :]):
            assert isinstance(result.type, TensorType)
            rows = [step[position] for step in steps]
            if len({row.shape for row in rows}) > 1:
                raise CheckFailed("a stacked value changes its shape between iterations")
            empty = [0 if n in op.attrs["binds"] else self.concrete(n) for n in result.type.shape]
            carried.append(np.stack(rows) if rows else np.empty(empty, result.type.dtype.numpy))
        return carried
