"""Prints a module as MLIR. Each op starts a line, however long, so `elide` moves no line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from onnxkiln.ir.core import Attrs, Function, Module, Op, Region
from onnxkiln.ir.recipes import Recipe, RecipeNumber, recipes_in, weights_function
from onnxkiln.ir.signature import SIGNATURE
from onnxkiln.ir.text.attributes import format_attributes
from onnxkiln.ir.text.locations import LocationPrinter
from onnxkiln.ir.text.names import Names, result_types, signature
from onnxkiln.ir.text.scanner import quote, quote_unless_word
from onnxkiln.ir.text.structured import SEPARATORS, format_header, shown_ops
from onnxkiln.ir.text.templates import format_custom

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
        self._names = Names()

    def module(self, module: Module) -> Iterator[_Line]:
        yield _Line(0, self._header("module", module.attrs))
        recipes = recipes_in(module)
        self._recipes = {each: RecipeNumber(number) for number, each in enumerate(recipes)}
        for function in [*module.functions, *([weights_function(recipes)] if recipes else [])]:
            self._names = Names()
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
        start = f"func.func @{quote_unless_word(function.name)}({self._names.declare(body.args)})"
        if body.ops and body.yielded:
            start += f" -> {result_types(body.yielded)}"
        public = {SIGNATURE: function.signature.to_dict()} if function.signature else {}
        yield from self._header(start, function.attrs | public)

    def _ops(self, ops: Iterable[Op], depth: int) -> Iterator[_Line]:
        for op in ops:
            if not op.regions:
                yield _Line(depth, self._whole(op), op)
                continue
            yield _Line(depth, self._opening(op), op)
            structured = op.name in SEPARATORS
            for i, region in enumerate(op.regions):
                shown = shown_ops(op, region)
                if i and (shown or not structured):
                    yield _Line(depth, [SEPARATORS.get(op.name, "}, {")])
                if region.args and (i or not structured):
                    yield _Line(depth, self._label(region))
                yield from self._ops(shown, depth + 1)
            yield _Line(depth, self._closing(op))

    def _whole(self, op: Op) -> Iterator[str]:
        if custom := format_custom(op, self._names):
            yield f"{self._names.define(op)}{custom} {self._locations.format(op.loc, op.name)}"
        else:
            yield from self._opening(op)
            yield from self._closing(op)

    def _opening(self, op: Op) -> Iterator[str]:
        yield self._names.define(op)
        if op.name in SEPARATORS:
            yield format_header(op, self._names)
        else:
            yield f"{quote(op.name)}({self._names.uses(op.operands)}){' ({' * bool(op.regions)}"

    def _label(self, region: Region) -> Iterator[str]:
        yield f"^bb0({self._names.declare(region.args)}):"

    def _closing(self, op: Op) -> Iterator[str]:
        if op.name in SEPARATORS:
            yield "}"
        else:
            yield "})" * bool(op.regions)
            if op.attrs:
                yield " "
                value = op.attrs.get("value")
                numbered = {"value": self._recipes[value]} if isinstance(value, Recipe) else {}
                yield from format_attributes(op.attrs | numbered, self._elide)
            yield f" : {signature(op)}"
        yield f" {self._locations.format(op.loc, op.name)}"
