"""Prints a module as MLIR. Each op starts a line, however long, so `elide` moves no line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from onnxkiln.ir.core import Attrs, Function, Module, Op, Region, Value
from onnxkiln.ir.text.attributes import format_attributes
from onnxkiln.ir.text.locations import LocationPrinter
from onnxkiln.ir.text.scanner import quote, quote_unless_word
from onnxkiln.ir.text.types import format_type

_INDENT = 2
_CHUNK = 1 << 16


def print_module(module: Module, *, elide: bool = False) -> str:
    return "".join(stream_module(module, elide=elide))


def stream_module(module: Module, *, elide: bool = False) -> Iterator[str]:
    """The text in chunks of a few megabytes at most, however large the constants are."""
    pending: list[str] = []
    size = 0
    for line in _Printer(elide).module(module):
        pending.append(" " * (_INDENT * line.depth))
        for piece in line.pieces:
            pending.append(piece)
            if (size := size + len(piece)) > _CHUNK:
                yield "".join(pending)
                pending, size = [], 0
        pending.append("\n")
    yield "".join(pending)


def line_numbers(module: Module) -> dict[Op | Function, tuple[int, int]]:
    """The line and column where each op and function starts. This prints nothing."""
    lines = enumerate(_Printer(elide=True).module(module), 1)
    return {line.starts: (n, _INDENT * line.depth + 1) for n, line in lines if line.starts}


class _Line(NamedTuple):
    depth: int
    pieces: Iterable[str]  # computed only when read
    starts: Op | Function | None = None


class _Printer:
    def __init__(self, elide: bool) -> None:
        self._elide = elide
        self._locations = LocationPrinter()
        self._names: dict[Value, str] = {}
        self._results = self._arguments = 0

    def module(self, module: Module) -> Iterator[_Line]:
        yield _Line(0, self._header("module", module.attrs))
        for function in module.functions:
            self._results = self._arguments = 0
            yield _Line(1, self._function_header(function), function)
            yield from self._ops(function.body.ops, 2)
            location = self._locations.format(function.loc, "func.func")
            yield _Line(1, ["}" if location == "loc(unknown)" else f"}} {location}"])
        yield _Line(0, ["}"])
        for definition in self._locations.definitions():
            yield _Line(0, [definition])

    def _header(self, start: str, attrs: Attrs) -> Iterator[str]:
        yield start
        if attrs:
            yield " attributes "
            yield from format_attributes(attrs, self._elide)
        yield " {"

    def _function_header(self, function: Function) -> Iterator[str]:
        body = function.body
        start = f"func.func @{quote_unless_word(function.name)}({self._declare(body.args)})"
        if body.ops and body.yielded:
            start += f" -> {_result_types(body.yielded)}"
        yield from self._header(start, function.attrs)

    def _ops(self, ops: Iterable[Op], depth: int) -> Iterator[_Line]:
        for op in ops:
            if not op.regions:
                yield _Line(depth, self._whole(op), op)
                continue
            yield _Line(depth, self._opening(op), op)
            for i, region in enumerate(op.regions):
                if i:
                    yield _Line(depth, ["}, {"])
                if region.args:
                    yield _Line(depth, self._label(region))
                yield from self._ops(region.ops, depth + 1)
            yield _Line(depth, self._closing(op))

    def _whole(self, op: Op) -> Iterator[str]:
        if op.name == "func.return" and not op.attrs and not op.results:
            values = f" {self._uses(op.operands)} : {_types(op.operands)}" * bool(op.operands)
            yield f"return{values} {self._locations.format(op.loc, op.name)}"
        else:
            yield from self._opening(op)
            yield from self._closing(op)

    def _opening(self, op: Op) -> Iterator[str]:
        yield f"{self._define(op)}{quote(op.name)}({self._uses(op.operands)})"
        yield " ({" * bool(op.regions)

    def _label(self, region: Region) -> Iterator[str]:
        yield f"^bb0({self._declare(region.args)}):"

    def _closing(self, op: Op) -> Iterator[str]:
        yield "})" * bool(op.regions)
        if op.attrs:
            yield " "
            yield from format_attributes(op.attrs, self._elide)
        location = self._locations.format(op.loc, op.name)
        yield f" : ({_types(op.operands)}) -> {_result_types(op.results)} {location}"

    def _define(self, op: Op) -> str:
        if not op.results:
            return ""
        name, count = f"%{self._results}", len(op.results)
        self._results += 1
        for i, result in enumerate(op.results):
            self._names[result] = name if count == 1 else f"{name}#{i}"
        return f"{name} = " if count == 1 else f"{name}:{count} = "

    def _declare(self, arguments: Sequence[Value]) -> str:
        for argument in arguments:
            self._names[argument] = f"%arg{self._arguments}"
            self._arguments += 1
        return ", ".join(f"{self._names[each]}: {format_type(each.type)}" for each in arguments)

    def _uses(self, values: Iterable[Value]) -> str:
        return ", ".join(self._names.get(value, "%undefined") for value in values)


def _types(values: Iterable[Value]) -> str:
    return ", ".join(format_type(value.type) for value in values)


def _result_types(values: Sequence[Value]) -> str:
    return _types(values) if len(values) == 1 else f"({_types(values)})"
