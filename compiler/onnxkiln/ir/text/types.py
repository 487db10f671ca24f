"""Types. They are MLIR's, with symbolic sizes in a tensor's encoding."""

from __future__ import annotations

import re
from functools import lru_cache

from onnxkiln.ir.onnx_types import (
    ANY_SIZE,
    NONE,
    POISON,
    UNKNOWN,
    MarkerType,
    OptionalType,
    SequenceType,
    UnrankedType,
)
from onnxkiln.ir.text.scanner import STRING, Scanner, quote
from onnxkiln.ir.types import DType, MemRefType, ScalarType, Shape, TensorType, Type, VectorType
from onnxkiln.symbolic import Size, format_size, parse_size

MAX_RANK = 64  # NumPy's
MAX_LANES = 1024

# MLIR 19 lacks strings and the last four, so they are types of a dialect.
DTYPE_NAMES = {dtype: dtype.name.replace("u", "ui") for dtype in DType} | {
    DType.bool: "i1",
    DType.f8e4m3fn: "f8E4M3FN",
    DType.f8e4m3fnuz: "f8E4M3FNUZ",
    DType.f8e5m2: "f8E5M2",
    DType.f8e5m2fnuz: "f8E5M2FNUZ",
    DType.string: "!onnx.String",
    DType.f4e2m1: "!kiln.f4E2M1FN",
    DType.f6e2m3: "!kiln.f6E2M3FN",
    DType.f6e3m2: "!kiln.f6E3M2FN",
    DType.f8e8m0: "!kiln.f8E8M0FNU",
}
DTYPES = {
    **{name.removeprefix("!kiln."): dtype for dtype, name in DTYPE_NAMES.items()},
    **{name: dtype for dtype, name in DTYPE_NAMES.items()},
    **{f"s{dtype.name}": dtype for dtype in DType if dtype.kind == "signed"},
    "!krnl.string": DType.string,
}
_SCALARS = ("i1", "i8", "i16", "i32", "i64", "f32", "f64", "index")
_WORDS: dict[str, Type] = {
    "none": NONE,
    "!kiln.unknown": UNKNOWN,
    "!kiln.poison": POISON,
    **{name: ScalarType(name) for name in _SCALARS},
}

TYPE_NAME = re.compile(r"!?[A-Za-z_][\w$.]*", re.ASCII)
_SIZES = re.compile(r"(?:(?:[0-9]{1,19}|\?)\s*x\s*)*+")
_WHOLE_TENSOR = re.compile(rf'tensor<[^<>"]*+(?:<(?:[^<>"]|{STRING.pattern})*+>)?>')


@lru_cache(maxsize=1 << 12)
def format_type(type: Type) -> str:
    match type:
        case TensorType(dtype, shape):
            plain = [isinstance(size, int) and 0 <= size < 2**63 for size in shape]
            sizes = "".join(f"{n}x" if ok else "?x" for n, ok in zip(shape, plain, strict=True))
            if all(ok or size == ANY_SIZE for size, ok in zip(shape, plain, strict=True)):
                return f"tensor<{sizes}{DTYPE_NAMES[dtype]}>"
            dims = ", ".join(map(_format_dim, shape))
            return f"tensor<{sizes}{DTYPE_NAMES[dtype]}, #kiln.dims<{dims}>>"
        case ScalarType(name):
            return name
        case VectorType(element, lanes):
            return f"vector<{lanes}x{element.name}>"
        case MemRefType(element, length):
            return f"memref<{'?' if length is None else length}x{element.name}>"
        case UnrankedType(dtype):
            return f"tensor<*x{DTYPE_NAMES[dtype]}>"
        case SequenceType(inner):
            return f"!onnx.Seq<{format_type(inner)}>"
        case OptionalType(inner):
            return f"!onnx.Opt<{format_type(inner)}>"
        case MarkerType(name):
            return name if type == NONE else f"!kiln.{name}"
    raise TypeError(f"{type!r} has no text form")


def _format_dim(size: Size) -> str:
    if isinstance(size, int):
        return str(size)
    return quote("?" if size == ANY_SIZE else format_size(size))


