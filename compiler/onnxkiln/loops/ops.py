"""The ops of the `loops` stage. Those without the `kiln` prefix mean what they mean in MLIR.

Buffers are flat and integers are signless. The first function takes nothing and returns nothing:
it reaches the run's inputs, outputs and memory through `kiln` ops, and stops where one fails.
"""

from __future__ import annotations

from onnxkiln.ir import DType, Type
from onnxkiln.ir.types import ScalarType, VectorType

INDEX, I1, I8, I16, I32, I64, F32, F64 = map(
    ScalarType, ("index", "i1", "i8", "i16", "i32", "i64", "f32", "f64")
)

# Each with its LLVM instruction.
BINARY = {
    "arith.addi": "add",
    "arith.subi": "sub",
    "arith.muli": "mul",
    "arith.divsi": "sdiv",
    "arith.divui": "udiv",
    "arith.andi": "and",
    "arith.ori": "or",
    "arith.xori": "xor",
    "arith.shli": "shl",
    "arith.shrsi": "ashr",
    "arith.shrui": "lshr",
    "arith.addf": "fadd",
    "arith.subf": "fsub",
    "arith.mulf": "fmul",
    "arith.divf": "fdiv",
    "arith.remf": "frem",
}
CASTS = {
    "arith.extsi": "sext",
    "arith.extui": "zext",
    "arith.trunci": "trunc",
    "arith.extf": "fpext",
    "arith.truncf": "fptrunc",
    "arith.sitofp": "sitofp",
    "arith.uitofp": "uitofp",
    "arith.fptosi": "fptosi",
    "arith.fptoui": "fptoui",
    "arith.bitcast": "bitcast",
    "arith.index_cast": "sext",
}
# Operands and result have one type. Each with its LLVM intrinsic and number of operands.
INTRINSICS = {
    "arith.minsi": ("smin", 2),
    "arith.maxsi": ("smax", 2),
    "arith.minui": ("umin", 2),
    "arith.maxui": ("umax", 2),
    "math.fma": ("fma", 3),
    "math.absf": ("fabs", 1),
    "math.sqrt": ("sqrt", 1),
    "math.floor": ("floor", 1),
    "math.ceil": ("ceil", 1),
    "math.roundeven": ("roundeven", 1),
}
# Calls to the C library, lane by lane. `math.powf` has two operands, the others one.
LIBM = {
    f"math.{name}": name
    for name in (
        *("exp", "expm1", "log", "log1p", "erf", "sin", "cos", "tan", "asin", "acos", "atan"),
        *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    )
} | {"math.powf": "pow"}

# The `predicate` attribute of `arith.cmpi` and `arith.cmpf` is a position in these.
INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)

# The other ops: (operands) {attributes} -> results.
OTHERS = {
    "arith.constant": "() {value: a bool, int or float, or a tuple with one for each lane} -> T",
    "arith.negf": "(x) -> T",
    "arith.cmpi": "(a, b) {predicate} -> i1",
    "arith.cmpf": "(a, b) {predicate} -> i1",
    "arith.select": "(condition, a, b) -> T",
    "vector.splat": "(scalar) -> vector",
    "vector.shuffle": "(a, b) {mask: lanes} -> vector",
    "vector.extract": "(vector) {static_position: (lane,)} -> scalar",
    "vector.create_mask": "(count) -> vector of i1",
    "vector.load": "(buffer, offset) -> vector",
    "vector.store": "(vector, buffer, offset)",
    "vector.maskedload": "(buffer, offset, mask, otherwise) -> vector",
    "vector.maskedstore": "(buffer, offset, mask, vector)",
    "vector.gather": "(buffer, offset, offsets, mask, otherwise) -> vector",
    "vector.scatter": "(buffer, offset, offsets, mask, vector)",
    "memref.load": "(buffer, offset) -> scalar",
    "memref.store": "(scalar, buffer, offset)",
    "memref.view": "(bytes, byte offset, length) -> buffer; always of dynamic length",
    "scf.for": "(start, stop, step, initial...) -> carried...",
    "scf.if": "(condition) -> results...; two regions",
    "scf.while": "(initial...) -> carried...; two regions",
    "scf.condition": "(condition, carried...)",
    "scf.yield": "(values...)",
    "func.call": "(arguments...) {callee}",
    "func.return": "()",
    "kiln.dot": "(sums: n x i32, a: k x u8|i16, b: n*k x i8|i16) -> sums + a . b; k is 4|2",
    "kiln.prefetch": "(buffer, offset); into the second-level cache, and harmless out of range",
    "kiln.weights": "() {value: array} -> buffer",
    "kiln.input": "() {index} -> buffer",
    "kiln.input_size": "() {index, axis} -> index",
    "kiln.output": "(sizes...) {index} -> buffer",
    "kiln.bytes": "(sizes...) -> their product, saturated at more than can be allocated",
    "kiln.reserve": "(bytes) {slot} -> bytes; keeps the slot's contents",
    "kiln.copy_bytes": "(target, target's byte offset, source, bytes)",
    "kiln.launch": "(tasks, scratch bytes, arguments...) {callee: takes task, scratch, ...}",
    "kiln.assert": "(condition, values...) {message}",
    "kiln.order": "(keys, order, rows, length, count): the primitive `kiln.sort`",
    "kiln.draw": "() {reproducible} -> i64: the primitive `kiln.nonce`",
    "kiln.profile": "(flops, bytes): ends a stretch of time that belongs to this op's location",
}


def element_of(type: Type) -> ScalarType:
    element = type.element if isinstance(type, VectorType) else type
    assert isinstance(element, ScalarType)
    return element


def lanes_of(type: Type) -> int:
    return type.lanes if isinstance(type, VectorType) else 1


def with_lanes(element: ScalarType, lanes: int) -> Type:
    return element if lanes == 1 else VectorType(element, lanes)


def storage_type(dtype: DType) -> ScalarType:
    return ScalarType(f"{'f' if dtype.is_float else 'i'}{dtype.itemsize * 8}")


def register_type(dtype: DType) -> ScalarType:
    return I1 if dtype is DType.bool else storage_type(dtype)
