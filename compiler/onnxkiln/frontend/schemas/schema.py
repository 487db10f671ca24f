"""What an operator accepts: from `onnx.defs`, or else from the signature of our definition."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Sequence
from dataclasses import field
from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Attrs, DType, TensorType, Type
from onnxkiln.ir.onnx_types import NONE, Elided, OptionalType, SequenceType, UnrankedType
from onnxkiln.ops.registry import ANY_KIND, Operator

_UNBOUNDED = 2**31 - 1
_SPELLINGS = {dtype: f"tensor({TensorProto.DataType.Name(dtype.code).lower()})" for dtype in DType}
_DTYPES = {spelling: dtype for dtype, spelling in _SPELLINGS.items()}
_KINDS: dict[str, tuple[type, ...]] = {
    "int": (int, np.integer),
    "float": (float, int, np.floating, np.integer),
    "string": (str,),
    "tensor": (np.ndarray, Elided),
    "type_proto": (Type,),
}


@record
class Formal:
    """An input or output. Those with the same `variable` have the same type."""

    name: str
    variable: str | None
    required: bool = True
    allowed: tuple[str, ...] = ()  # as ONNX spells types; empty for any


@record
class Attribute:
    kind: str  # a key of `_KINDS`, its plural, "graph" or "any"
    required: bool = False
    default: Any = None


@record
class Schema:
    name: str
    version: int
    inputs: tuple[Formal, ...]  # the last one repeats
    outputs: tuple[Formal, ...]
    input_counts: range
    output_counts: range
    attributes: dict[str, Attribute] = field(default_factory=dict)

    def check_counts(self, given: Sequence[bool], outputs: int) -> None:
        """`given` says which inputs are not omitted."""
        for what, count, allowed in (
            ("input", len(given), self.input_counts),
            ("output", outputs, self.output_counts),
        ):
            if count not in allowed:
                message = f"{self.name} takes {_describe_counts(allowed, what)}, but has {count}"
                raise ModelError("invalid-operands", message)
        for position, present in enumerate(given):
            if not present and (formal := _nth(self.inputs, position)).required:
                message = f"input {position} ('{formal.name}') of {self.name} cannot be omitted"
                raise ModelError("invalid-operands", message)

    def complete_attributes(self, given: Attrs) -> Attrs:
        """The attributes in the form that operators take, with defaults."""
        attrs = {}
        for name, value in given.items():
            if name not in self.attributes:
                raise self._unknown_attribute(name)
            attrs[name] = self._convert(name, value, self.attributes[name].kind)
        for name, attribute in self.attributes.items():
            if name not in attrs and attribute.required:
                raise ModelError("invalid-attribute", f"{self.name} needs the attribute '{name}'")
            if name not in attrs and attribute.default is not None:
                attrs[name] = self._convert(name, attribute.default, attribute.kind)
        return attrs

    def _unknown_attribute(self, name: str) -> ModelError:
        if name in [formal.name for formal in self.inputs]:
            help = f"in this opset '{name}' is an input"
        elif similar := difflib.get_close_matches(name, self.attributes, 1):
            help = f"did you mean '{similar[0]}'?"
        else:
            help = f"its attributes are: {', '.join(sorted(self.attributes)) or 'none'}"
        message = f"{self.name} (version {self.version}) has no attribute '{name}'"
        return ModelError("invalid-attribute", message, help=help)

    def _convert(self, name: str, value: Any, kind: str) -> Any:
        if kind == "any" or (kind == "graph" and callable(value)):
            return list(value) if isinstance(value, tuple) else value
        if kind == "int" and isinstance(value, DType | TensorType | UnrankedType):
            return (value if isinstance(value, DType) else value.dtype).code
        is_list = kind.endswith("s")
        items = value if is_list and isinstance(value, tuple) else (value,)
        accepted = _KINDS.get(kind.removesuffix("s"), ())
        fits = all(issubclass(each, accepted) for each in set(map(type, items)))
        if not fits or is_list != isinstance(value, tuple):
            shown = " ".join(str(list(value) if isinstance(value, tuple) else value).split())[:60]
            message = f"attribute '{name}' of {self.name} must be of type {kind}, but is {shown}"
            raise ModelError("invalid-attribute", message)
        if convert := {"int": int, "float": float}.get(kind.removesuffix("s")):
            items = tuple(map(convert, items))
        return list(items) if is_list else items[0]

    def bind_types(self, types: Sequence[Type]) -> dict[str, str]:
        """Checks the inputs' types, and gives the value of each type variable."""
        bound: dict[str, str] = {}
        first: dict[str, Type] = {}
        for position, type in enumerate(types):
            if type is NONE or (spelling := spell_type(type)) is None:
                continue
            formal = _nth(self.inputs, position)
            if formal.allowed and spelling not in formal.allowed:
                allowed = ", ".join(str(_DTYPES.get(each, each)) for each in formal.allowed[:20])
                message = f"input {position} ('{formal.name}') of {self.name} cannot be {type}"
                help = f"version {self.version} of {self.name} accepts {allowed}"
                raise ModelError("type-mismatch", message, help=help)
            if formal.variable is not None:
                earlier = first.setdefault(formal.variable, type)
                if bound.setdefault(formal.variable, spelling) != spelling:
                    message = f"{self.name} needs one element type, but has {earlier} and {type}"
                    raise ModelError("type-mismatch", message, help="convert one of them with Cast")
        return bound

    def result_dtype(self, position: int, bound: dict[str, str]) -> DType | None:
        """The element type of a tensor result, where the schema fixes it."""
        formal = _nth(self.outputs, position)
        only = formal.allowed[0] if len(formal.allowed) == 1 else ""
        return _DTYPES.get(bound.get(formal.variable or "", only))


