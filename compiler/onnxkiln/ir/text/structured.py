"""MLIR's own syntax for `scf.for`, `scf.if` and `scf.while`."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.diagnostics import Location
from onnxkiln.ir.core import Op, Region, Value
from onnxkiln.ir.text.names import Names, signature, types_of
from onnxkiln.ir.text.op_reader import Name, OpReader, Parts, Syntax, Use
from onnxkiln.ir.types import ScalarType, Type

# The line between an op's two regions.
SEPARATORS = {"scf.for": "", "scf.if": "} else {", "scf.while": "} do {"}


def format_header(op: Op, names: Names) -> str:
    """The op from its name to its first brace. It declares the first region's arguments."""
    arguments, results = op.regions[0].args, f" -> ({types_of(op.results)})" * bool(op.results)

    def assignments(targets: Sequence[Value], sources: Sequence[Value]) -> str:
        pairs = zip(targets, sources, strict=True)
        return ", ".join(f"{names.argument(new)} = {names.uses([old])}" for new, old in pairs)

    if op.name == "scf.if":
        return f"scf.if {names.uses(op.operands)}{results} {{"
    if op.name == "scf.while":
        return f"scf.while ({assignments(arguments, op.operands)}) : {signature(op)} {{"
    start, stop, step = (names.uses([value]) for value in op.operands[:3])
    header = f"scf.for {names.argument(arguments[0], 'i')} = {start} to {stop} step {step}"
    if op.results:
        header += f" iter_args({assignments(arguments[1:], op.operands[3:])})"
    return f"{header}{results} {{"


def shown_ops(op: Op, region: Region) -> list[Op]:
    """An `scf.yield` of nothing goes without saying."""
    return region.ops[:-1] if op.name in ("scf.for", "scf.if") and not op.results else region.ops


def _parse_for(reader: OpReader, name: str) -> Parts:
    scanner, place = reader.scanner, reader.scanner.location()
    counter, limits = reader.name(), []
    for word in ("=", "to", "step"):
        scanner.expect(word)
        limits.append(reader.use())
    carried = _assignments(reader) if scanner.keyword("iter_args") else []
    types = _results(reader)
    arguments = [(counter, Value(ScalarType("index"))), *_arguments(carried)]
    body = _with_yield(reader.region(arguments), place)
    return Parts(name, [*limits, *(use for _, use in carried)], types, {}, [body])


def _parse_if(reader: OpReader, name: str) -> Parts:
    place, condition, types = reader.scanner.location(), reader.use(), _results(reader)
    regions = [reader.region(), reader.region() if reader.scanner.keyword("else") else Region()]
    return Parts(name, [condition], types, {}, [_with_yield(each, place) for each in regions])


def _parse_while(reader: OpReader, name: str) -> Parts:
    carried = _assignments(reader) if reader.scanner.sees("(") else []
    operands = [use for _, use in carried]
    reader.scanner.expect(":")
    types, test = reader.signature(operands), reader.region(_arguments(carried))
    reader.scanner.expect_keyword("do")
    return Parts(name, operands, types, {}, [test, reader.region()])


def _assignments(reader: OpReader) -> list[tuple[Name, Use]]:
    def assignment() -> tuple[Name, Use]:
        name = reader.name()
        reader.scanner.expect("=")
        return name, reader.use()

    return reader.scanner.items("(", assignment, ")")


def _arguments(carried: Sequence[tuple[Name, Use]]) -> list[tuple[Name, Value]]:
    return [(name, Value(use.value.type)) for name, use in carried]


def _results(reader: OpReader) -> list[Type]:
    return reader.types.parse_results() if reader.scanner.accept("->") else []


def _with_yield(region: Region, place: Location) -> Region:
    if not region.ops or region.ops[-1].name != "scf.yield":
        region.ops.append(Op("scf.yield", (), (), {}, (), place))
    return region


STRUCTURED_SYNTAX: Syntax = {"scf.for": _parse_for, "scf.if": _parse_if, "scf.while": _parse_while}
