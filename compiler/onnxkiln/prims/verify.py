"""Verifies the `tensor` and `fused` stages, with the type rules that build their ops."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, get_type_hints

from onnxkiln.diagnostics import CompileError, ModelError
from onnxkiln.ir import DType, Function, Module, Op, Region, Shape, TensorType, Type, Value
from onnxkiln.ir.onnx_types import ANY_SIZE, Elided, UnrankedType, conflict
from onnxkiln.ir.recipes import Recipe, recipes_in, weights_function
from onnxkiln.ir.verify import Verifier, check_attributes, check_counts, require
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import is_constant
from onnxkiln.prims.queries import beneath_reshapes
from onnxkiln.symbolic import Dim, Size, Symbol

_BINDS = {"binds": tuple[Dim, ...]}
_LAUNCH_ATTRIBUTES: dict[str, dict[str, Any]] = {
    kiln.KERNEL: {"tasks": Size | None, "schedules": dict[str, dict[str, object]] | None},
    kiln.CHAIN: {"tasks": Size | None, "kind": str},
}
_CONDITION = TensorType(DType.bool, ())
_IN_KERNELS = kiln.KERNEL_OPS | kiln.VIEWS | kiln.SOURCES
# The legal ops, by where they stand.
_TENSOR, _FUSED = "in the `tensor` stage", "outside a kernel, in the `fused` stage"
_RECIPE = "in a recipe"
_LEGAL = {
    _TENSOR: {*kiln.PRIMITIVES, "func.return"} - kiln.LAUNCHES - {kiln.WEIGHT},
    _RECIPE: {*kiln.RECIPE_OPS, "func.return"},
    _FUSED: {*kiln.OUTSIDE, *kiln.NO_MEMORY, "func.return"} - {kiln.WEIGHT},
    "in kiln.chain": {kiln.KERNEL, kiln.RESHAPE, kiln.YIELD},
    "in kiln.kernel": {*_IN_KERNELS, kiln.CONSTANT, kiln.YIELD},
}


def verify_primitives(module: Module) -> None:
    """Raises CompileError, and never changes the module."""
    PrimitiveVerifier(module).run(module)


class PrimitiveVerifier(Verifier):
    terminators = frozenset(("func.return", kiln.YIELD))

    def __init__(self, module: Module) -> None:
        super().__init__()
        self._place = _FUSED if module.attrs["kiln.stage"] == "fused" else _TENSOR
        self._bound: set[Symbol] = set()

    def run(self, module: Module) -> None:
        self.verify_recipes(module)
        super().run(module)

    def verify_recipes(self, module: Module) -> None:
        outer, self._place = self._place, _RECIPE
        self.verify_region(weights_function(recipes_in(module)).body, "func.return")
        self._place = outer
        if self._errors:
            raise CompileError(self._errors)

    def verify_function(self, function: Function, module: Module) -> None:
        require(function in module.entries, "at this stage, every function must be an entry")
        self._bound = set()
        for type in map(self._tensor, function.body.args):
            self._bound.update(_bare(size) for size in type.shape if isinstance(size, Dim))
        if self.verify_region(function.body, "func.return"):
            self._check_declared_results(function)

    def _check_declared_results(self, function: Function) -> None:
        check_attributes(function.attrs, {"onnx.claims": tuple[Type, ...] | None}, others=True)
        types = [value.type for value in function.body.yielded]
        declared = function.attrs.get("onnx.claims", types)
        message = f"the function declares {len(declared)} results, but returns {len(types)}"
        require(len(declared) == len(types), message)
        for claim, type in zip(declared, types, strict=True):
            if code := conflict(claim, type):
                raise ModelError(code, f"the function declares {claim}, but returns {type}")

    def verify_region(self, region: Region, terminator: str) -> bool:
        outer = set(self._bound)
        sound = super().verify_region(region, terminator)
        self._bound = outer
        return sound

    def verify_op(self, op: Op) -> None:
        require(self._allows(op.name), f"{op.name} is not allowed {self._place}", "illegal-op")
        if op.name in kiln.TENSOR_OPS:
            self._primitive(op)
        elif op.name in self.terminators:
            check_counts(op, None, 0)
            check_attributes(op.attrs, {})
        else:
            getattr(self, op.name.replace("kiln.", "_verify_"))(op)

    def skip_op(self, op: Op) -> None:
        self._bound.update(_symbols(op.attrs.get("binds")))

    def _allows(self, name: str) -> bool:
        return name in _LEGAL[self._place]

    def _tensor(self, value: Value) -> TensorType:
        type = value.type
        if not isinstance(type, TensorType):
            code = "unknown-rank" if isinstance(type, UnrankedType) else "type-mismatch"
            raise ModelError(code, f"this stage has only tensors of known rank, not {type}")
        for size in type.shape:
            if isinstance(size, int) and size < 0:
                raise ModelError("invalid-value", f"{type} has a negative size")
        return type

    def _require_bound(self, *attrs: Any) -> None:
        for unbound in sorted(set(_symbols(attrs)) - self._bound):
            message = f"no input has the size {unbound.name!r}, and no op above binds it"
            raise ModelError("undefined-value", message)

    def _new_symbols(self, op: Op) -> set[Symbol]:
        check_attributes(op.attrs, _BINDS)
        symbols = {_bare(size, signed=op.name == kiln.TO_DIM) for size in op.attrs["binds"]}
        fresh = len(symbols - self._bound) == len(op.attrs["binds"])
        require(fresh, "a size is bound a second time")
        return symbols

    def _primitive(self, op: Op) -> None:
        least, variadic, kinds = _parameters(op.name)
        check_counts(op, max(least, len(op.operands)) if variadic else least, 1)
        check_attributes(op.attrs, kinds)
        is_inner = self._place not in (_TENSOR, _FUSED)
        require(
            not (is_inner and isinstance(op.attrs.get("value"), Recipe)),
            f"no constant names a recipe {self._place}",
        )
        self._require_bound(*op.attrs.values())
        if isinstance(elided := op.attrs.get("value"), Elided):
            type = elided.type
        else:
            type = kiln.result_type(op.name, list(map(self._tensor, op.operands)), op.attrs)
        self._check_result(op, op.result, type)
        has_text = self._place == _RECIPE and type.dtype is DType.string
        require(not has_text, "a recipe cannot hold strings", "type-mismatch")
        if op.name == kiln.DEFER:
            is_fixed = is_constant(beneath_reshapes(op.operands[0]))
            require(is_fixed, f"{op.name} takes a constant", "invalid-operands")
        if op.name == kiln.SLICE:
            _check_slice(self._tensor(op.operands[0]), **op.attrs)

    def _check_result(self, op: Op, result: Value, type: TensorType) -> None:
        if result.type != type:
            raise misdeclared(op, result.type, type)
        self._tensor(result)

    def _verify_check(self, op: Op) -> None:
        check_counts(op, min(len(op.operands), 1), 0)
        check_attributes(op.attrs, {"condition": Size, "message": str, "values": Shape})
        self._require_bound(*op.attrs.values())
        for type in map(self._tensor, op.operands):
            single = type.dtype is DType.bool and set(type.shape) <= {1}
            require(single, f"the condition is {type}, not one bool", "type-mismatch")

    def _verify_to_dim(self, op: Op) -> None:
        check_counts(op, 1, 0)
        symbols, type = self._new_symbols(op), op.operands[0].type
        require(len(symbols) == 1, "kiln.to_dim binds one size", "invalid-attribute")
        require(type == TensorType(DType.i64, ()), f"{type} is no i64 scalar", "type-mismatch")
        self._bound |= symbols

    def _verify_cache(self, op: Op) -> None:
        check_counts(op, 1, 1)
        sizes = {"output": int, "axis": int, "kept": Size, "length": Size}
        check_attributes(op.attrs, {**sizes, **_BINDS})
        self._require_bound(op.attrs["kept"], op.attrs["length"])
        binds, length = op.attrs["binds"], op.attrs["length"]
        symbols = set(map(_bare, binds))
        require(len(binds) == len(symbols - self._bound) <= 1, "a cache binds one new size or none")
        attrs = {"axis": op.attrs["axis"], "length": binds[0] if binds else length}
        type = kiln.result_type(kiln.PRESENT, [self._tensor(op.operands[0])], attrs)
        self._check_result(op, op.result, type)
        self._bound |= symbols

    def _verify_if(self, op: Op) -> None:
        check_counts(op, 1, None, regions=2)
        binds = self._new_symbols(op)
        self._match(op.operands, [_CONDITION], set(), "the condition")
        types = self._result_types(op, binds)
        for region in op.regions:
            require(not region.args, "a branch has no arguments")
            if self.verify_region(region, kiln.YIELD):
                self._match(region.yielded, types, binds, "what a branch yields")
        self._bound |= binds

    def _verify_while(self, op: Op) -> None:
        check_counts(op, max(len(op.operands), 1), None, regions=1)
        binds, (body,), count = self._new_symbols(op), op.regions, len(op.operands) - 1
        types = self._result_types(op, binds, unused=1)
        carried, stacked = types[:count], types[count:]
        self._match(op.operands, [_CONDITION, *carried], binds, "what the loop starts with")
        self._match(body.args, carried, set(), "the arguments of the loop's body")
        changing = binds & set(_symbols(tuple(type.shape for type in carried)))
        trips = next((size for size in op.attrs["binds"] if size.atom not in changing), None)
        counted = trips is not None and all(type.shape[:1] == (trips,) for type in stacked)
        require(counted, "a loop binds its count of steps, the first size of each stacked result")
        rows = [TensorType(type.dtype, type.shape[1:]) for type in stacked]
        outer, self._bound = self._bound, self._bound | changing
        if self.verify_region(body, kiln.YIELD):
            self._match(body.yielded, [_CONDITION, *carried, *rows], binds, "what the body yields")
        self._bound = outer | binds

    def _verify_kernel(self, op: Op) -> None:
        check_counts(op, None, None, regions=1)
        check_attributes(op.attrs, _LAUNCH_ATTRIBUTES[op.name])
        self._require_bound(op.attrs.get("tasks"))
        (body,) = op.regions
        self._match(body.args, [self._tensor(v) for v in op.operands], set(), "the arguments")
        inside = {*body.args, *(result for inner in body.ops for result in inner.results)}
        closed = all(value in inside for inner in body.ops for value in inner.operands)
        require(closed, f"{op.name} reads only its arguments")
        outer, self._place = self._place, f"in {op.name}"
        try:
            sound = self.verify_region(body, kiln.YIELD)
        finally:
            self._place = outer
        if sound:
            check_counts(op, None, len(body.yielded), regions=1)
            for result, value in zip(op.results, body.yielded, strict=True):
                self._check_result(op, result, self._tensor(value))

    _verify_chain = _verify_kernel

    def _result_types(self, op: Op, binds: set[Symbol], unused: int = 0) -> list[TensorType]:
        """Each size that `op` binds stands alone, but for `unused` ones that no result has."""
        types = [self._tensor(result) for result in op.results]
        sizes = [size for type in types for size in type.shape]
        self._require_bound(*(size for size in sizes if not _is_one_of(size, binds)))
        missing = len(binds - set(_symbols(tuple(sizes))))
        require(missing <= unused, f"{op.name} binds a size that none of its results has")
        return types

    def _match(
        self, values: Sequence[Value], wanted: Sequence[TensorType], free: set[Symbol], what: str
    ) -> None:
        """Where a wanted size is one of `free`, any size will do."""
        types = [self._tensor(value) for value in values]
        if types == list(wanted):
            return
        message = (
            f"{what} must be ({', '.join(map(str, wanted))}), not ({', '.join(map(str, types))})"
        )
        require(len(types) == len(wanted), message, "invalid-operands")
        for have, want in zip(types, wanted, strict=True):
            require(have.dtype is want.dtype, message, "type-mismatch")
            pairs = zip(have.shape, want.shape, strict=False)
            same = all(a == b or _is_one_of(b, free) for a, b in pairs)
            require(same and len(have.shape) == len(want.shape), message, "shape-mismatch")


@cache
def _parameters(name: str) -> tuple[int, bool, dict[str, Any]]:
    """A primitive's least number of operands, whether it takes more, and its attributes."""
    rule = kiln.PRIMITIVES[name].type_rule
    assert rule is not None
    parameters, hints = inspect.signature(rule).parameters.values(), get_type_hints(rule)
    kinds = [parameter.kind for parameter in parameters]
    attributes = {p.name: hints[p.name] for p in parameters if p.kind is p.KEYWORD_ONLY}
    least = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return least, inspect.Parameter.VAR_POSITIONAL in kinds, attributes


