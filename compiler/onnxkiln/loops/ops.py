"""The ops of the `loops` stage. Those without the `kiln` prefix mean what they mean in MLIR.

Buffers are flat and integers are signless. An entry takes nothing and returns nothing:
it reaches the run's inputs, outputs and memory through `kiln` ops, and stops where one fails.
A function with the attribute `kiln.cpu` needs that CPU. On one that has it, it runs in place of the
function that its `kiln.replaces` names; the last that applies wins. LLVM works harder on the loops
of one that is `kiln.hot`.

signatures.py lists every op with its types. Ours mean:

    kiln.input {index}, kiln.input_size {index, axis}, kiln.output(sizes...) {index}
    kiln.open_cache(past, its rows, those kept, sizes...) {index, axis, may_have_room}
    kiln.cache_capacity {index, axis}              together, the primitive `kiln.cache`
    kiln.weights {value}           a constant, as a buffer
    kiln.reserve(bytes) {slot}     memory that keeps the slot's contents
    kiln.derived(bytes)            memory that lasts as long as the weights. A run fills it if
    kiln.must_derive               this is 1, and then
    kiln.keep_derived              hands it to all later runs
    kiln.bytes(sizes...)           their product, saturated at more than can be allocated
    kiln.copy_bytes(target, target's byte offset, source, bytes)
    kiln.launch(tasks, scratch bytes, arguments...) {callee}   callee(task, scratch, arguments...)
                                   each thread keeps its scratch, whose first word starts as 0
    kiln.call_one_of(position, arguments...) {callees}         callees[position](arguments...)
    kiln.any(mask)                 whether some lane holds
    kiln.dot(sums, a, b) {left, right}   adds to each sum the products of the factors within its
                                   bits, which have those types; one of 32 bits is repeated
    kiln.from_half(bits)           f16 as f32, on a CPU that has an instruction for it
    kiln.offset(buffer, offset)    the same buffer from that element on
    kiln.opaque(word, others...)   the same index, buffer or vector, hidden from LLVM's optimiser.
                                   It comes after the others, which keep their registers until then
    kiln.prefetch(buffer, offset)  into the second-level cache, and harmless out of range
    kiln.assert(condition, values...) {message}
    kiln.order(keys, order, rows, length, count)   the primitive `kiln.sort`
    kiln.call_routine(words...) {function}         the primitive `kiln.routine`
    kiln.draw {reproducible}       the primitive `kiln.nonce`
    kiln.profile(flops, bytes) {kind}   ends a stretch of time that belongs to this op's location
"""

from __future__ import annotations

from functools import cache

from onnxkiln.ir import DType, Type
from onnxkiln.ir.text.templates import FLOAT_PREDICATES as FLOAT_PREDICATES
from onnxkiln.ir.text.templates import INTEGER_PREDICATES as INTEGER_PREDICATES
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
    "math.ctpop": ("ctpop", 1),
    "math.cttz": ("cttz", 1),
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


@cache
def element_of(type: Type) -> ScalarType:
    element = type.element if isinstance(type, VectorType) else type
    assert isinstance(element, ScalarType)
    return element


@cache
def lanes_of(type: Type) -> int:
    return type.lanes if isinstance(type, VectorType) else 1


def bits_of(type: Type) -> int:
    return element_of(type).bits * lanes_of(type)


@cache
def with_lanes(element: ScalarType, lanes: int) -> Type:
    return element if lanes == 1 else VectorType(element, lanes)


@cache
def storage_type(dtype: DType) -> ScalarType:
    is_float = dtype.is_float and not dtype.is_narrow
    return ScalarType(f"{'f' if is_float else 'i'}{dtype.itemsize * 8}")


def register_type(dtype: DType) -> ScalarType:
    return I1 if dtype is DType.bool else storage_type(dtype)
