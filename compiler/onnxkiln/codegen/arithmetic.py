"""LLVM instructions for the ops that compute, load and store."""

from __future__ import annotations

from collections.abc import Iterator

from onnxkiln.codegen import arm_words
from onnxkiln.codegen.dots import translate_dot
from onnxkiln.codegen.syntax import constant_text, overload, type_name
from onnxkiln.codegen.vectors import hidden, shuffle, splat
from onnxkiln.codegen.writer import FunctionText
from onnxkiln.ir import Op, Type, Value
from onnxkiln.ir.types import MemRefType, VectorType
from onnxkiln.loops import ops
from onnxkiln.loops.builder import constant_value
from onnxkiln.loops.ops import F32, I32, element_of, lanes_of

# The ops on memory, each with the position of the buffer among its operands.
_BUFFER_POSITIONS = {
    **dict.fromkeys(("memref.view", "memref.load", "vector.load", "vector.maskedload"), 0),
    **dict.fromkeys(("vector.gather", "vector.maskedstore", "vector.scatter"), 0),
    **dict.fromkeys(("memref.store", "vector.store"), 1),
}


def translate_arithmetic(f: FunctionText, op: Op) -> str:
    """Gives the spelling of the result, if there is one."""
    if op.name == "arith.constant":
        return constant_text(op.attrs["value"], op.results[0].type)
    if op.name == "arith.xori" and arm_words.is_word(f, op.result.type):
        return arm_words.xor(f, *op.operands)
    if op.name in ops.BINARY:
        left, right = op.operands
        return f.define(f"{ops.BINARY[op.name]} {f.typed(left)}, {f.names[right]}")
    if op.name in _BUFFER_POSITIONS:
        return _memory(f, op)
    if op.name in ops.CASTS:
        return _cast(f, op)
    type, typed = op.results[0].type, list(map(f.typed, op.operands))
    if op.name in ops.INTRINSICS:
        typed += ["i1 false"] if op.name == "math.cttz" else []  # 0 is not poison
        return f.call(type_name(type), f"llvm.{ops.INTRINSICS[op.name][0]}.{overload(type)}", typed)
    if op.name in ops.LIBM:
        return _libm(f, ops.LIBM[op.name], type, typed)
    match op.name:
        case "arith.negf":
            return f.define(f"fneg {typed[0]}")
        case "arith.cmpi":
            predicate = ops.INTEGER_PREDICATES[op.attrs["predicate"]]
            return f.define(f"icmp {predicate} {typed[0]}, {f.names[op.operands[1]]}")
        case "arith.cmpf":
            predicate = ops.FLOAT_PREDICATES[op.attrs["predicate"]]
            return f.define(f"fcmp {predicate} {typed[0]}, {f.names[op.operands[1]]}")
        case "arith.select":
            return f.define(f"select {', '.join(typed)}")
        case "vector.splat":
            return splat(f, typed[0], type)
        case "vector.shuffle":
            return shuffle(f, typed[0], op.attrs["mask"], typed[1])
        case "vector.bitcast":
            return f.define(f"bitcast {typed[0]} to {type_name(type)}")
        case "vector.extract":
            return f.define(f"extractelement {typed[0]}, i32 {op.attrs['static_position'][0]}")
        case "vector.create_mask":
            numbers = VectorType(I32, lanes_of(type))
            count = splat(f, f"i32 {f.define(f'trunc {typed[0]} to i32')}", numbers)
            lanes = constant_text(tuple(range(numbers.lanes)), numbers)
            return f.define(f"icmp slt {type_name(numbers)} {lanes}, {count}")
        case "kiln.from_half":
            halves = f"<{lanes_of(type)} x half>" if lanes_of(type) > 1 else "half"
            bits = f.define(f"bitcast {typed[0]} to {halves}")
            return f.define(f"fpext {halves} {bits} to {type_name(type)}")
    assert op.name == "kiln.dot", op.name
    return translate_dot(f, op)


def _cast(f: FunctionText, op: Op) -> str:
    (source,), type, instruction = op.operands, op.result.type, ops.CASTS[op.name]
    if type_name(source.type) == type_name(type):
        return f.names[source]
    if op.name == "arith.index_cast" and element_of(type).bits < 64:
        instruction = "trunc"
    result = f.define(f"{instruction} {f.typed(source)} to {type_name(type)}")
    # Out of range these give poison, which would otherwise defeat a later bounds check.
    return (
        f.define(f"freeze {type_name(type)} {result}") if instruction.startswith("fpto") else result
    )


def _libm(f: FunctionText, function: str, type: Type, arguments: list[str]) -> str:
    scalar, name = type_name(element_of(type)), function + "f" * (element_of(type) == F32)
    if lanes_of(type) == 1:
        return f.call(scalar, name, arguments)
    result = "poison"
    for lane in range(lanes_of(type)):
        parts = [f"{scalar} {f.define(f'extractelement {each}, i32 {lane}')}" for each in arguments]
        value = f.call(scalar, name, parts)
        result = f.define(f"insertelement {type_name(type)} {result}, {scalar} {value}, i32 {lane}")
    return result


def address(f: FunctionText, buffer: Value, offset: Value) -> str:
    assert isinstance(buffer.type, MemRefType)
    element = type_name(buffer.type.element)
    return f.define(f"getelementptr {element}, {f.typed(buffer)}, {f.typed(offset)}")


