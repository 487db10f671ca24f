"""LLVM functions and control flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxkiln.codegen.arithmetic import translate_arithmetic
from onnxkiln.codegen.runtime_calls import allow_cancelling, translate_kiln_op
from onnxkiln.codegen.syntax import type_name
from onnxkiln.codegen.writer import Definition, FunctionText, ModuleText, kernel_symbol
from onnxkiln.ir import Function, Op, Region, Value
from onnxkiln.loops.builder import constant_value
from onnxkiln.loops.ops import INDEX

# An entry function's own instructions count only in a loop, and only if it calls few kernels.
_MOST_OPTIMISED_LINES = 500
_LONGEST_IN_REGISTER = 200  # in ops of an entry function
_MAIN = "@kiln_main"


def translate_main(module: ModuleText, function: Function, symbol: str = _MAIN) -> Definition:
    f = FunctionText(module, function)
    # WebAssembly has no registers to allocate, and its back end is slower on unoptimised code.
    is_native = module.target.arch != "wasm32"
    f.has_run, f.long_lived = True, _long_lived(function.body) if is_native else set()
    _region(f, function.body)
    is_short = len(f.lines) <= _MOST_OPTIMISED_LINES
    is_hot = is_short and any(op.name == "scf.while" for op in function.body.walk())
    effort = " noinline optnone" if is_native and not is_hot else ""
    lines = [
        f"define hidden i64 {symbol}(ptr %run, ptr %weights){effort} {_attributes(f)} {{",
        "entry:",
        f"  %words = alloca i64, i64 {max(f.stack_words, 1)}",
        *(f"  %slot{n} = alloca {type_name(value.type)}" for value, n in f.names.slots.items()),
        *f.lines,
        "  ret i64 0",
        "failed:",
        "  ret i64 1",
        "}",
    ]
    return Definition(symbol, lines, f.needs)


def _long_lived(body: Region) -> set[Value]:
    """LLVM's register allocator would spill these too, but take quadratic time to decide so."""
    found, births = set[Value](), dict[Value, int]()
    for time, op in enumerate(body.walk()):
        found.update(v for v in op.operands if time - births.get(v, time) > _LONGEST_IN_REGISTER)
        if op.name != "arith.constant":
            births.update(dict.fromkeys(op.results, time))
    return found


def choose_entry(symbols: Sequence[str]) -> Definition:
    """The `kiln_main` of a library with several entries."""
    pointers = ", ".join(f"ptr {each}" for each in symbols)
    lines = [
        f"@kiln_entries = private constant [{len(symbols)} x ptr] [{pointers}]",
        f"define hidden i64 {_MAIN}(ptr %run, ptr %weights) #0 {{",
        "  %number = call i64 @kiln_entry_number(ptr %run)",
        "  %place = getelementptr ptr, ptr @kiln_entries, i64 %number",
        "  %entry = load ptr, ptr %place",
        "  %status = call i64 %entry(ptr %run, ptr %weights)",
        "  ret i64 %status",
        "}",
    ]
    needs = {each: f"declare hidden i64 {each}(ptr, ptr)" for each in symbols}
    needs["@kiln_entry_number"] = "declare i64 @kiln_entry_number(ptr)"
    return Definition(_MAIN, lines, needs)


def translate_kernel(module: ModuleText, function: Function, is_launched: bool) -> Definition:
    """One that is launched finds all its arguments but the first two in an array of words."""
    f, arguments = FunctionText(module, function), function.body.args
    f.names.update((value, f"%a{position}") for position, value in enumerate(arguments))
    symbol, parameters = kernel_symbol(function.name), list(map(f.typed, arguments))
    if is_launched:
        parameters = ["ptr %words", *parameters[:2]]
        for position, value in enumerate(arguments[2:]):
            f.emit(f"%p{position} = getelementptr i64, ptr %words, i64 {position}")
            f.emit(f"{f.names[value]} = load {type_name(value.type)}, ptr %p{position}")
    _region(f, function.body)
    lines = [
        f"define hidden void {symbol}({', '.join(parameters)}) {_attributes(f)} {{",
        "entry:",
        *f.lines,
        "  ret void",
        "}",
    ]
    return Definition(symbol, lines, f.needs)


def _attributes(f: FunctionText) -> str:
    return f"#{f.module.target.cpus.index(f.cpu)}"


def _region(f: FunctionText, region: Region) -> None:
    for op in region.ops[:-1]:
        if (rule := _OWN_RULES.get(op.name)) is not None:
            rule(f, op)
        else:
            is_ours = op.name.startswith("kiln.")
            name = translate_kiln_op(f, op) if is_ours else translate_arithmetic(f, op)
            for result in op.results:
                f.names[result] = name
        if f.long_lived:
            for result in op.results:
                if result in f.long_lived:
                    f.keep_on_stack(result)


def _call(f: FunctionText, op: Op) -> None:
    callee = f.kernel(op.attrs["callee"], [type_name(value.type) for value in op.operands])
    f.emit(f"call void {callee}({', '.join(map(f.typed, op.operands))})")


