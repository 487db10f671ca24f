"""Checks that text keeps the conventions of the ONNX stages. Inference checks the operators."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnxkiln.ir import Function, Module, Op, TensorType, Type
from onnxkiln.ir.onnx_types import (
    NONE,
    POISON,
    MarkerType,
    OptionalType,
    SequenceType,
    UnrankedType,
)
from onnxkiln.ir.verify import Verifier, check_attributes, check_counts, require

_Names, _Types = tuple[str, ...], tuple[Type, ...]
_FUNCTION: dict[str, Any] = {
    "input_names": _Names | None,
    "output_names": _Names | None,
    "kiln.opsets": dict[str, int] | None,
    "onnx.attributes": _Names | None,
    "onnx.claims": _Types | None,
    "onnx.defaults": dict | None,
    "onnx.domain": str | None,
    "onnx.name": str | None,
    "onnx.overload": str | None,
}
_OPERATOR: dict[str, Any] = {
    "onnx.domain": str | None,
    "onnx.hints": _Types | None,
    "onnx.opset": int | None,
    "onnx.overload": str | None,
    "onnx.regions": _Names | None,
}


def verify_onnx_stage(module: Module) -> None:
    _OnnxVerifier().run(module)


class _OnnxVerifier(Verifier):
    terminators = frozenset(("func.return", "onnx.Yield"))

    def verify_function(self, function: Function, module: Module) -> None:
        body, attrs = function.body, function.attrs
        is_model = function is module.functions[0]
        if is_model:
            check_attributes(module.attrs, {"kiln.opsets": dict[str, int]}, others=True)
        check_attributes(attrs, _FUNCTION, others=True)
        _check_types([*(value.type for value in body.args), *attrs.get("onnx.claims", ())])
        # Another function's argument may owe it to a faulty caller.
        poisoned = is_model and any(value.type == POISON for value in body.args)
        explained = not poisoned or any(op.name == "kiln.invalid" for op in body.ops)
        require(explained, "an argument is !kiln.poison, but no kiln.invalid says why")
        self.verify_region(body, "func.return")
        _check_length(attrs, "input_names", len(body.args))
        _check_length(attrs, "output_names", len(body.yielded))
        claims = len(attrs.get("onnx.claims", body.yielded))
        message = f"the function declares {claims} results, but returns {len(body.yielded)}"
        require(claims == len(body.yielded), message)

    def verify_op(self, op: Op) -> None:
        if op.name == "kiln.invalid":
            check_counts(op, 0, 1)
            check_attributes(op.attrs, {"code": str, "message": str, "help": str | None})
            return
        legal = op.name.startswith("onnx.") or op.name == "func.return"
        require(legal, f"{op.name} is not an op of the ONNX dialect", "illegal-op")
        check_attributes(op.attrs, _OPERATOR, others=True)
        ends = op.name in self.terminators
        if ends:
            check_counts(op, None, 0)
        elif op.name == "onnx.NoValue":
            check_counts(op, 0, 1)
            require(op.result.type == NONE, "onnx.NoValue has the type none", "type-mismatch")
        _check_length(op.attrs, "onnx.hints", len(op.operands if ends else op.results))
        _check_length(op.attrs, "onnx.regions", len(op.regions))
        defined = [*op.results, *(value for region in op.regions for value in region.args)]
        _check_types([*(value.type for value in defined), *op.attrs.get("onnx.hints", ())])
        for region in op.regions:
            self.verify_region(region, "onnx.Yield")


def _check_length(attrs: dict[str, Any], name: str, length: int) -> None:
    fits = name not in attrs or len(attrs[name]) == length
    require(fits, f"the length of {name} must be {length}", "invalid-attribute")


def _check_types(types: Iterable[Type]) -> None:
    for type in types:
        while isinstance(type, SequenceType | OptionalType):
            type = type.element
        legal = isinstance(type, TensorType | UnrankedType | MarkerType)
        require(legal, "an ONNX value is a tensor, a sequence or an optional", "type-mismatch")
