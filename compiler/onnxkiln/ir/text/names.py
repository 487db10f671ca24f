"""Names the values of a function as it is printed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from onnxkiln.ir.core import Op, Value
from onnxkiln.ir.text.types import format_type
from onnxkiln.ir.types import ScalarType


class Names:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._counts: Counter[str] = Counter()

    def _number(self, stem: str) -> int:
        self._counts[stem] += 1
        return self._counts[stem] - 1

    def define(self, op: Op) -> str:
        """What stands before the op's name."""
        if not op.results:
            return ""
        if op.name == "arith.constant" and op.results[0].type == ScalarType("index"):
            name = f"%c{op.attrs['value']}"
            name += f"_{repeats}" if (repeats := self._number(name)) else ""
        else:
            name = f"%{self._number('')}"
        count = len(op.results)
        for i, result in enumerate(op.results):
            self._names[result] = name if count == 1 else f"{name}#{i}"
        return f"{name} = " if count == 1 else f"{name}:{count} = "

    def argument(self, value: Value, stem: str = "arg") -> str:
        name = self._names[value] = f"%{stem}{self._number(stem)}"
        return name

    def declare(self, arguments: Iterable[Value]) -> str:
        return ", ".join(f"{self.argument(each)}: {format_type(each.type)}" for each in arguments)

    def uses(self, values: Iterable[Value]) -> str:
        return ", ".join(self._names.get(value, "%undefined") for value in values)

    def typed_uses(self, values: Sequence[Value]) -> str:
        return f" {self.uses(values)} : {types_of(values)}" if values else ""


def types_of(values: Iterable[Value]) -> str:
    return ", ".join(format_type(value.type) for value in values)


def result_types(values: Sequence[Value]) -> str:
    return types_of(values) if len(values) == 1 else f"({types_of(values)})"


def signature(op: Op) -> str:
    return f"({types_of(op.operands)}) -> {result_types(op.results)}"