def _call_one_of(f: FunctionText, op: Op) -> None:
    position, *arguments = op.operands
    types = [type_name(value.type) for value in arguments]
    symbols = [f.declared(kernel_symbol(name), types) for name in op.attrs["callees"]]
    callee = f.one_of(symbols, f.names[position])
    f.emit(f"call void {callee}({', '.join(map(f.typed, arguments))})")


def _divide(f: FunctionText, op: Op) -> None:
    """For older x86 CPUs, LLVM branches to a 32-bit division where the operands fit, unless one
    looks like a hash. That repays the time to compile it only if the loop does little else."""
    dividend, divisor = op.operands
    may_branch = dividend.type is INDEX and constant_value(divisor) is None
    if may_branch and (not f.loops or _calls(f.loops[-1])):
        disguised = f.define(f"xor {f.typed(dividend)}, 0")
        f.names[op.result] = f.define(f"udiv i64 {disguised}, {f.names[divisor]}")
    else:
        f.names[op.result] = translate_arithmetic(f, op)


def _calls(region: Region) -> bool:
    return any(op.name in ("func.call", "kiln.call_one_of") for op in region.walk())


def _if(f: FunctionText, op: Op) -> None:
    labels, end = [f.fresh("then"), f.fresh("else")], f.fresh("endif")
    if not op.results and len(op.regions[1].ops) == 1:
        del labels[1]
    then, otherwise, *_ = *labels, end
    f.emit(f"br {f.typed(op.operands[0])}, label %{then}, label %{otherwise}")
    exits = []
    for label, region in zip(labels, op.regions, strict=False):
        f.start_block(label)
        _region(f, region)
        exits.append(_edge(f, region.yielded))
        f.emit(f"br label %{end}")
    f.start_block(end)
    f.lines += _phis(f, _name_all(f, op.results), exits)


def _for(f: FunctionText, op: Op) -> None:
    """Tests at the bottom, after one test at the top: the form that LLVM's back end expects."""
    (start, stop, step, *initial), (region,) = op.operands, op.regions
    body, end = f.fresh("loop"), f.fresh("endloop")
    first, limit = constant_value(start), constant_value(stop)
    may_skip = first is None or limit is None or first >= limit
    entry = _edge(f, [start, *initial])
    if may_skip:
        any_trips = f.define(f"icmp slt {f.typed(start)}, {f.names[stop]}")
        f.emit(f"br i1 {any_trips}, label %{body}, label %{end}")
    else:
        f.emit(f"br label %{body}")
    f.start_block(body)
    top, (counter, *_) = len(f.lines), _name_all(f, region.args)
    f.loops.append(region)
    _region(f, region)
    f.loops.pop()
    following = f.define(f"add nsw {f.typed(counter)}, {f.names[step]}")
    if not f.is_hot:
        # Hides the counter from LLVM's strength reduction, which would take a third of its time.
        following = f.define(f"freeze i64 {f.define(f'or i64 {following}, 0')}")
    again = f.define(f"icmp slt i64 {following}, {f.names[stop]}")
    last = _edge(f, region.yielded)
    f.emit(f"br i1 {again}, label %{body}, label %{end}")
    f.lines[top:top] = _phis(f, region.args, [entry, (last[0], [following, *last[1]])])
    f.start_block(end)
    skipped = [(entry[0], entry[1][1:])] if may_skip else []
    f.lines += _phis(f, _name_all(f, op.results), [*skipped, last])


def _while(f: FunctionText, op: Op) -> None:
    (test, step), head, body, end = op.regions, f.fresh("while"), f.fresh("do"), f.fresh("done")
    entry = _edge(f, op.operands)
    f.emit(f"br label %{head}")
    f.start_block(head)
    top = len(f.lines)
    _name_all(f, test.args)
    _region(f, test)
    condition, *passed = test.yielded
    for values in (step.args, op.results):
        f.names.update(zip(values, [f.names[value] for value in passed], strict=True))
    f.emit(f"br {f.typed(condition)}, label %{body}, label %{end}")
    f.start_block(body)
    if f.has_run:
        allow_cancelling(f)
    _region(f, step)
    last = _edge(f, step.yielded)
    f.emit(f"br label %{head}")
    f.lines[top:top] = _phis(f, test.args, [entry, last])
    f.start_block(end)


def _edge(f: FunctionText, values: Sequence[Value]) -> tuple[str, list[str]]:
    """What the branch that comes next carries."""
    return f.block, [f.names[value] for value in values]


def _name_all(f: FunctionText, values: Sequence[Value]) -> Sequence[Value]:
    f.names.update((value, f.fresh("%v")) for value in values)
    return values


def _phis(
    f: FunctionText, values: Sequence[Value], edges: Sequence[tuple[str, list[str]]]
) -> list[str]:
    return [
        f"  {f.names[value]} = phi {type_name(value.type)} "
        + ", ".join(f"[{names[position]}, %{block}]" for block, names in edges)
        for position, value in enumerate(values)
    ]


_OWN_RULES: dict[str, Callable[[FunctionText, Op], None]] = {
    "arith.divui": _divide,
    "func.call": _call,
    "kiln.call_one_of": _call_one_of,
    "scf.if": _if,
    "scf.for": _for,
    "scf.while": _while,
}
