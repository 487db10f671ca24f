"""Finds what a node means: a definition of ours, or the function body in its ONNX schema."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, defs, helper, numpy_helper

from onnxkiln.basics.limits import Limits
from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.frontend.read.importing import Importer
from onnxkiln.frontend.read.proto_types import write_type
from onnxkiln.frontend.schemas import schema
from onnxkiln.frontend.values import Known, Skipped
from onnxkiln.ir import Attrs, Function, Type
from onnxkiln.ir.onnx_types import NONE, Elided
from onnxkiln.ops import all_operators, find_operator
from onnxkiln.ops.registry import Node, Operator, Unranked

# Older models hold these too, from ONNX Runtime's optimiser or as experimental operators.
_USED_BEFORE_STANDARD = {("", "LayerNormalization"): 17, ("", "ThresholdedRelu"): 10}


@record
class Definition:
    schema: schema.Schema
    operator: Operator | None
    source: defs.OpSchema | None

    def can_build(self, operands: Sequence[Known], attrs: Attrs) -> bool:
        """If not, the node is skipped, and its results are unranked."""
        takes_unranked = self.operator is not None and self.operator.accepts_unranked
        unusable = Skipped if takes_unranked else (Skipped, Unranked)
        lacks_data = any(isinstance(each, Elided) for each in attrs.values())
        if lacks_data and self.schema.name != "Constant":
            return False
        return not any(isinstance(each, unusable) for each in operands)

    def apply(self, inputs: Sequence[Any], attrs: Attrs, node: Node) -> list[Any]:
        assert self.operator is not None
        positional, keywords, takes_all = _parameters(self.operator)
        arguments = [*inputs, *[None] * (len(positional) - len(inputs))]
        for position, default in enumerate(positional):
            if arguments[position] is None:
                arguments[position] = default
        named = {name: attrs.get(name, default) for name, default in keywords.items()}
        named |= attrs if takes_all else {}
        if "node" in named:
            named["node"] = node
        results = self.operator.function(*arguments, **named)
        return list(results) if isinstance(results, list | tuple) else [results]

    def expansion(
        self, opset: int, types: Sequence[Type], attrs: Attrs, outputs: Sequence[bool]
    ) -> Function:
        """The schema's function body, which may depend on the node."""
        source: Any = self.source  # its stubs lack the function bodies
        versions = source.all_function_opset_versions
        version = max((v for v in versions if v <= opset), default=min(versions))
        if version in source.function_opset_versions:
            return _read_body(source.get_function_with_opset_version(version))
        node = helper.make_node(
            source.name,
            ["" if type is NONE else f"input{i}" for i, type in enumerate(types)],
            [f"output{i}" if named else "" for i, named in enumerate(outputs)],
            domain=source.domain,
        )
        for name, value in attrs.items():
            if callable(value):
                raise ModelError("unsupported", f"{source.name} is not supported with a subgraph")
            proto = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            kind = self.schema.attributes[name].kind.upper()
            node.attribute.append(
                helper.make_attribute(name, proto, attr_type=getattr(AttributeProto, kind))
            )
        protos = [write_type(type).SerializeToString() for type in types]
        body = source.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), protos
        )
        if not body:
            message = f"{source.name} is not defined for these operands and attributes"
            raise ModelError("invalid-operands", message)
        return _read_body(body)


@lru_cache(maxsize=4096)
def find_definition(domain: str, name: str, opset: int | None) -> Definition | None:
    """None if nobody knows the operator."""
    newest = schema.newest_opset(domain)
    latest = schema.find_onnx_schema(domain, name, newest or 0)
    if latest is None:
        operator = find_operator(domain, name, opset or 1)
        if operator is None:
            return None
        return Definition(schema.schema_from_signature(operator), operator, None)
    assert newest is not None
    if name == "Constant":  # which a weight becomes, whatever the model imports
        opset = opset if opset and 1 <= opset <= newest else newest
    title = f"'{domain}'" if domain else "the default domain"
    if opset is None:
        help = "add it to the model's `opset_import`"
        raise ModelError("invalid-opset", f"the model imports no opset of {title}", help=help)
    if not 1 <= opset <= newest:
        message = f"the model imports opset {opset} of {title}, but only 1 to {newest} are known"
        raise ModelError("invalid-opset", message, help=f"export it with opset {newest} or lower")
    opset = max(opset, _USED_BEFORE_STANDARD.get((domain, name), 1))
    source = schema.find_onnx_schema(domain, name, opset)
    if source is None:
        first = next(v for v in range(opset, newest + 1) if defs.has(name, v, domain))
        message = f"{name} was added in opset {first}, but the model imports opset {opset}"
        raise ModelError("invalid-opset", message, help=f"export it with opset {first} or later")
    operator = find_operator(domain, name, opset)
    if operator is None and not has_body(source):
        message = f"version {source.since_version} of the operator {name} is not supported"
        help = "define it from other operators, in a library given as `functions`"
        raise ModelError("unsupported", message, help=help)
    return Definition(schema.standard_schema(domain, name, source.since_version), operator, source)


def has_body(schema: defs.OpSchema) -> bool:
    return bool(schema.all_function_opset_versions)  # type: ignore[attr-defined]


def similar_operator(domain: str, name: str, defined: Sequence[tuple[str, str]]) -> str | None:
    """One that differs by a slip, or by its domain alone. `defined` are the functions'."""
    known = [each for each in (*defined, *sorted(all_operators())) if each != (domain, name)]
    for other_domain, other in known:
        if other == name and other_domain != domain:
            return f"{name} of the {f'domain {other_domain}' if other_domain else 'default domain'}"
    names = {other.lower(): other for each, other in known if each == domain}
    close = difflib.get_close_matches(name.lower(), names, 3, 0.8)
    close.sort(key=lambda each: each[0] != name[0].lower())  # a slip is rarely in the first letter
    return names[close[0]] if close else None


@lru_cache(maxsize=256)
def _read_body(serialized: bytes) -> Function:
    return Importer(Limits()).function(FunctionProto.FromString(serialized))


@cache
def _parameters(operator: Operator) -> tuple[list[Any], dict[str, Any], bool]:
    """The defaults of the positional and keyword-only parameters, and whether there is a `**`."""
    positional, keywords, takes_all = [], {}, False
    for name, each in inspect.signature(operator.function).parameters.items():
        default = None if each.default is each.empty else each.default
        if each.kind is each.KEYWORD_ONLY:
            keywords[name] = default
        elif each.kind is each.VAR_KEYWORD:
            takes_all = True
        elif each.kind is not each.VAR_POSITIONAL:
            positional.append(default)
    return positional, keywords, takes_all
