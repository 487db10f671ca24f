"""Verifies the `loops` stage, so that edited text gets a diagnostic and never reaches LLVM broken.

It checks types and structure. Whether an offset lies within its buffer, it cannot tell.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from onnxkiln.ir import DType, Function, Module, Op, Type, Value
from onnxkiln.ir.text.types import format_type
from onnxkiln.ir.types import MemRefType, ScalarType, VectorType
from onnxkiln.ir.verify import Verifier, check_attributes, check_counts, has_kind, require
from onnxkiln.loops.ops import (
    CASTS,
    F32,
    FLOAT_PREDICATES,
    I1,
    I8,
    I16,
    I32,
    INDEX,
    INTEGER_PREDICATES,
    LIBM,
    bits_of,
    element_of,
    lanes_of,
)
from onnxkiln.loops.signatures import SIGNATURES, check_signature, is_buffer, is_register
from onnxkiln.prims.routines import ROUTINES
from onnxkiln.prims.verify import PrimitiveVerifier
from onnxkiln.target import Cpu, resolve_target

_MAX_SLOT = 1 << 16
_PORT_OPS = {
    "kiln.input",
    "kiln.input_size",
    "kiln.output",
    "kiln.open_cache",
    "kiln.cache_capacity",
}
_PART_RANKS = {"sequence": [1, 2], "optional": [0, 1, 2], "optional_sequence": [0, 1, 2]}
_KERNEL_NAME = re.compile(r"(?!kiln_|mem)[A-Za-z]\w*", re.ASCII)
_C_FUNCTIONS = frozenset(name + suffix for name in LIBM.values() for suffix in ("", "f"))
# What each cast goes from and to, and how the widths compare.
_CAST_RULES: dict[str, tuple[str, Callable[[int, int], bool]]] = {
    **dict.fromkeys(("arith.extsi", "arith.extui"), ("ii", int.__lt__)),
    **dict.fromkeys(("arith.sitofp", "arith.uitofp"), ("if", lambda *_: True)),
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), ("fi", lambda *_: True)),
    "arith.trunci": ("ii", int.__gt__),
    "arith.extf": ("ff", int.__lt__),
    "arith.truncf": ("ff", int.__gt__),
    "arith.bitcast": ("ii if fi ff", int.__eq__),
    "arith.index_cast": ("ix xi", lambda *_: True),
}
# These reach the run, which only an entry has.
_ONLY_IN_ENTRIES = frozenset(
    f"kiln.{name}"
    for name in (
        *("weights", "input", "input_size", "output", "reserve"),
        *("derived", "must_derive", "keep_derived"),
        *("launch", "assert", "order", "call_routine", "draw", "profile"),
    )
)


def verify_loops(module: Module) -> None:
    """Raises CompileError. The signature and `kiln.target` must be well formed."""
    PrimitiveVerifier(module).verify_recipes(module)
    _LoopVerifier(module).run(module)


class _LoopVerifier(Verifier):
    terminators = frozenset(("func.return", "scf.yield", "scf.condition"))

    def __init__(self, module: Module) -> None:
        super().__init__()
        self._callees = {function.name: function for function in module.callees}
        self._in_entry = True
        self._is_launched: dict[str, bool] = {}  # of the kernels whose callers have been seen
        self._cpus = {cpu.name: cpu for cpu in resolve_target(module.attrs["kiln.target"]).cpus}

    def verify_function(self, function: Function, module: Module) -> None:
        body, self._in_entry = function.body, function in module.entries
        self._signature = function.signature
        if self._in_entry:
            require(not body.args, "an entry takes nothing: it uses kiln.input")
        else:
            valid = _KERNEL_NAME.fullmatch(function.name) and function.name not in _C_FUNCTIONS
            require(valid, "a kernel's name is a word that the runtime and C library do not use")
        _check_types(body.args)
        self._check_version(function)
        self.verify_region(body, "func.return")
        returns = body.yielded or "onnx.claims" in function.attrs
        require(not returns, "a function of the `loops` stage returns nothing")

    def _check_version(self, function: Function) -> None:
        attrs = function.attrs
        check_attributes(attrs, {"kiln.cpu": str | None, "kiln.replaces": str | None}, others=True)
        self._cpu = self._cpu_of(function)
        require(not self._in_entry or "kiln.cpu" not in attrs, "an entry runs on any CPU")
        if (name := attrs.get("kiln.replaces")) is not None:
            require(name in self._callees, f"there is no kernel named {name!r}", "undefined-value")
            replaced = [argument.type for argument in self._callees[name].body.args]
            _match(function.body.args, replaced, f"the arguments of a version of {name}")

    def _cpu_of(self, function: Function) -> Cpu:
        name = str(function.attrs.get("kiln.cpu", next(iter(self._cpus))))
        require(name in self._cpus, f"kiln.cpu must be one of {', '.join(self._cpus)}")
        return self._cpus[name]

    def verify_op(self, op: Op) -> None:
        if op.name in SIGNATURES:
            allowed = self._in_entry or op.name not in _ONLY_IN_ENTRIES
            require(allowed, f"{op.name} is allowed only in the first function", "illegal-op")
            check_signature(op)
            self._check_details(op)
            return
        control = {"scf.for": self._for, "scf.if": self._if, "scf.while": self._while}
        legal = op.name in control or op.name in self.terminators
        require(legal, f"{op.name} is not an op of the `loops` stage", "illegal-op")
        check_attributes(op.attrs, {})
        if op.name in control:
            _check_types(op.results)
            control[op.name](op, [result.type for result in op.results])
        else:
            check_counts(op, None, 0)

    def _for(self, op: Op, carried: list[Type]) -> None:
        check_counts(op, None, None, regions=1)
        _match(op.operands, [INDEX, INDEX, INDEX, *carried], "the operands")
        _match(op.regions[0].args, [INDEX, *carried], "the body's arguments")
        self._yields(op, 0, "scf.yield", carried)

    def _if(self, op: Op, results: list[Type]) -> None:
        check_counts(op, 1, None, regions=2)
        _match(op.operands, [I1], "the condition")
        for i, region in enumerate(op.regions):
            _match(region.args, [], "a branch's arguments")
            self._yields(op, i, "scf.yield", results)

    def _while(self, op: Op, carried: list[Type]) -> None:
        check_counts(op, None, None, regions=2)
        for values in (op.operands, *(region.args for region in op.regions)):
            _match(values, carried, "the carried values")
        self._yields(op, 0, "scf.condition", [I1, *carried])
        self._yields(op, 1, "scf.yield", carried)

    def _yields(self, op: Op, index: int, terminator: str, types: list[Type]) -> None:
        if self.verify_region(op.regions[index], terminator):
            _match(op.regions[index].yielded, types, f"the operands of {terminator}")

    def _check_details(self, op: Op) -> None:
        """What a signature cannot say."""
        name, attrs = op.name, op.attrs
        if name in CASTS:
            _check_cast(name, element_of(op.operands[0].type), element_of(op.result.type))
        elif name == "arith.constant":
            _check_constant(attrs["value"], op.result.type)
        elif name in ("arith.cmpi", "arith.cmpf"):
            predicates = INTEGER_PREDICATES if name == "arith.cmpi" else FLOAT_PREDICATES
            _check_range("the predicate", attrs["predicate"], len(predicates))
        elif name == "vector.shuffle":
            source = op.operands[0].type
            _match(op.results, [VectorType(element_of(source), len(attrs["mask"]))], "the result")
            for lane in attrs["mask"]:
                _check_range("a lane", lane, 2 * lanes_of(source))
        elif name == "vector.bitcast":
            keeps_bits = bits_of(op.operands[0].type) == bits_of(op.result.type)
            require(keeps_bits, f"{name} keeps the number of bits", "type-mismatch")
        elif name == "vector.extract":
            require(len(attrs["static_position"]) == 1, "give one lane", "invalid-attribute")
            _check_range("the lane", attrs["static_position"][0], lanes_of(op.operands[0].type))
        elif name == "vector.create_mask":
            _match(op.results, [VectorType(I1, lanes_of(op.result.type))], "the result")
        elif name == "kiln.dot":
            _check_dot(op)
        elif name == "kiln.from_half":
            elements = [element_of(each.type).name for each in (*op.operands, op.result)]
            require(elements == ["i16", "f32"], f"{name} makes f32 of i16", "type-mismatch")
        elif name in ("func.call", "kiln.launch"):
            self._check_call(op, attrs["callee"])
        elif name == "kiln.call_one_of":
            require(bool(attrs["callees"]), f"{name} needs a callee")
            for callee in attrs["callees"]:
                self._check_call(op, callee)
        elif name in _PORT_OPS:
            self._check_port(op)
        elif name == "kiln.call_routine":
            require(attrs["function"] in ROUTINES, "there is no such routine", "invalid-attribute")
        elif name == "kiln.reserve":
            _check_range("the slot", attrs["slot"], _MAX_SLOT)

    def _check_call(self, op: Op, name: str) -> None:
        require(name in self._callees, f"there is no kernel named {name!r}", "undefined-value")
        needed = self._cpu_of(self._callees[name])
        require(
            self._cpu.includes(needed), f"{name} needs {needed.name}, which its caller may lack"
        )
        first_version = self._callees[name].attrs.get("kiln.replaces", name)
        is_launch = op.name == "kiln.launch"
        is_consistent = self._is_launched.setdefault(first_version, is_launch) == is_launch
        require(is_consistent, f"{name} is both launched and called")
        given = [operand.type for operand in op.operands]
        if is_launch:
            given[:2] = [INDEX, MemRefType(I8)]
        elif op.name == "kiln.call_one_of":
            del given[0]
        _match(self._callees[name].body.args, given, f"the arguments of {name}")

    def _check_port(self, op: Op) -> None:
        assert self._signature is not None
        is_input = op.name.startswith("kiln.input")
        ports = self._signature.inputs if is_input else self._signature.outputs
        ranks = [n for port in ports for n in _PART_RANKS.get(port.kind) or [len(port.dims or ())]]
        _check_range("the index", op.attrs["index"], len(ranks))
        rank = ranks[op.attrs["index"]]
        if "axis" in op.attrs:
            _check_range("the axis", op.attrs["axis"], rank)
        if op.name in ("kiln.output", "kiln.open_cache"):
            check_counts(op, rank if op.name == "kiln.output" else 3 + rank, 1)


def _check_types(values: Sequence[Value]) -> None:
    for type in (value.type for value in values):
        legal = is_register(type) or is_buffer(type)
        require(legal, f"{format_type(type)} is not a type of the `loops` stage", "type-mismatch")


def _match(values: Sequence[Value], wanted: Sequence[Type], what: str) -> None:
    types = [value.type for value in values]
    if types != wanted:
        have, want = (", ".join(map(format_type, each)) for each in (types, wanted))
        require(False, f"{what} must be ({want}), not ({have})", "type-mismatch")


def _check_range(what: str, number: int, count: int) -> None:
    message = f"{what} must be at least 0 and less than {count}, but is {number}"
    require(0 <= number < count, message, "invalid-attribute")


def _check_cast(name: str, source: ScalarType, target: ScalarType) -> None:
    kinds = "".join("x" if each == INDEX else each.name[0] for each in (source, target))
    allowed, widths_fit = _CAST_RULES[name]
    valid = kinds in allowed.split() and widths_fit(source.bits, target.bits)
    require(valid, f"{name} cannot make {target.name} of {source.name}", "type-mismatch")


def _check_constant(value: object, type: Type) -> None:
    element, listed = element_of(type), isinstance(value, tuple)
    lanes = value if isinstance(value, tuple) else (value,)
    kind = float if element.is_float else bool if element == I1 else int
    valid = not listed or (isinstance(type, VectorType) and len(lanes) == type.lanes)
    half = 1 << (element.bits - 1)
    valid &= all(has_kind(n, kind) and (kind is not int or -half <= n < half) for n in lanes)
    require(valid, f"this is not a value of {format_type(type)}", "invalid-attribute")


def _check_dot(op: Op) -> None:
    sums, *factors = (each.type for each in op.operands)
    left, right, total = op.attrs["left"], op.attrs["right"], element_of(sums)
    if DType.bf16 in (left, right):
        valid = left is right and total == F32
    else:
        valid = left.is_integer and right.is_integer and total in (I16, I32)
        valid &= 8 <= left.bits == right.bits < total.bits
    valid &= bits_of(sums) >= 64 and bits_of(sums).bit_count() == 1
    valid &= all(bits_of(each) in (32, bits_of(sums)) for each in factors)
    require(valid, "kiln.dot has no form for these types", "type-mismatch")
