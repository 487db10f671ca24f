"""Attributes. Each Python kind has its own spelling, so that it parses back as the same kind."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from onnxkiln.ir.core import Attrs
from onnxkiln.ir.onnx_types import Elided
from onnxkiln.ir.recipes import RecipeNumber
from onnxkiln.ir.text.elements import (
    LARGE_CONSTANT,
    NUMBER,
    Elements,
    format_element,
    format_elements,
    parse_element,
    splat,
)
from onnxkiln.ir.text.locations import ALIAS
from onnxkiln.ir.text.scanner import INTEGER, Scanner, quote, quote_unless_word
from onnxkiln.ir.text.types import DTYPE_NAMES, DTYPES, TYPE_NAME, TypeParser, format_type
from onnxkiln.ir.types import Array, DType, ScalarType, TensorType, Type
from onnxkiln.symbolic import Dim, format_size

_WORDS = {"true": True, "false": False, "unit": None}
_WIDE_INTEGER = "i256"
_F32_MAX = float(np.finfo(np.float32).max)
# The lists of a tree ensemble have millions of items, so plain ones are read in one step.
_INTEGERS = re.compile(r"\[(-?[0-9]{1,18}(?:, -?[0-9]{1,18})*+)\]")
_F32 = r"-?[0-9]+\.[0-9]+(?:e[-+][0-9]+)? : f32"
_FLOATS = re.compile(rf"\[({_F32}(?:, {_F32})*+)\]")


def format_attributes(attrs: Mapping[str, Any], elide: bool) -> Iterator[str]:
    yield "{"
    for i, name in enumerate(attrs):
        yield f"{', ' * (i > 0)}{quote_unless_word(name)} = "
        yield from format_attribute(attrs[name], elide)
    yield "}"


def format_attribute(attr: Any, elide: bool) -> Iterator[str]:
    """In pieces, as a constant may run to gigabytes."""
    if isinstance(attr, tuple) and set(map(type, attr)) <= {int, float, str}:
        yield f"[{', '.join(map(_format_simple, attr))}]"
    elif isinstance(attr, tuple | list):
        yield "["
        for i, item in enumerate(attr):
            if i:
                yield ", "
            yield from format_attribute(item, elide)
        yield "]"
    elif isinstance(attr, dict):
        # MLIR has no empty keys, but the default ONNX domain is one.
        yield "#kiln.dict<" * ("" in attr)
        yield from format_attributes(attr, elide)
        yield ">" * ("" in attr)
    elif isinstance(attr, np.ndarray):
        tensor = TensorType(DType.of(attr), attr.shape)
        if elide and attr.size > LARGE_CONSTANT:
            yield _format_simple(Elided(tensor))
        else:
            yield "dense<"
            yield from format_elements(attr)
            yield f"> : {format_type(tensor)}"
    else:
        yield _format_simple(attr)


def _format_simple(attr: Any) -> str:
    if type(attr) is int and -(2**63) <= attr < 2**63:
        return str(attr)
    if isinstance(attr, str):
        return quote(attr)
    if isinstance(attr, np.generic):
        dtype = DType.of(np.asarray(attr))
        return f"#kiln.scalar<{format_element(attr, dtype)} : {DTYPE_NAMES[dtype]}>"
    if attr is None or isinstance(attr, bool):
        return "unit" if attr is None else str(attr).lower()
    if isinstance(attr, int):
        return f"{attr} : {_WIDE_INTEGER}"
    if isinstance(attr, float):
        # ONNX's attributes are f32, and are shorter when printed so.
        narrow = not _F32_MAX < abs(attr) < math.inf and float(np.float32(attr)) == attr
        dtype = DType.f32 if narrow else DType.f64
        return f"{format_element(attr, dtype)} : {dtype}"
    if isinstance(attr, Dim):
        return f"#kiln.size<{quote(format_size(attr))}>"
    if isinstance(attr, DType):
        return DTYPE_NAMES[attr]
    if isinstance(attr, RecipeNumber):
        return f"#kiln.recipe<{attr.number}>"
    if isinstance(attr, Elided):
        return f"dense_resource<__elided__> : {format_type(attr.type)}"
    if isinstance(attr, ScalarType):
        return f"#kiln.type<{attr.name}>"
    if isinstance(attr, Type):
        return format_type(attr)
    raise TypeError(f"{attr!r} has no text form")


class AttributeParser:
    def __init__(self, scanner: Scanner, types: TypeParser) -> None:
        self._scanner, self._types = scanner, types
        self.aliases: dict[str, Any] = {}

    def parse_optional_dict(self) -> Attrs:
        return self.parse_dict() if self._scanner.sees("{") else {}

    def parse_dict(self) -> Attrs:
        scanner = self._scanner
        attrs: Attrs = {}

        def entry() -> None:
            start = scanner.position
            if (name := scanner.name()) in attrs:
                raise scanner.error(f"the attribute {name!r} is given twice", start)
            attrs[name] = self.parse() if scanner.accept("=") else None

        scanner.items("{", entry, "}")
        return attrs

    def parse(self) -> Any:
        scanner, start = self._scanner, self._scanner.position
        try:
            return self._parse()
        except ValueError as error:
            raise scanner.error(str(error), start, code="invalid-attribute") from None

    def _parse(self) -> Any:
        scanner = self._scanner
        if number := scanner.match(NUMBER):
            return self._number(number[0])
        if scanner.sees('"'):
            text = scanner.string()
            if scanner.accept(":"):  # as onnx-mlir's `"cat" : !onnx.String`
                self._types.parse_dtype()
            return text
        if scanner.sees("["):
            return self._list()
        if scanner.sees("{"):
            return self.parse_dict()
        if scanner.sees("#"):
            return self._dialect_attribute()
        if scanner.sees("("):
            return tuple(map(tuple, self._types.parse_signature()))
        if scanner.accept("@"):
            return scanner.name()
        if (word := scanner.peek(TYPE_NAME)) is None:
            raise scanner.unexpected("an attribute")
        if word in _WORDS and scanner.accept(word):
            return _WORDS[word]
        if word in ("dense", "dense_resource", "opaque", "sparse", "array"):
            scanner.expect(word)
            scanner.expect("<")
            return self._array() if word == "array" else self._constant(word)
        return self._types.parse_dtype() if word in DTYPES else self._types.parse()

    def _list(self) -> tuple[Any, ...]:
        if match := self._scanner.match(_INTEGERS):
            return tuple(map(int, match[1].split(",")))
        if match := self._scanner.match(_FLOATS):
            with np.errstate(over="ignore"):
                numbers = map(float, match[1].replace(" : f32", "").split(","))
                return tuple(np.array(list(numbers), np.float32).tolist())
        return tuple(self._scanner.items("[", self.parse, "]"))

    def _number(self, text: str) -> Any:
        scanner = self._scanner
        if not scanner.accept(":"):
            dtype = DType.i64 if text.lstrip("-").isdigit() or text.startswith("0x") else DType.f64
        elif INTEGER.fullmatch(text) and (
            scanner.keyword("index") or scanner.keyword(_WIDE_INTEGER)
        ):
            return int(text)
        else:
            dtype = self._types.parse_dtype()
        return parse_element(text, dtype).item()

    def _dialect_attribute(self) -> Any:
        scanner = self._scanner
        if (alias := scanner.peek(ALIAS)) in self.aliases and scanner.match(ALIAS):
            return self.aliases[alias]
        attr: Any
        if scanner.accept("#kiln.size<"):
            attr = self._types.parse_size()
        elif scanner.accept("#kiln.dict<"):
            attr = self.parse_dict()
        elif scanner.accept("#kiln.recipe<"):
            attr = RecipeNumber(int(scanner.take(INTEGER, "the number of a recipe")))
        elif scanner.accept("#kiln.type<"):
            attr = self._types.parse()
        elif scanner.accept("#kiln.scalar<"):
            element = Elements(scanner)
            scanner.expect(":")
            attr = element.to_array(self._types.parse_dtype(), ())[()]
        else:
            raise scanner.unexpected("an attribute that the compiler knows")
        scanner.expect(">")
        return attr

    def _array(self) -> tuple[Any, ...]:
        scanner, dtype = self._scanner, self._types.parse_dtype()
        elements = scanner.separated(lambda: Elements(scanner)) if scanner.accept(":") else []
        scanner.expect(">")
        return tuple(element.to_array(dtype, ()).item() for element in elements)

    def _constant(self, kind: str) -> Array | Elided:
        scanner = self._scanner
        if kind == "opaque":  # how MLIR elided constants until 2022
            scanner.separated(scanner.string)
        if kind == "opaque" or scanner.keyword("__elided__"):
            return Elided(TensorType(*self._constant_type()))
        if kind == "dense_resource":
            raise ValueError("resources are not read: print the constants in place, as dense<...>")
        first = Elements(scanner)
        if kind == "dense":
            return first.to_array(*self._constant_type())
        values = Elements(scanner) if scanner.accept(",") else first
        return _expand_sparse(first, values, *self._constant_type())

    def _constant_type(self) -> tuple[DType, tuple[int, ...]]:
        self._scanner.expect(">")
        self._scanner.expect(":")
        type = self._types.parse()
        if isinstance(type, TensorType):
            shape = tuple(size for size in type.shape if isinstance(size, int) and size >= 0)
            if shape == type.shape:
                return type.dtype, shape
        raise ValueError(f"a constant must be a tensor of static shape, not {format_type(type)}")


def _expand_sparse(
    indices: Elements, values: Elements, dtype: DType, shape: tuple[int, ...]
) -> Array:
    count = indices.shape[0] if indices.shape else 1
    flat = len(shape) == len(indices.shape) == 1
    places = indices.to_array(DType.i64, (count,) if flat else (count, len(shape)))
    places = places.reshape(count, len(shape))
    if ((places < 0) | (places >= np.array(shape))).any():
        raise ValueError(f"an index lies outside the shape {list(shape)}")
    zero = np.array("", object) if dtype is DType.string else np.zeros((), dtype.numpy)
    array = splat(zero, (math.prod(shape),)).copy()
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
    array[places @ strides] = values.to_array(dtype, (count,))
    return array.reshape(shape)
