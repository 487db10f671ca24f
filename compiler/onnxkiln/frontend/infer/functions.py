"""Operators defined as functions of other operators, by the model or by a library."""

from __future__ import annotations

import re
from collections.abc import Sequence

from onnxkiln.basics.limits import Limits
from onnxkiln.diagnostics import ModelError
from onnxkiln.frontend.values import Known, Poison, Skipped
from onnxkiln.ir import Attrs, Function, Op
from onnxkiln.ir.onnx_types import NONE
from onnxkiln.ops.registry import Unranked
from onnxkiln.ops.support.sequence_values import Listed, Packed
from onnxkiln.prims import Tensor

_SEQUENCE_READERS = {
    "onnx.ConcatFromSequence",
    *(f"onnx.Sequence{name}" for name in ("At", "Erase", "Insert", "Length", "Map")),
}


class Library:
    """Of two definitions of one operator, the first counts."""

    def __init__(self, functions: Sequence[Function], limits: Limits) -> None:
        self._functions = {
            _key(function.attrs["onnx.name"], function.attrs): function
            for function in reversed(functions)
            if "onnx.name" in function.attrs
        }
        self.names = [(domain, name) for domain, name, _ in self._functions]
        self._limits = limits
        self._sizes: dict[Function, int] = {}

    def find(self, op: Op) -> Function | None:
        return self._functions.get(_key(op.name.removeprefix("onnx."), op.attrs))

    def inlined_size(self, function: Function, callers: tuple[Function, ...] = ()) -> int:
        """The nodes that a call makes, known before any is made. Recursion is an error."""
        if function in callers:
            ring = (*callers[callers.index(function) :], function)
            chain = " -> ".join(each.attrs["onnx.name"] for each in ring)
            help = "functions are inlined, so they cannot be recursive; use a Loop"
            raise ModelError("recursive-function", f"a function calls itself: {chain}", help=help)
        if function not in self._sizes:
            what = "the nesting of function calls"
            self._limits.enforce("max_nesting", len(callers) + 1, what, function.loc)
            self._sizes[function] = sum(
                self.inlined_size(callee, (*callers, function)) if (callee := self.find(op)) else 1
                for op in function.body.walk()
            )
        return self._sizes[function]

    def arguments(self, function: Function, given: list[Known]) -> list[Known]:
        """One value for each parameter. If the last is read as a sequence, it takes the rest."""
        count = len(function.body.args)
        rest = given[count - 1 :]
        if self._is_variadic(function) and rest and not isinstance(rest[0], Listed | Packed):
            return [*given[: count - 1], _as_sequence(rest)]
        if len(given) > count:
            message = f"{function.attrs['onnx.name']} takes {count} inputs, but has {len(given)}"
            help = "to take any number, it must read its last parameter as a sequence"
            raise ModelError("invalid-operands", message, help=help)
        return [*given, *[None] * (count - len(given))]

    def _is_variadic(self, function: Function) -> bool:
        if not function.body.args:
            return False
        last = function.body.args[-1]
        for op in function.body.walk():
            if op.name in _SEQUENCE_READERS and op.operands[:1] == (last,):
                return True
            callee = self.find(op) if op.operands[-1:] == (last,) else None
            if callee and len(op.operands) == len(callee.body.args) and self._is_variadic(callee):
                return True
        return False


def call_attributes(function: Function, given: Attrs) -> Attrs:
    defaults = function.attrs.get("onnx.defaults", {})
    declared = [*function.attrs.get("onnx.attributes", ()), *defaults]
    for name in given.keys() - declared:
        message = f"{function.attrs['onnx.name']} has no attribute '{name}'"
        help = f"its attributes are: {', '.join(declared) or 'none'}"
        raise ModelError("invalid-attribute", message, help=help)
    return {**defaults, **given}


def skeleton(op: Op, attrs: Attrs, opsets: dict[str, int]) -> str:
    """A definition of `op`'s operator to fill in, in ONNX text syntax."""
    inputs = [f"x{i}" for i in range(len(op.operands))]
    outputs = [f"y{i}" for i in range(len(op.results))]
    domain = op.attrs.get("onnx.domain", "").replace("\\", "\\\\").replace('"', '\\"')
    names = f" <{', '.join(map(_identifier, attrs))}>" if attrs else ""
    first = next((x for x, v in zip(inputs, op.operands, strict=True) if v.type is not NONE), None)
    start = f"Identity ({first})" if first else "Constant <value_float = 0.0> ()"
    return "\n".join(
        [
            f'<domain: "{domain}", opset_import: ["" : {opsets.get("", 21)}]>',
            f"{_identifier(op.name.removeprefix('onnx.'))}{names}"
            f" ({', '.join(inputs)}) => ({', '.join(outputs)}) {{",
            *(f"    {output} = {start}  # replace with what it computes" for output in outputs),
            "}",
        ]
    )


def _identifier(name: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        return name
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _key(name: str, attrs: Attrs) -> tuple[str, str, str]:
    return attrs.get("onnx.domain", ""), name, attrs.get("onnx.overload", "")


def _as_sequence(values: list[Known]) -> Known:
    for value in values:
        if isinstance(value, Poison | Skipped | Unranked):
            return value if isinstance(value, Poison) else Skipped()
    tensors = tuple(value for value in values if isinstance(value, Tensor))
    if len(tensors) < len(values) or len({tensor.dtype for tensor in tensors}) > 1:
        message = "the inputs that form a sequence must be tensors of one element type"
        raise ModelError("type-mismatch", message)
    return Listed(tensors[0].graph, tensors[0].dtype, tensors)
