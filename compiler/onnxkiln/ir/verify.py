"""What the verifiers of all stages share: scopes, terminators and the kinds of attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np

from onnxkiln.diagnostics import CompileError, Diagnostic, ModelError
from onnxkiln.ir.core import Attrs, Function, Module, Op, Region, Value
from onnxkiln.ir.onnx_types import Elided
from onnxkiln.ir.recipes import Constant, Recipe
from onnxkiln.ir.types import Array, DType, Type
from onnxkiln.symbolic import Dim

_KIND_NAMES: dict[Any, str] = {
    object: "any attribute",
    bool: "true or false",
    int: "an integer",
    float: "a float",
    str: "a string",
    dict: "a dictionary",
    Dim: "a #kiln.size",
    DType: "an element type",
    Type: "a type",
    Array: "a dense constant",
    Constant: "a dense constant or a recipe",
    type(None): "absent",
}


def require(condition: object, message: str, code: str = "invalid-ir") -> None:
    if not condition:
        raise ModelError(code, message)


def has_kind(attr: Any, kind: Any) -> bool:
    """`kind` is a type annotation: a class, a union, `tuple[T, ...]` or `dict[str, T]`."""
    return _test_of(kind)(attr)


@cache
def _test_of(kind: Any) -> Callable[[Any], bool]:
    if kind == Array:
        return lambda attr: isinstance(attr, (np.ndarray, Elided))
    if kind == Constant:
        return lambda attr: isinstance(attr, (np.ndarray, Elided, Recipe))
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        tests = list(map(_test_of, arguments))
        return lambda attr: any(test(attr) for test in tests)
    if origin is tuple:
        is_item = _test_of(arguments[0])
        return lambda attr: isinstance(attr, tuple) and all(map(is_item, attr))
    if origin is dict:
        is_value = _test_of(arguments[1])
        return lambda attr: isinstance(attr, dict) and all(map(is_value, attr.values()))
    return lambda attr: isinstance(attr, kind) and (kind is not int or not isinstance(attr, bool))


def _describe(kind: Any) -> str:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType and kind != Constant:
        return " or ".join(map(_describe, arguments))
    if origin is tuple:
        return f"a list, each item {_describe(arguments[0])}"
    if origin is dict:
        return f"a dictionary, each value {_describe(arguments[1])}"
    return _KIND_NAMES[kind]


def check_attributes(attrs: Attrs, kinds: Mapping[str, Any], *, others: bool = False) -> None:
    """An attribute whose kind admits None may be absent. `others` allows those not in `kinds`."""
    for name, attr in attrs.items():
        if name not in kinds and not others:
            raise ModelError("invalid-attribute", f"there is no attribute {name!r} here")
        if name in kinds and attr is None:
            raise ModelError("invalid-attribute", f"the attribute {name!r} has no value")
    for name, kind in kinds.items():
        if not _test_of(kind)(attrs.get(name)):
            fault = f"must be {_describe(kind)}" if name in attrs else "is missing"
            raise ModelError("invalid-attribute", f"the attribute {name!r} {fault}")


def check_counts(op: Op, operands: int | None, results: int | None, regions: int = 0) -> None:
    """None allows any number."""
    for what, have, want in (
        ("operands", op.operands, operands),
        ("results", op.results, results),
        ("regions", op.regions, regions),
    ):
        if want not in (None, len(have)):
            message = f"the number of {what} of {op.name} must be {want}, but is {len(have)}"
            raise ModelError("invalid-operands", message)


class Verifier:
    """Reports one error for each faulty op, and none for the ops that depend on one."""

    terminators: frozenset[str]

    def __init__(self) -> None:
        self._errors: list[Diagnostic] = []
        self._visible: dict[Value, None] = {}
        self._failed: set[Value] = set()

    def run(self, module: Module) -> None:
        for function in module.functions:
            try:
                self.verify_function(function, module)
            except ModelError as error:
                self._errors.append(error.at(function.loc))
        if self._errors:
            raise CompileError(self._errors)

    def verify_function(self, function: Function, module: Module) -> None:
        """Raises ModelError, and calls `verify_region` on the body."""
        raise NotImplementedError

    def verify_op(self, op: Op) -> None:
        """Raises ModelError, and calls `verify_region` on each region."""
        raise NotImplementedError

    def skip_op(self, op: Op) -> None:
        """Called for an op that is faulty or depends on one, to assume that it did its job."""

    def verify_region(self, region: Region, terminator: str) -> bool:
        """Whether the values that it yields are sound."""
        ends = bool(region.ops) and region.ops[-1].name == terminator
        require(ends, f"the body must end in {terminator}")
        outer = len(self._visible)
        self._visible.update(dict.fromkeys(region.args))
        sound = [self._visit(op, last=op is region.ops[-1]) for op in region.ops]
        while len(self._visible) > outer:
            self._visible.popitem()
        return sound[-1]

    def _visit(self, op: Op, *, last: bool) -> bool:
        errors = len(self._errors)
        blocked = not self._failed.isdisjoint(op.operands)
        try:
            if not all(map(self._visible.__contains__, op.operands)):
                raise ModelError("undefined-value", "an operand is not defined before its use")
            if op.name in self.terminators and not last:
                raise ModelError("invalid-ir", f"{op.name} must come last")
            if not blocked:
                self.verify_op(op)
        except ModelError as error:
            self._errors.append(error.at(op.loc))
        for result in op.results:
            self._visible[result] = None
        if blocked or len(self._errors) > errors:
            self._failed.update(op.results)
            self.skip_op(op)
            return False
        return True
