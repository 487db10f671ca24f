"""Parses MLIR text into a module. It checks syntax and scopes; meaning is the verifiers' job."""

from __future__ import annotations

import re
from typing import Any

from onnxkiln.diagnostics import CompileError, Diagnostic, Location, ModelError
from onnxkiln.ir.core import Attrs, Function, Module, Op
from onnxkiln.ir.signature import SIGNATURE, Signature
from onnxkiln.ir.text.locations import ALIAS
from onnxkiln.ir.text.onnx_syntax import ONNX_SYNTAX
from onnxkiln.ir.text.op_reader import OpReader, Parts, Syntax
from onnxkiln.ir.text.scanner import Scanner
from onnxkiln.ir.text.structured import STRUCTURED_SYNTAX
from onnxkiln.ir.text.templates import TEMPLATE_SYNTAX
from onnxkiln.ir.text.types import TYPE_NAME
from onnxkiln.ir.types import Type

_FILE_METADATA = re.compile(r"\{-#.*?#-\}", re.DOTALL)
_VISIBILITY = re.compile(r"(?:private|public|nested)\b")


def parse_module(text: str, file: str | None = None) -> Module:
    """Raises CompileError. Each op's location holds its node and its place in `text`.

    As in MLIR, the attributes of a function's arguments and results become its `arg_attrs` and
    `res_attrs`. Declared result types that differ from the returned ones become its `onnx.claims`.
    """
    scanner = Scanner(text, file)
    reader, ops = OpReader(scanner, _SYNTAX), []
    while not scanner.at_end:
        if scanner.sees(("#", "!")):
            _alias(reader)
        elif not scanner.match(_FILE_METADATA):
            ops.append(reader.op())
    reader.finish()
    attrs: Attrs = {}
    if len(ops) == 1 and ops[0].name == "builtin.module" and len(ops[0].regions) == 1:
        attrs, ops = ops[0].attrs, ops[0].regions[0].ops
    functions = _functions(ops)
    if not functions:
        raise scanner.error("the text holds no function", 0, code="invalid-ir")
    return Module(functions, attrs)


def _alias(reader: OpReader) -> None:
    scanner = reader.scanner
    name = scanner.take(ALIAS if scanner.sees("#") else TYPE_NAME, "the name of an alias")
    scanner.expect("=")
    if name.startswith("!"):
        reader.types.aliases[name] = reader.types.parse()
    elif scanner.sees("loc"):
        reader.locations.aliases[name] = reader.locations.parse_optional()
    else:
        reader.attributes.aliases[name] = reader.attributes.parse()


def _module(reader: OpReader, name: str) -> Parts:
    if reader.scanner.accept("@"):
        reader.scanner.name()
    attrs = _keyword_attributes(reader)
    return Parts("builtin.module", attrs=attrs, regions=[reader.region()])


def _function(reader: OpReader, name: str) -> Parts:
    scanner = reader.scanner

    def result() -> tuple[Type, Attrs]:
        return reader.types.parse(), reader.attributes.parse_optional_dict()

    scanner.match(_VISIBILITY)
    scanner.expect("@")
    symbol, arguments = scanner.name(), scanner.items("(", reader.argument, ")")
    results: list[tuple[Type, Attrs]] = []
    if scanner.accept("->"):
        listed = scanner.sees("(")
        results = scanner.items("(", result, ")") if listed else [(reader.types.parse(), {})]
    attrs = _keyword_attributes(reader)
    attrs |= {"sym_name": symbol, "function_type": ((), tuple(type for type, _ in results))}
    for key, declared in (("arg_attrs", arguments), ("res_attrs", results)):
        if any(each[-1] for each in declared):
            attrs[key] = tuple(each[-1] for each in declared)
    body = reader.region([(name, value) for name, value, _ in arguments])
    return Parts("func.func", attrs=attrs, regions=[body])


def _keyword_attributes(reader: OpReader) -> Attrs:
    return reader.attributes.parse_dict() if reader.scanner.keyword("attributes") else {}


def _return(reader: OpReader, name: str) -> Parts:
    return Parts("func.return", reader.typed_uses())


def _functions(ops: list[Op]) -> list[Function]:
    """The entry point comes first: the one that the text names, else `main_graph`."""
    functions: dict[str, Function] = {}
    entry = next((op for op in ops if op.name == "onnx.EntryPoint"), None)
    for op in ops:
        if op.name == "func.func":
            function = _to_function(op)
            if functions.setdefault(function.name, function) is not function:
                raise _invalid(f"the function {function.name!r} is defined twice", op.loc)
        elif op.name != "onnx.EntryPoint":
            raise _invalid(f"{op.name} cannot stand outside a function", op.loc)
    main = entry.attrs.get("func") if entry else "main_graph"
    if entry and not (isinstance(main, str) and main in functions):
        raise _invalid("the entry point names no function of this text", entry.loc)
    return sorted(functions.values(), key=lambda function: function.name != main)


def _to_function(op: Op) -> Function:
    attrs = dict(op.attrs)
    attrs.pop("sym_visibility", None)
    name, function_type = attrs.pop("sym_name", None), attrs.pop("function_type", None)
    if not (isinstance(name, str) and _is_function_type(function_type) and len(op.regions) == 1):
        raise _invalid("a function needs a sym_name, a function_type and one region", op.loc)
    (body,) = op.regions
    if not body.ops:
        raise _invalid(f"the function {name!r} is empty: it must end in return", op.loc)
    if function_type[1] != tuple(value.type for value in body.yielded):
        attrs["onnx.claims"] = function_type[1]
    try:
        signature = Signature.from_dict(attrs.pop(SIGNATURE)) if SIGNATURE in attrs else None
    except ModelError as error:
        raise CompileError([error.at(op.loc)]) from None
    return Function(name, body, attrs, op.loc, signature)


def _is_function_type(attr: Any) -> bool:
    match attr:
        case (_, tuple(results)):
            return all(isinstance(result, Type) for result in results)
    return False


def _invalid(message: str, location: Location) -> CompileError:
    return CompileError([Diagnostic("error", "invalid-ir", message, location)])


_SYNTAX: Syntax = {
    **ONNX_SYNTAX,
    **STRUCTURED_SYNTAX,
    **TEMPLATE_SYNTAX,
    **dict.fromkeys(("module", "builtin.module"), _module),
    **dict.fromkeys(("func", "func.func", "builtin.func"), _function),
    **dict.fromkeys(("return", "func.return", "std.return"), _return),
}