def _check_slice(x: TensorType, starts: Shape, steps: Shape, shape: Shape) -> None:
    """The rule trusts whoever builds a slice, but text can say anything."""
    if all(isinstance(count, int) and count > 0 for count in shape):
        for length, start, step, count in zip(x.shape, starts, steps, shape, strict=True):
            for end in (start, start + (count - 1) * step):
                outside = isinstance(end, int) and isinstance(length, int) and not 0 <= end < length
                require(not outside, f"the slice reads element {end} of {length}", "invalid-value")


def misdeclared(op: Op, declared: Type, type: TensorType) -> ModelError:
    message = f"the result is declared as {declared}, but {op.name} gives {type}"
    return ModelError(conflict(declared, type) or "shape-mismatch", message)


def _bare(size: Dim, *, signed: bool = False) -> Symbol:
    atom = size.atom
    if not isinstance(atom, Symbol) or (atom.signed and not signed) or size == ANY_SIZE:
        raise ModelError("invalid-ir", f"a size that is bound here must be a name, not {size}")
    return atom


def _is_one_of(size: Size, symbols: set[Symbol]) -> bool:
    return isinstance(size, Dim) and size.atom in symbols


def _symbols(attr: Any) -> Iterator[Symbol]:
    if isinstance(attr, Dim):
        yield from attr.symbols
    elif isinstance(attr, tuple):
        for item in attr:
            yield from _symbols(item)