def newest_opset(domain: str) -> int | None:
    versions: dict[str, tuple[int, int]] = defs.C.schema_version_map()
    return versions[domain][1] if domain in versions else None


def find_onnx_schema(domain: str, name: str, opset: int) -> defs.OpSchema | None:
    if not (domain + name).isascii() or not defs.has(name, min(max(opset, 0), 9999), domain):
        return None
    return defs.get_schema(name, min(opset, 9999), domain)


@cache
def standard_schema(domain: str, name: str, version: int) -> Schema:
    source = defs.get_schema(name, version, domain)
    allowed = {c.type_param_str: tuple(c.allowed_type_strs) for c in source.type_constraints}

    def formal(each: defs.OpSchema.FormalParameter) -> Formal:
        variable = each.type_str if each.is_homogeneous else None
        required = each.option != defs.OpSchema.FormalParameterOption.Optional
        return Formal(each.name, variable, required, allowed.get(each.type_str, (each.type_str,)))

    attributes = {
        key: Attribute(
            str(each.type).rpartition(".")[2].lower(), each.required, _default(each.default_value)
        )
        for key, each in source.attributes.items()
    }
    inputs, outputs = tuple(map(formal, source.inputs)), tuple(map(formal, source.outputs))
    input_counts = range(source.min_input, source.max_input + 1)
    output_counts = range(source.min_output, source.max_output + 1)
    return Schema(name, version, inputs, outputs, input_counts, output_counts, attributes)


@cache
def schema_from_signature(operator: Operator) -> Schema:
    inputs: list[Formal] = []
    attributes, most = {}, 0
    for name, parameter in inspect.signature(operator.function).parameters.items():
        annotation = str(parameter.annotation)
        required = parameter.default is parameter.empty and "None" not in annotation
        if parameter.kind is parameter.KEYWORD_ONLY:
            if name != "node":
                attributes[name] = Attribute(_kind_of(annotation), required)
        else:
            repeats = parameter.kind is parameter.VAR_POSITIONAL
            variable = None if repeats else f"T{len(inputs)}"
            kinds = operator.kinds if len(inputs) in operator.like else ANY_KIND
            allowed = tuple(text for text, dtype in _DTYPES.items() if dtype.kind in kinds)
            inputs.append(Formal(name, variable, required, allowed))
            most = _UNBOUNDED if repeats else len(inputs)
    least = max(
        (i + 1 for i, each in enumerate(inputs) if each.required and each.variable), default=0
    )
    outputs = tuple(Formal("", None if like is None else f"T{like}") for like in operator.like)
    counts = range(least, most + 1), range(1, len(outputs) + 1)
    return Schema(operator.name, operator.since, tuple(inputs), outputs, *counts, attributes)


def _kind_of(annotation: str) -> str:
    outer, _, inner = annotation.removesuffix(" | None").partition("[")
    kind = {"int": "int", "float": "float", "str": "string"}.get(inner.rstrip("]") or outer)
    return "any" if kind is None else kind + "s" * bool(inner)


def _default(proto: AttributeProto) -> Any:
    if proto.type == AttributeProto.UNDEFINED:
        return None
    value = helper.get_attribute_value(proto)
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return tuple(each.decode() if isinstance(each, bytes) else each for each in value)
    return value.decode() if isinstance(value, bytes) else value


def spell_type(type: Type) -> str | None:
    """As ONNX's schemas do."""
    if isinstance(type, TensorType | UnrankedType):
        return _SPELLINGS[type.dtype]
    if isinstance(type, SequenceType | OptionalType) and (element := spell_type(type.element)):
        return f"{'seq' if isinstance(type, SequenceType) else 'optional'}({element})"
    return None


def _nth(formals: Sequence[Formal], position: int) -> Formal:
    return formals[min(position, len(formals) - 1)]


def _describe_counts(counts: range, noun: str) -> str:
    least, most = counts[0], counts[-1]
    if most == _UNBOUNDED:
        return f"at least {least} {noun}{'s' * (least != 1)}"
    return f"{least if least == most else f'{least} to {most}'} {noun}{'s' * (most != 1)}"
