"""LLVM instructions for the `kiln` ops, most of which call the C runtime."""

from __future__ import annotations

import json
from collections.abc import Sequence

from onnxkiln.codegen.arithmetic import address, opaque, translate_arithmetic
from onnxkiln.codegen.syntax import overload
from onnxkiln.codegen.writer import FunctionText
from onnxkiln.diagnostics.wording import profile_label
from onnxkiln.ir import Op, Value
from onnxkiln.loops.ops import lanes_of

_RUN = "ptr %run"
_TOO_MANY_BYTES = 2**48
_OPERANDS_BEFORE_WORDS = {"kiln.launch": 2, "kiln.assert": 0, "kiln.call_routine": 0}


def translate_kiln_op(f: FunctionText, op: Op) -> str:
    """Gives the spelling of the result, if there is one."""
    # Spelling a value may load it from the stack, so those that go into `_words` wait until then.
    direct = op.operands[: _OPERANDS_BEFORE_WORDS.get(op.name)]
    typed, attrs = [f.typed(value) for value in direct], op.attrs
    match op.name:
        case "kiln.offset":
            return address(f, *op.operands)
        case "kiln.opaque":
            return opaque(f, *op.operands)
        case "kiln.any":
            return f.call("i1", f"llvm.vector.reduce.or.{overload(op.operands[0].type)}", typed)
        case "kiln.mask_bits":
            word = f"i{lanes_of(op.operands[0].type)}"
            bits = f.define(f"bitcast {typed[0]} to {word}")
            return bits if word == "i64" else f.define(f"zext {word} {bits} to i64")
        case "kiln.prefetch":
            place = f"ptr {address(f, *op.operands)}"
            return f.call("void", "llvm.prefetch.p0", [place, "i32 0", "i32 2", "i32 1"])
        case "kiln.weights":
            placed = f.module.weights.add(attrs["value"])
            comment = f" ; {json.dumps(placed.names)}" if placed.names else ""
            return f.define(f"getelementptr i8, ptr %weights, i64 {placed.offset}{comment}")
        case "kiln.input":
            return f.call("ptr", "kiln_input", [_RUN, f"i64 {attrs['index']}"])
        case "kiln.input_size":
            return f.call(
                "i64", "kiln_input_size", [_RUN, f"i64 {attrs['index']}", f"i64 {attrs['axis']}"]
            )
        case "kiln.output":
            arguments = [f"i64 {attrs['index']}", f"i64 {len(typed)}", _words(f, op.operands)]
            return _checked(f, "ptr", "kiln_output", arguments)
        case "kiln.open_cache":
            numbers = attrs["axis"], int(attrs["may_have_room"]), len(typed) - 3
            arguments = [f"i64 {attrs['index']}", typed[0], *(f"i64 {n}" for n in numbers)]
            return _checked(f, "ptr", "kiln_cache", [*arguments, _words(f, op.operands[1:])])
        case "kiln.cache_capacity":
            arguments = [_RUN, f"i64 {attrs['index']}", f"i64 {attrs['axis']}"]
            return f.call("i64", "kiln_cache_capacity", arguments)
        case "kiln.reserve":
            return _checked(f, "ptr", "kiln_reserve", [f"i64 {attrs['slot']}", *typed])
        case "kiln.derived":
            return _checked(f, "ptr", "kiln_derived", typed)
        case "kiln.must_derive":
            return f.call("i64", "kiln_must_derive", [_RUN])
        case "kiln.keep_derived":
            return f.call("void", "kiln_keep_derived", [_RUN])
        case "kiln.bytes":
            return _saturating_product(f, typed)
        case "kiln.copy_bytes":
            target = f.define(f"getelementptr i8, {typed[0]}, {typed[1]}")
            return f.call("void", "llvm.memmove.p0.p0.i64", [f"ptr {target}", *typed[2:], "i1 0"])
        case "kiln.launch":
            f.module.launched.add(attrs["callee"])
            task = f.kernel(attrs["callee"], ("ptr", "i64", "ptr"))
            arguments = [f"ptr {task}", _words(f, op.operands[2:]), *typed[:2]]
            return _checked(f, "i64", "kiln_parallel", arguments)
        case "kiln.assert":
            return _assert(f, op)
        case "kiln.order":
            return _checked(f, "i64", "kiln_sort", typed)
        case "kiln.call_routine":
            return _checked(f, "i64", f"kiln_routine_{attrs['function']}", [_words(f, op.operands)])
        case "kiln.draw":
            return f.call("i64", "kiln_nonce", [_RUN, f"i64 {int(attrs['reproducible'])}"])
        case "kiln.profile":
            points = f.module.profile_points
            points.append(profile_label(attrs["kind"], op.loc))
            return f.call("void", "kiln_profile", [_RUN, f"i64 {len(points) - 1}", *typed])
    return translate_arithmetic(f, op)


def allow_cancelling(f: FunctionText) -> None:
    _checked(f, "i64", "kiln_next_trip", [])


def _words(f: FunctionText, values: Sequence[Value]) -> str:
    """An array of `values`, valid until the next one."""
    f.stack_words = max(f.stack_words, len(values))
    for position, value in enumerate(values):
        place = f.define(f"getelementptr i64, ptr %words, i64 {position}") if position else "%words"
        f.emit(f"store {f.typed(value)}, ptr {place}")
    return "ptr %words"


def _checked(f: FunctionText, type: str, name: str, arguments: Sequence[str]) -> str:
    """Ends the run if the call gives NULL, or a status other than 0."""
    result, onward = f.call(type, name, [_RUN, *arguments]), f.fresh("ok")
    test = f"ne ptr {result}, null" if type == "ptr" else f"eq i64 {result}, 0"
    f.emit(f"br i1 {f.define(f'icmp {test}')}, label %{onward}, label %failed")
    f.start_block(onward)
    return result


def _assert(f: FunctionText, op: Op) -> str:
    (holds, *values), onward, report = op.operands, f.fresh("ok"), f.fresh("report")
    f.emit(f"br {f.typed(holds)}, label %{onward}, label %{report}")
    f.start_block(report)
    message = f"ptr {f.message(op.attrs['message'])}"
    f.call("void", "kiln_fail", [_RUN, message, f"i64 {len(values)}", _words(f, values)])
    f.emit("br label %failed")
    f.start_block(onward)
    return ""


def _saturating_product(f: FunctionText, factors: Sequence[str]) -> str:
    """A negative size counts as 0: the check that refuses it may come after the allocation."""
    product = "1"
    for factor in factors:
        size = f.call("i64", "llvm.smax.i64", [factor, "i64 0"])
        if product != "1":
            pair = [f"i64 {product}", f"i64 {size}"]
            size = f.call("i64", "llvm.umul.fix.sat.i64", [*pair, "i32 0"])
        product = f.call("i64", "llvm.umin.i64", [f"i64 {size}", f"i64 {_TOO_MANY_BYTES}"])
    return product
