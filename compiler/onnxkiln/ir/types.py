"""Element types, and the types of IR values."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from enum import Enum
from functools import cache, cached_property, lru_cache, reduce
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnxkiln.basics.records import record
from onnxkiln.symbolic import Dim, Size

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[Size, ...]


class DType(Enum):
    """An element type: its ONNX code, kind, width and NumPy type."""

    f32 = (1, "float", 32, np.float32)
    u8 = (2, "unsigned", 8, np.uint8)
    i8 = (3, "signed", 8, np.int8)
    u16 = (4, "unsigned", 16, np.uint16)
    i16 = (5, "signed", 16, np.int16)
    i32 = (6, "signed", 32, np.int32)
    i64 = (7, "signed", 64, np.int64)
    string = (8, "string", 64, object)  # `str` objects in NumPy, interned numbers at run time
    bool = (9, "bool", 1, np.bool_)
    f16 = (10, "float", 16, np.float16)
    f64 = (11, "float", 64, np.float64)
    u32 = (12, "unsigned", 32, np.uint32)
    u64 = (13, "unsigned", 64, np.uint64)
    bf16 = (16, "float", 16, ml_dtypes.bfloat16)
    f8e4m3fn = (17, "float", 8, ml_dtypes.float8_e4m3fn)
    f8e4m3fnuz = (18, "float", 8, ml_dtypes.float8_e4m3fnuz)
    f8e5m2 = (19, "float", 8, ml_dtypes.float8_e5m2)
    f8e5m2fnuz = (20, "float", 8, ml_dtypes.float8_e5m2fnuz)
    u4 = (21, "unsigned", 4, ml_dtypes.uint4)
    i4 = (22, "signed", 4, ml_dtypes.int4)
    f4e2m1 = (23, "float", 4, ml_dtypes.float4_e2m1fn)
    f8e8m0 = (24, "float", 8, ml_dtypes.float8_e8m0fnu)
    u2 = (25, "unsigned", 2, ml_dtypes.uint2)
    i2 = (26, "signed", 2, ml_dtypes.int2)
    f6e2m3 = (27, "float", 6, ml_dtypes.float6_e2m3fn)
    f6e3m2 = (28, "float", 6, ml_dtypes.float6_e3m2fn)

    def __init__(self, code: int, kind: str, bits: int, scalar: type) -> None:
        self.code, self.kind, self.bits = code, kind, bits
        self.numpy: np.dtype[Any] = np.dtype(scalar)
        self.itemsize = max(bits // 8, 1)
        self.is_float = kind == "float"
        self.is_integer = kind in ("signed", "unsigned")
        # Narrow types are stored and converted, but arithmetic happens in a wider type.
        self.is_narrow = (self.is_float and bits < 32) or (self.is_integer and bits < 8)

    __hash__ = object.__hash__  # Enum's runs in Python

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    @staticmethod
    def from_code(code: int) -> DType | None:
        return _BY_CODE.get(code)

    @staticmethod
    def of(array: Array) -> DType:
        return _BY_NUMPY[array.dtype]


_BY_CODE = {dtype.code: dtype for dtype in DType}
_BY_NUMPY = {dtype.numpy: dtype for dtype in DType}


def element_count(shape: Iterable[Size]) -> Size:
    return _product(*shape)


@lru_cache(maxsize=1 << 14, typed=True)
def _product(*shape: Size) -> Size:
    known, unknown = 1, []
    for size in shape:
        if isinstance(size, Dim):
            unknown.append(size)
        else:
            known *= size
    return reduce(operator.mul, unknown) * known if unknown else known


class Type:
    """The base of all value types, which are immutable and compare by content."""

    __slots__ = ()


@record(slots=True)
class TensorType(Type):
    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class _Interned(type):
    """Equal instances are one object. The later stages compare and hash them all the time."""

    @cache  # noqa: B019, as the classes last anyway
    def __call__(cls, *fields: Any) -> Any:
        made = super().__call__(*fields)
        return _INSTANCES.setdefault(repr(made), made)


_INSTANCES: dict[str, Type] = {}


@record(eq=False)
class ScalarType(Type, metaclass=_Interned):
    """A register of the `loops` stage: i1, i8 to i64 (signless), f32, f64 or index."""

    name: str

    @cached_property
    def is_float(self) -> bool:
        return self.name[0] == "f"

    @cached_property
    def bits(self) -> int:
        return 64 if self.name == "index" else int(self.name[1:])


@record(eq=False)
class VectorType(Type, metaclass=_Interned):
    element: ScalarType
    lanes: int


@record(eq=False)
class MemRefType(Type, metaclass=_Interned):
    """A flat buffer; `length` is None where it is not static."""

    element: ScalarType
    length: int | None = None