def _memory(f: FunctionText, op: Op) -> str:
    position = _BUFFER_POSITIONS[op.name]
    buffer, offset, *others = op.operands[position:]
    pointer = address(f, buffer, offset)
    if op.name == "memref.view":
        return pointer
    type = op.result.type if op.results else op.operands[0 if position else -1].type
    aligned = f"align {element_of(type).bits // 8}"
    if op.name == "vector.load" and arm_words.is_word(f, type):
        return arm_words.load(f, type, f"ptr {pointer}, {aligned}")
    if op.name in ("memref.load", "vector.load"):
        return f.define(f"load {type_name(type)}, ptr {pointer}, {aligned}")
    if op.name in ("memref.store", "vector.store"):
        f.emit(f"store {f.typed(op.operands[0])}, ptr {pointer}, {aligned}")
        return ""
    if op.name.startswith("vector.masked") and (count := _plain_lanes(f, op, others[0])):
        return _first_lanes(f, op, count, f"ptr {pointer}, {aligned}")
    if op.name == "vector.gather" and constant_value(others[1]) and not f.cpu.has_mask_registers:
        return _each_lane(f, pointer, others[0], type)
    place, suffix = f"ptr {aligned} {pointer}", f"{overload(type)}.p0"
    if op.name in ("vector.gather", "vector.scatter"):
        element, lanes = type_name(element_of(type)), lanes_of(type)
        pointers = f.define(f"getelementptr {element}, ptr {pointer}, {f.typed(others.pop(0))}")
        place, suffix = f"<{lanes} x ptr> {aligned} {pointers}", f"{overload(type)}.v{lanes}p0"
    mask, value = map(f.typed, others)
    if op.name == "vector.maskedload" and f.cpu.has_mask_registers:
        mask = _disguised(f, others[0])
    name = f"llvm.masked.{op.name.removeprefix('vector.').removeprefix('masked')}.{suffix}"
    if op.results:
        return f.call(type_name(type), name, [place, mask, value])
    return f.call("void", name, [value, place, mask])


def _each_lane(f: FunctionText, start: str, offsets: Value, type: Type) -> str:
    """LLVM would make a vector of addresses first, which takes longer than the loads."""
    element, result = type_name(element_of(type)), "poison"
    for lane, offset in enumerate(_integers_in(f, offsets)):
        pointer = f.define(f"getelementptr {element}, ptr {start}, {offset}")
        value = f.define(f"load {element}, ptr {pointer}, align {element_of(type).bits // 8}")
        vector = f"{type_name(type)} {result}"
        result = f.define(f"insertelement {vector}, {element} {value}, i32 {lane}")
    return result


def _integers_in(f: FunctionText, vector: Value) -> Iterator[str]:
    """Those of 32 bits leave their register in pairs."""
    lanes = lanes_of(vector.type)
    if element_of(vector.type) != I32 or lanes % 2:
        for lane in range(lanes):
            value = f.define(f"extractelement {f.typed(vector)}, i32 {lane}")
            yield f"{type_name(element_of(vector.type))} {value}"
        return
    pairs = f"<{lanes // 2} x i64>"
    words = f.define(f"bitcast {f.typed(vector)} to {pairs}")
    for lane in range(lanes // 2):
        word = f.define(f"extractelement {pairs} {words}, i32 {lane}")
        yield f"i32 {f.define(f'trunc i64 {word} to i32')}"
        yield f"i64 {f.define(f'ashr i64 {word}, 32')}"


def _plain_lanes(f: FunctionText, access: Op, mask: Value) -> int | None:
    """The number of its lanes, if that is known and plain moves are quicker than the mask.

    Without mask registers, only AVX2's loads of whole words are quick.
    """
    if f.cpu.has_mask_registers or mask.op is None or mask.op.name != "vector.create_mask":
        return None
    is_of_words = element_of(access.operands[-1].type).bits >= 32
    if access.results and is_of_words and "avx2" in f.cpu.flags:
        return None
    count = constant_value(mask.op.operands[0])
    return count if isinstance(count, int) and 0 < count <= lanes_of(mask.type) else None


def _first_lanes(f: FunctionText, access: Op, count: int, place: str) -> str:
    value = access.operands[-1]
    short, lanes = type_name(VectorType(element_of(value.type), count)), lanes_of(value.type)
    if not access.results:
        f.emit(f"store {short} {shuffle(f, f.typed(value), tuple(range(count)))}, {place}")
        return ""
    loaded = f"{short} {f.define(f'load {short}, {place}')}"
    wide = shuffle(f, loaded, tuple(lane % count for lane in range(lanes)))
    order = tuple(lane + lanes * (lane >= count) for lane in range(lanes))
    return shuffle(f, f"{type_name(value.type)} {wide}", order, f.typed(value))


def opaque(f: FunctionText, value: Value, *kept: Value) -> str:
    return hidden(f, value.type, f.names[value], *map(f.typed, kept))


def _disguised(f: FunctionText, mask: Value) -> str:
    """The same mask, in a form that LLVM cannot tell is the same.

    Where an op under a mask uses a load under that mask, LLVM 22 makes the load a plain one, meant
    as the op's memory operand. Where it then stays apart, it reads past the end of its buffer.
    """
    type = type_name(mask.type)
    true = f.define(f"trunc i64 {hidden(f, ops.I64, '1')} to i1")
    every_lane = splat(f, f"i1 {true}", mask.type)
    return f"{type} {f.define(f'and {f.typed(mask)}, {every_lane}')}"
