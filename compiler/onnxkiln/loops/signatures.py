"""The operand and result types of the `loops` ops without regions, and their attributes."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from onnxkiln.ir import DType, Op, Type
from onnxkiln.ir.recipes import Constant
from onnxkiln.ir.text.names import signature
from onnxkiln.ir.types import MemRefType, ScalarType, VectorType
from onnxkiln.ir.verify import check_attributes, require
from onnxkiln.loops.ops import (
    BINARY,
    CASTS,
    I1,
    I8,
    I32,
    I64,
    INDEX,
    INTRINSICS,
    LIBM,
    element_of,
    lanes_of,
)


def is_register(type: Type) -> bool:
    return isinstance(type, ScalarType) or (isinstance(type, VectorType) and type.lanes > 1)


def is_buffer(type: Type) -> bool:
    return isinstance(type, MemRefType) and type.element != I1


def _is_vector(type: Type) -> bool:
    return is_register(type) and lanes_of(type) > 1


def _is_integer(type: Type) -> bool:
    return is_register(type) and not element_of(type).is_float


def _holds(type: Type, element: ScalarType) -> bool:
    return isinstance(type, MemRefType) and type.element == element != I1


# A word in capitals stands for one type throughout a signature.
_VARIABLES: dict[str, Callable[[Type], bool]] = {
    "ANY": is_register,
    "INT": _is_integer,
    "FLOAT": lambda type: is_register(type) and element_of(type).is_float,
    "SCALAR": lambda type: isinstance(type, ScalarType),
    "WORD": lambda type: type == INDEX or is_buffer(type) or _is_vector(type),
    "VECTOR": _is_vector,
}
# The other words, given that type. One that ends in `...` stands for any number of operands.
_WORDS: dict[str, Callable[[Type, Type], bool]] = {
    **{each.name: lambda type, _, each=each: type == each for each in (INDEX, I1, I64)},
    "any": lambda type, _: is_register(type) or is_buffer(type),
    "buffer": lambda type, _: is_buffer(type),
    "scalar_or_buffer": lambda type, _: isinstance(type, ScalarType) or is_buffer(type),
    "bytes": lambda type, _: _holds(type, I8),
    "i64_buffer": lambda type, _: _holds(type, I64),
    "number": lambda type, _: type in (INDEX, I64),
    "vector": lambda type, _: _is_vector(type),
    "mask": lambda type, _: _is_vector(type) and element_of(type) == I1,
    "its_buffer": lambda type, main: _holds(type, element_of(main)),
    "its_element": lambda type, main: type == element_of(main),
    "its_lanes": lambda type, main: is_register(type) and _same_lanes(type, main),
    "its_mask": lambda type, main: (
        is_register(type) and _same_lanes(type, main) and element_of(type) == I1
    ),
    "its_offsets": lambda type, main: (
        is_register(type) and _same_lanes(type, main) and element_of(type) in (I32, I64, INDEX)
    ),
}


def _same_lanes(a: Type, b: Type) -> bool:
    return type(a) is type(b) and lanes_of(a) == lanes_of(b)


def _uniform(name: str, count: int) -> str:
    kind = "FLOAT" if name.startswith("math.") or name.endswith("f") else "INT"
    return f"{f'{kind} ' * count}-> {kind}"


SIGNATURES = {
    **{name: _uniform(name, 2) for name in BINARY},
    **{name: _uniform(name, count) for name, (_, count) in INTRINSICS.items()},
    **{name: _uniform(name, 2 if name == "math.powf" else 1) for name in (*LIBM, "arith.negf")},
    **dict.fromkeys(("math.ctpop", "math.cttz"), "INT -> INT"),
    **dict.fromkeys(CASTS, "ANY -> its_lanes"),
    "arith.constant": "-> ANY",
    "arith.cmpi": "INT INT -> its_mask",
    "arith.cmpf": "FLOAT FLOAT -> its_mask",
    "arith.select": "its_mask ANY ANY -> ANY",
    "vector.splat": "its_element -> VECTOR",
    "vector.shuffle": "VECTOR VECTOR -> vector",
    "vector.bitcast": "VECTOR -> vector",
    "vector.extract": "VECTOR -> its_element",
    "vector.create_mask": "index -> VECTOR",
    "vector.load": "its_buffer index -> VECTOR",
    "vector.store": "VECTOR its_buffer index ->",
    "vector.maskedload": "its_buffer index its_mask VECTOR -> VECTOR",
    "vector.maskedstore": "its_buffer index its_mask VECTOR ->",
    "vector.gather": "its_buffer index its_offsets its_mask VECTOR -> VECTOR",
    "vector.scatter": "its_buffer index its_offsets its_mask VECTOR ->",
    "memref.load": "its_buffer index -> SCALAR",
    "memref.store": "SCALAR its_buffer index ->",
    "memref.view": "bytes index index -> buffer",
    "func.call": "any... ->",
    "kiln.call_one_of": "index any... ->",
    "kiln.mask_bits": "mask -> i64",
    "kiln.any": "mask -> i1",
    "kiln.dot": "VECTOR vector vector -> VECTOR",
    "kiln.from_half": "INT -> its_lanes",
    "kiln.offset": "buffer index -> buffer",
    "kiln.opaque": "WORD WORD... -> WORD",
    "kiln.prefetch": "buffer index ->",
    "kiln.weights": "-> buffer",
    "kiln.input": "-> buffer",
    "kiln.input_size": "-> index",
    "kiln.output": "index... -> buffer",
    "kiln.open_cache": "buffer index index index... -> buffer",
    "kiln.cache_capacity": "-> index",
    "kiln.bytes": "index... -> index",
    "kiln.reserve": "index -> bytes",
    "kiln.derived": "index -> bytes",
    "kiln.must_derive": "-> index",
    "kiln.keep_derived": "->",
    "kiln.copy_bytes": "buffer index buffer index ->",
    "kiln.launch": "index index scalar_or_buffer... ->",
    "kiln.assert": "i1 number... ->",
    "kiln.order": "i64_buffer i64_buffer index index index ->",
    "kiln.call_routine": "buffer scalar_or_buffer... ->",
    "kiln.draw": "-> i64",
    "kiln.profile": "index index ->",
}
_NUMBER = bool | int | float
_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "arith.constant": {"value": _NUMBER | tuple[_NUMBER, ...]},
    "arith.cmpi": {"predicate": int},
    "arith.cmpf": {"predicate": int},
    "vector.shuffle": {"mask": tuple[int, ...]},
    "vector.extract": {"static_position": tuple[int, ...]},
    "func.call": {"callee": str},
    "kiln.call_one_of": {"callees": tuple[str, ...]},
    "kiln.dot": {"left": DType, "right": DType},
    "kiln.weights": {"value": Constant},
    "kiln.input": {"index": int},
    "kiln.input_size": {"index": int, "axis": int},
    "kiln.output": {"index": int},
    "kiln.open_cache": {"index": int, "axis": int, "may_have_room": bool},
    "kiln.cache_capacity": {"index": int, "axis": int},
    "kiln.reserve": {"slot": int},
    "kiln.launch": {"callee": str},
    "kiln.assert": {"message": str},
    "kiln.call_routine": {"function": str},
    "kiln.draw": {"reproducible": bool},
    "kiln.profile": {"kind": str},
}


def check_signature(op: Op) -> None:
    check_attributes(op.attrs, _ATTRIBUTES.get(op.name, {}))
    operands, results = (tuple([v.type for v in each]) for each in (op.operands, op.results))
    if code := "invalid-operands" if op.regions else _misfit(op.name, operands, results):
        require(False, f"{op.name} takes `{SIGNATURES[op.name]}`, not {signature(op)}", code)


@lru_cache(maxsize=1 << 12)
def _misfit(name: str, operands: tuple[Type, ...], results: tuple[Type, ...]) -> str | None:
    """The code of the error, if there is one."""
    takes, gives = (side.split() for side in SIGNATURES[name].split("->"))
    if takes and takes[-1].endswith("..."):
        takes[-1:] = [takes[-1].removesuffix("...")] * (len(operands) - len(takes) + 1)
    if (len(takes), len(gives)) != (len(operands), len(results)):
        return "invalid-operands"
    return None if _fit(takes + gives, [*operands, *results]) else "type-mismatch"


def _fit(words: list[str], types: list[Type]) -> bool:
    pairs = list(zip(words, types, strict=True))
    variable, main = next((pair for pair in pairs if pair[0] in _VARIABLES), ("ANY", INDEX))
    return _VARIABLES[variable](main) and all(
        type == main if word == variable else _WORDS[word](type, main) for word, type in pairs
    )