class TypeParser:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self.aliases: dict[str, Type] = {}
        self._tensors: dict[str, Type] = {}
        self._sizes: dict[str, Size] = {"?": ANY_SIZE}

    def parse(self) -> Type:
        scanner, start = self._scanner, self._scanner.position
        text = scanner.peek(_WHOLE_TENSOR)
        if text in self._tensors:
            scanner.move_to(start + len(text))
            return self._tensors[text]
        name = scanner.take(TYPE_NAME, "a type")
        if known := _WORDS.get(name) or self.aliases.get(name):
            return known
        if name not in ("tensor", "vector", "memref", "!onnx.Seq", "!onnx.Opt"):
            raise scanner.error(f"{name} is not a type that a value can have", start)
        scanner.expect("<")
        if name.startswith("!"):
            with scanner.nested():
                type: Type = (SequenceType if name == "!onnx.Seq" else OptionalType)(self.parse())
        else:
            type = self._tensor() if name == "tensor" else self._buffer(name)
        if text and scanner.position == start + len(text) - 1:
            self._tensors[text] = type
        scanner.expect(">")
        return type

    def parse_results(self) -> list[Type]:
        """One type, or any number in parentheses."""
        scanner = self._scanner
        return scanner.items("(", self.parse, ")") if scanner.sees("(") else [self.parse()]

    def parse_signature(self) -> tuple[list[Type], list[Type]]:
        operands = self._scanner.items("(", self.parse, ")")
        self._scanner.expect("->")
        return operands, self.parse_results()

    def parse_dtype(self) -> DType:
        if self._scanner.peek(TYPE_NAME) not in DTYPES:
            raise self._scanner.unexpected("an element type")
        return DTYPES[self._scanner.take(TYPE_NAME, "an element type")]

    def parse_size(self) -> Size:
        scanner, start = self._scanner, self._scanner.position
        if not scanner.sees('"'):
            return scanner.integer()
        if (text := scanner.string()) not in self._sizes:
            try:
                self._sizes[text] = parse_size(text)
            except ValueError as error:
                raise scanner.error(str(error), start) from None
        return self._sizes[text]

    def _shape(self) -> Shape:
        start = self._scanner.position
        sizes = self._scanner.take(_SIZES, "sizes").split("x")[:-1]
        if len(sizes) > MAX_RANK:
            message = f"a tensor has at most {MAX_RANK} axes, not {len(sizes)}"
            raise self._scanner.error(message, start, code="limit-exceeded")
        return tuple(ANY_SIZE if "?" in size else int(size) for size in sizes)

    def _tensor(self) -> Type:
        scanner = self._scanner
        if scanner.accept("*"):
            scanner.expect("x")
            return UnrankedType(self.parse_dtype())
        shape, dtype = self._shape(), self.parse_dtype()
        if not scanner.accept(","):
            return TensorType(dtype, shape)
        start = scanner.position
        scanner.expect("#kiln.dims")
        dims = tuple(scanner.items("<", self.parse_size, ">"))
        if len(dims) != len(shape) or any(
            size not in (ANY_SIZE, dim) for size, dim in zip(shape, dims, strict=True)
        ):
            message = "#kiln.dims must repeat each size of the tensor, or name one that is `?`"
            raise scanner.error(message, start, code="shape-mismatch")
        return TensorType(dtype, dims)

    def _buffer(self, kind: str) -> Type:
        scanner, start = self._scanner, self._scanner.position
        shape, name = self._shape(), scanner.take(TYPE_NAME, "an element type")
        if len(shape) != 1 or name not in _SCALARS:
            raise scanner.error(f"a {kind} has one axis, of {', '.join(_SCALARS)}", start)
        length = shape[0] if isinstance(shape[0], int) else None
        if kind == "memref":
            return MemRefType(ScalarType(name), length)
        if length is None or not 1 <= length <= MAX_LANES:
            raise scanner.error(f"a vector has from 1 to {MAX_LANES} lanes", start)
        return VectorType(ScalarType(name), length)
