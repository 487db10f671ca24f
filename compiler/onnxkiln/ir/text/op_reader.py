"""Parses what all ops have in common: results, operands, regions and the generic form."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onnxkiln.diagnostics import CompileError, Diagnostic, Location, Note
from onnxkiln.ir.core import Attrs, Op, Region, Value
from onnxkiln.ir.onnx_types import conflict
from onnxkiln.ir.text.attributes import AttributeParser
from onnxkiln.ir.text.locations import LocationParser, Nodes
from onnxkiln.ir.text.scanner import WORD, Scanner
from onnxkiln.ir.text.types import TypeParser, format_type
from onnxkiln.ir.types import Type

_VALUE = re.compile(r"%[\w$.-]+", re.ASCII)
_USE = re.compile(rf"({_VALUE.pattern})(?:#([0-9]{{1,9}}))?", re.ASCII)
_LABEL = re.compile(r"\^[\w$.-]+", re.ASCII)


class Name(NamedTuple):
    text: str
    position: int


class Use(NamedTuple):
    value: Value
    name: Name


@dataclass
class Parts:
    """An op whose results have no names yet."""

    name: str
    operands: Sequence[Use] = ()
    types: Sequence[Type] = ()
    attrs: Attrs = field(default_factory=dict)
    regions: Sequence[Region] = ()


# Reads what follows an op's unquoted name. The key of a whole dialect is its name and a dot.
Syntax = Mapping[str, Callable[["OpReader", str], Parts]]


class OpReader:
    def __init__(self, scanner: Scanner, syntax: Syntax) -> None:
        self.scanner, self._syntax = scanner, syntax
        self.types = TypeParser(scanner)
        self.attributes = AttributeParser(scanner, self.types)
        self.locations = LocationParser(scanner)
        self._values: dict[str, Sequence[Value]] = {}
        self._nodes: list[tuple[Op, Nodes]] = []
        self._misused: dict[Value, tuple[Name, Type, str]] = {}

    def op(self) -> Op:
        scanner, start = self.scanner, self.scanner.position
        place = scanner.location()
        groups = []
        if scanner.sees("%"):
            groups = scanner.separated(self._result_group)
            scanner.expect("=")
        parts = self._generic() if scanner.sees('"') else self._custom()
        named = sum(count for _, count in groups)
        if groups and named != len(parts.types):
            message = f"{named} results are named, but {parts.name} has {len(parts.types)}"
            raise scanner.error(message, start)
        operands = (use.value for use in parts.operands)
        op = Op(parts.name, operands, parts.types, parts.attrs, parts.regions, place)
        self._nodes.append((op, self.locations.parse_optional()))
        first = 0
        for name, count in groups:
            self._define(name, op.results[first : first + count])
            first += count
        return op

    def _result_group(self) -> tuple[Name, int]:
        name, scanner = self.name(), self.scanner
        count = scanner.integer() if scanner.accept(":") else 1
        if count < 1:
            raise scanner.error("a name stands for at least one result", name.position)
        return name, count

    def _generic(self) -> Parts:
        scanner = self.scanner
        parts = Parts(scanner.string(), scanner.items("(", self.use, ")"))
        parts.attrs = self.properties()
        if scanner.sees("("):
            parts.regions = scanner.items("(", self.region, ")")
        parts.attrs |= self.attributes.parse_optional_dict()
        scanner.expect(":")
        parts.types = self.signature(parts.operands)
        return parts

    def _custom(self) -> Parts:
        scanner, start = self.scanner, self.scanner.position
        name = scanner.take(WORD, "an op")
        read = self._syntax.get(name) or self._syntax.get(name[: name.find(".") + 1])
        if read is None:
            message = f"{name} is not an op of any stage"
            if name.startswith(("krnl.", "affine.", "memref.alloc", "llvm.", "zhigh.")):
                message += "; of onnx-mlir's text, only that of --EmitONNXIR or earlier is read"
            raise scanner.error(message, start, code="illegal-op")
        return read(self, name)

    def properties(self) -> Attrs:
        if not self.scanner.accept("<"):
            return {}
        attrs = self.attributes.parse_dict()
        self.scanner.expect(">")
        return attrs

    def signature(self, operands: Sequence[Use]) -> list[Type]:
        """Reads `(operand types) -> result types`, and gives the latter."""
        start = self.scanner.position
        types, results = self.types.parse_signature()
        self.check(operands, types, start)
        return results

    def typed_uses(self) -> list[Use]:
        """Reads `%a, %b : type, type`, or nothing."""
        if not self.scanner.sees("%"):
            return []
        uses = self.scanner.separated(self.use)
        self.scanner.expect(":")
        start = self.scanner.position
        self.check(uses, self.scanner.separated(self.types.parse), start)
        return uses

    def name(self) -> Name:
        start = self.scanner.position
        return Name(self.scanner.take(_VALUE, "a name such as %x"), start)

    def use(self) -> Use:
        scanner, start = self.scanner, self.scanner.position
        if not (match := scanner.match(_USE)):
            raise scanner.unexpected("a value such as %x")
        values, index = self._values.get(match[1], ()), int(match[2] or 0)
        if index >= len(values):
            message = f"{match[0]} is not defined above, in this region or one around it"
            raise scanner.error(message, start, code="undefined-value")
        return Use(values[index], Name(match[0], start))

    def check(self, uses: Sequence[Use], types: Sequence[Type], position: int) -> None:
        """A use repeats its value's type. It may say less or more, but must not contradict."""
        if len(uses) != len(types):
            raise self.scanner.error(f"{len(types)} types for {len(uses)} operands", position)
        for (value, name), type in zip(uses, types, strict=True):
            if value.type is not type and (code := conflict(value.type, type)):
                self._misused.setdefault(value, (name, type, code))

    def argument(self) -> tuple[Name, Value, Attrs]:
        name = self.name()
        self.scanner.expect(":")
        value, attrs = Value(self.types.parse()), self.attributes.parse_optional_dict()
        self.locations.parse_optional()
        return name, value, attrs

    def region(self, arguments: Sequence[tuple[Name, Value]] = ()) -> Region:
        """Its arguments were declared before it, or follow its label."""
        scanner, outer = self.scanner, len(self._values)
        scanner.expect("{")
        if not arguments and scanner.match(_LABEL):
            if scanner.sees("("):
                arguments = [each[:2] for each in scanner.items("(", self.argument, ")")]
            scanner.expect(":")
        region = Region([value for _, value in arguments])
        for name, value in arguments:
            self._define(name, [value])
        with scanner.nested():
            while not scanner.accept("}"):
                if scanner.sees("^"):
                    raise scanner.error("a region has only one block", code="unsupported")
                region.ops.append(self.op())
        while len(self._values) > outer:
            self._values.popitem()
        return region

    def _define(self, name: Name, values: Sequence[Value]) -> None:
        if name.text in self._values:
            message = f"{name.text} is defined twice"
            raise self.scanner.error(message, name.position, code="invalid-ir")
        self._values[name.text] = values

    def finish(self) -> None:
        """Gives each op its node, now that every alias is known, and reports misused values."""
        for op, nodes in self._nodes:
            op.loc = self.locations.resolve(nodes, op.loc, op.name)
        if self._misused:
            raise CompileError([self._misuse(value, *use) for value, use in self._misused.items()])

    def _misuse(self, value: Value, name: Name, type: Type, code: str) -> Diagnostic:
        used: Location = self.scanner.location(name.position)
        message = (
            f"{name.text} is declared as {format_type(value.type)}, but used as {format_type(type)}"
        )
        if value.op is None:
            return Diagnostic("error", code, message, used)
        return Diagnostic("error", code, message, value.op.loc, (Note("it is used here", used),))
