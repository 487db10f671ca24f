"""MLIR's own syntax for the `loops` ops without regions. One template both prints and parses.

`$n` is operand n and `Tn` its type. `$*` is all operands, `R` the type of the result and
`@name` an attribute. Anything else stands for itself.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from onnxkiln.ir.core import Op
from onnxkiln.ir.text.elements import Elements, format_element
from onnxkiln.ir.text.names import Names, signature, types_of
from onnxkiln.ir.text.op_reader import OpReader, Parts, Syntax
from onnxkiln.ir.text.scanner import WORD, quote_unless_word
from onnxkiln.ir.text.types import DTYPES, format_type
from onnxkiln.ir.types import DType, MemRefType, ScalarType, Type, VectorType

# The `predicate` attribute of `arith.cmpi` and `arith.cmpf` is a position in these.
INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
_PREDICATES = {"arith.cmpi": INTEGER_PREDICATES, "arith.cmpf": FLOAT_PREDICATES}
_CASTS = (
    *("extsi", "extui", "trunci", "extf", "truncf", "sitofp", "uitofp", "fptosi", "fptoui"),
    *("bitcast", "index_cast"),
)

# A key that ends in a dot serves the rest of its dialect.
_TEMPLATES = {
    **dict.fromkeys(("arith.", "math."), "$* : R"),
    **{f"arith.{cast}": "$0 : T0 to R" for cast in _CASTS},
    **dict.fromkeys(_PREDICATES, "@predicate, $0, $1 : T0"),
    "arith.select": "$0, $1, $2 : T0, R",
    "memref.load": "$0[$1] : T0",
    "memref.store": "$0, $1[$2] : T1",
    "memref.view": "$0[$1][$2] : T0 to R",
    "vector.bitcast": "$0 : T0 to R",
    "vector.create_mask": "$0 : R",
    "vector.extract": "$0[@static_position] : R from T0",
    "vector.gather": "$0[$1] [$2], $3, $4 : T0, T2, T3, T4 into R",
    "vector.load": "$0[$1] : T0, R",
    "vector.maskedload": "$0[$1], $2, $3 : T0, T2, T3 into R",
    "vector.maskedstore": "$0[$1], $2, $3 : T0, T2, T3",
    "vector.scatter": "$0[$1] [$2], $3, $4 : T0, T2, T3, T4",
    "vector.shuffle": "$0, $1 [@mask] : T0, T1",
    "vector.splat": "$0 : R",
    "vector.store": "$0, $1[$2] : T1, T0",
}
_SCALAR_SELECT = "$0, $1, $2 : R"
_PIECE = re.compile(r"[$T][0-9*]|R|@\w+|\w+|.")
_I1 = ScalarType("i1")


def _comparison_type(type: Type, attrs: dict[str, Any]) -> Type:
    return VectorType(_I1, type.lanes) if isinstance(type, VectorType) else _I1


def _element_type(type: Type, attrs: dict[str, Any]) -> Type:
    return type.element if isinstance(type, MemRefType) else type


def _shuffled_type(type: Type, attrs: dict[str, Any]) -> Type:
    return VectorType(type.element, len(attrs["mask"])) if isinstance(type, VectorType) else type


# Results that the text leaves out, from the first operand's type.
_IMPLIED_RESULTS: dict[str, Callable[[Type, dict[str, Any]], Type]] = {
    **dict.fromkeys(_PREDICATES, _comparison_type),
    "memref.load": _element_type,
    "vector.shuffle": _shuffled_type,
}


@cache
def _pieces(name: str, *, scalar_select: bool = False) -> tuple[str, ...]:
    template = _TEMPLATES.get(name) or _TEMPLATES.get(name[: name.find(".") + 1], "")
    return tuple(_PIECE.findall(_SCALAR_SELECT if scalar_select else template))


def format_custom(op: Op, names: Names) -> str | None:
    """The op from its name on, or None if it has only the quoted form."""
    name, operands = op.name, op.operands
    if name == "arith.constant":
        return f"{name} {_format_constant(op.attrs['value'], op.result.type)}"
    if name == "func.call":
        callee = quote_unless_word(op.attrs["callee"])
        return f"{name} @{callee}({names.uses(operands)}) : {signature(op)}"
    if name == "scf.condition":
        return f"{name}({names.uses(operands[:1])}){names.typed_uses(operands[1:])}"
    if name in ("scf.yield", "func.return") and not op.attrs:
        return name.removeprefix("func.") + names.typed_uses(operands)
    pieces = _pieces(name, scalar_select=name == "arith.select" and operands[0].type == _I1)
    return (
        f"{name} {''.join(_format_piece(each, op, names) for each in pieces)}" if pieces else None
    )


def _format_piece(piece: str, op: Op, names: Names) -> str:
    if piece[0] in "$T":
        values = op.operands if piece[1] == "*" else [op.operands[int(piece[1])]]
        return names.uses(values) if piece[0] == "$" else types_of(values)
    if piece == "@predicate":
        predicate: int = op.attrs["predicate"]
        return _PREDICATES[op.name][predicate]
    if piece[0] == "@":
        return ", ".join(map(str, op.attrs[piece[1:]]))
    return format_type(op.result.type) if piece == "R" else piece


def _parse_template(reader: OpReader, name: str) -> Parts:
    scanner, operands, types = reader.scanner, [], []
    attrs: dict[str, Any] = {}
    for piece in _pieces(name):
        start = scanner.position
        if piece[0] == "$":
            operands += scanner.separated(reader.use) if piece == "$*" else [reader.use()]
        elif piece[0] == "T":
            type = reader.types.parse()
            if name == "arith.select" and not scanner.sees(","):
                return Parts(name, operands, [type])
            reader.check([operands[int(piece[1])]], [type], start)
        elif piece == "R":
            types.append(reader.types.parse())
        elif piece == "@predicate":
            if (word := scanner.take(WORD, "a predicate")) not in _PREDICATES[name]:
                raise scanner.error(f"{word} is none of {', '.join(_PREDICATES[name])}", start)
            attrs["predicate"] = _PREDICATES[name].index(word)
        elif piece[0] == "@":
            attrs[piece[1:]] = tuple(scanner.separated(scanner.integer))
        elif piece != " ":
            scanner.expect(piece)
    if name in _IMPLIED_RESULTS:
        types.append(_IMPLIED_RESULTS[name](operands[0].value.type, attrs))
    return Parts(name, operands, types, attrs)


def _dtype(type: ScalarType) -> DType:
    return DTYPES.get(type.name, DType.i64)


def _format_constant(value: Any, type: Type) -> str:
    if isinstance(type, ScalarType):
        text = format_element(value, _dtype(type))
        return text if type == _I1 else f"{text} : {type.name}"
    assert isinstance(type, VectorType)
    lanes = value if isinstance(value, tuple) else [value]
    text = ", ".join(format_element(lane, _dtype(type.element)) for lane in lanes)
    return f"dense<{f'[{text}]' if isinstance(value, tuple) else text}> : {format_type(type)}"


def _parse_constant(reader: OpReader, name: str) -> Parts:
    scanner, start = reader.scanner, reader.scanner.position
    dense = scanner.accept("dense<")
    elements = Elements(scanner)
    if dense:
        scanner.expect(">")
    type = reader.types.parse() if scanner.accept(":") else _I1
    value: Any
    try:
        if isinstance(type, ScalarType) and not dense:
            value = elements.to_array(_dtype(type), ()).item()
        elif isinstance(type, VectorType) and dense:
            lanes = elements.to_array(_dtype(type.element), (type.lanes,))
            splat = elements.shape == () and lanes.tobytes() == lanes[:1].tobytes() * type.lanes
            value = lanes[0].item() if splat else tuple(lanes.tolist())
        else:
            raise ValueError("arith.constant makes a scalar, or a vector from dense<...>")
    except ValueError as error:
        raise scanner.error(str(error), start, code="invalid-attribute") from None
    return Parts(name, (), [type], {"value": value})


def _parse_call(reader: OpReader, name: str) -> Parts:
    scanner = reader.scanner
    scanner.expect("@")
    callee, operands = scanner.name(), scanner.items("(", reader.use, ")")
    scanner.expect(":")
    return Parts("func.call", operands, reader.signature(operands), {"callee": callee})


def _parse_condition(reader: OpReader, name: str) -> Parts:
    return Parts(name, [*reader.scanner.items("(", reader.use, ")"), *reader.typed_uses()])


TEMPLATE_SYNTAX: Syntax = {
    **dict.fromkeys(_TEMPLATES, _parse_template),
    **dict.fromkeys(("call", "func.call"), _parse_call),
    "arith.constant": _parse_constant,
    "scf.condition": _parse_condition,
    "scf.yield": lambda reader, name: Parts(name, reader.typed_uses()),
}
