"""Turns onnx-mlir's ops into ONNX operators, and finds the opset that its text leaves out."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from onnx import defs

from onnxkiln.diagnostics import ModelError
from onnxkiln.frontend.schemas.schema import spell_type
from onnxkiln.ir import Builder, DType, Op, TensorType, Value
from onnxkiln.ir.onnx_types import NONE, UNKNOWN, Elided
from onnxkiln.ir.verify import check_attributes, check_counts

ML_DOMAIN = "ai.onnx.ml"

_RENAMED = {
    "BatchNormalizationInferenceMode": "BatchNormalization",
    "BatchNormalizationTestMode": "BatchNormalization",
    "ConvNoBias": "Conv",
    "GemmNoBias": "Gemm",
    "MaxPoolSingleOut": "MaxPool",
}
# The operands after the first that 2020's optimiser turned into attributes once they were constant.
_PROMOTED = {"Pad": ("pads", "constant_value"), "Reshape": ("shape",)}
_VERSIONED = re.compile(r"(.+)V([0-9]{1,3})")
_CUSTOM_HINTS = ("inputs_for_infer", "output_element_type", "shape_infer_pattern")
_MAX_LIST = 1 << 16
_Kind = defs.OpSchema.AttrType


def convert_operator(op: Op, builder: Builder, opsets: dict[str, int]) -> None:
    """Changes `op` in place. Any ops that it now needs before it go to `builder`."""
    name = op.name.removeprefix("onnx.")
    if name == "Custom":
        _custom(op, opsets)
        return
    if name == "Dim":
        name = _dim(op)
    elif name == "RMSLayerNormalization":
        name = _rms_layer_normalization(op, builder)
    elif name == "Constant" and "sparse_value" in op.attrs:
        op.attrs["value"] = op.attrs.pop("sparse_value")
    elif name == "Constant" and not op.attrs and op.results:
        type = op.results[0].type
        if isinstance(type, TensorType) and all(isinstance(size, int) for size in type.shape):
            op.attrs["value"] = Elided(type)  # as 2020's constant-free dumps have it
    check_attributes(op.attrs, {"onnx_opset": int | None}, others=True)
    name, named = _RENAMED.get(name, name), op.attrs.pop("onnx_opset", None)
    if name not in _schemas() and (match := _VERSIONED.fullmatch(name)) and match[1] in _schemas():
        name, named = match[1], int(match[2])
    op.name = f"onnx.{name}"
    if name == "Dropout" and "ratio" in op.attrs and op.operands[1:]:
        _ratio_as_operand(op, builder)
    if name in _PROMOTED and op.operands:
        _restore_operands(op, builder, _PROMOTED[name])
    if versions := _schemas().get(name):
        _choose_version(op, versions, named, opsets)


def _restore_operands(op: Op, builder: Builder, names: Sequence[str]) -> None:
    operands = list(op.operands)
    for position, name in enumerate(names, 1):
        if isinstance(value := op.attrs.get(name), np.ndarray):
            type = TensorType(DType.of(value), value.shape)
            constant = builder.create("onnx.Constant", (), [type], {"value": value})
            operands[position : position + 1] = constant.results
            del op.attrs[name]
    if operands[1:] and spell_type(operands[1].type) == "tensor(int32)":  # which 2020 let pass
        wide = {"to": DType.i64.code}
        operands[1] = builder.create("onnx.Cast", operands[1:2], [UNKNOWN], wide).result
    op.operands = tuple(operands)


def _ratio_as_operand(op: Op, builder: Builder) -> None:
    """No opset has both the attribute and the later operands. Where both give it, those count."""
    check_attributes(op.attrs, {"ratio": float}, others=True)
    ratio = np.array(op.attrs.pop("ratio"), np.float32)
    if op.operands[1].type == NONE:
        constant = builder.create("onnx.Constant", (), [UNKNOWN], {"value": ratio})
        op.operands = (op.operands[0], constant.result, *op.operands[2:])


@cache
def _schemas() -> dict[str, list[defs.OpSchema]]:
    """Each operator's versions, oldest first."""
    schemas = defaultdict(list)
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if schema.domain in ("", ML_DOMAIN):
            schemas[schema.name].append(schema)
    return dict(schemas)


def _choose_version(
    op: Op, versions: Sequence[defs.OpSchema], named: int | None, opsets: dict[str, int]
) -> None:
    """The version that the op names; else, of those that accept it, the nearest to `opsets`."""
    domain = versions[0].domain
    wanted = opsets[domain] if named is None else named
    current = next((s for s in reversed(versions) if s.since_version <= wanted), versions[0])
    schema = current
    if named is None:
        others = sorted(versions, key=lambda each: abs(each.since_version - wanted))
        schema = next((each for each in (current, *others) if _accepts(each, op)), current)
        if schema is not current or schema.since_version > wanted:
            wanted = schema.since_version
    for name in op.attrs.keys() & schema.attributes.keys():
        op.attrs[name] = _as_kind(op.attrs[name], schema.attributes[name].type)
    if domain:
        op.attrs["onnx.domain"] = domain
    if wanted != opsets[domain]:
        op.attrs.setdefault("onnx.opset", wanted)


def _accepts(schema: defs.OpSchema, op: Op) -> bool:
    attributes = schema.attributes
    graphs = {name for name, each in attributes.items() if each.type == _Kind.GRAPH}
    required = {name for name, each in attributes.items() if each.required} - graphs
    given = {name for name in op.attrs if "." not in name}
    if schema.deprecated or not required <= given <= attributes.keys():
        return False
    if not schema.min_input <= len(op.operands) <= schema.max_input:
        return False
    if not schema.min_output <= len(op.results) <= schema.max_output:
        return False
    formals = schema.inputs
    return all(
        spell_type(value.type) in (None, *formals[min(i, len(formals) - 1)].types)
        for i, value in enumerate(op.operands)
    )


def _as_kind(attr: Any, kind: defs.OpSchema.AttrType) -> Any:
    """MLIR has more ways to spell a number or a list than ONNX has."""
    if kind in (_Kind.INTS, _Kind.FLOATS):
        if isinstance(attr, np.ndarray) and attr.size <= _MAX_LIST:
            attr = tuple(attr.ravel().tolist())
        item_kind = _Kind.INT if kind == _Kind.INTS else _Kind.FLOAT
        return (
            tuple(_as_kind(item, item_kind) for item in attr) if isinstance(attr, tuple) else attr
        )
    if kind == _Kind.INT and isinstance(attr, DType | bool):
        return attr.code if isinstance(attr, DType) else int(attr)
    return float(attr) if kind == _Kind.FLOAT and isinstance(attr, int) else attr


def _custom(op: Op, opsets: dict[str, int]) -> None:
    check_attributes(op.attrs, {"function_name": str, "domain_name": str | None}, others=True)
    op.name = f"onnx.{op.attrs.pop('function_name')}"
    if domain := op.attrs.pop("domain_name", ""):
        op.attrs["onnx.domain"] = domain
        opsets.setdefault(domain, 1)
    for hint in _CUSTOM_HINTS:
        op.attrs.pop(hint, None)


def _dim(op: Op) -> str:
    check_attributes(op.attrs, {"axis": int})
    axis = op.attrs["axis"]
    op.attrs = {"start": axis} if axis == -1 else {"start": axis, "end": axis + 1}
    return "Shape"


def _rms_layer_normalization(op: Op, builder: Builder) -> str:
    """ONNX's RMSNormalization, with a bias, and the reciprocal of the root as a second result."""
    kinds = {"axis": int | None, "epsilon": float | None, "stash_type": int | None}
    check_attributes(op.attrs, kinds)
    check_counts(op, None, None)
    if len(op.operands) not in (2, 3) or len(op.results) not in (1, 2):
        raise ModelError("invalid-operands", f"{op.name} has 2 or 3 operands, and 1 or 2 results")

    def emit(name: str, *operands: Value, **attrs: Any) -> Value:
        attrs["onnx.opset"] = 23
        return builder.create(f"onnx.{name}", operands, [UNKNOWN], attrs).result

    def constant(value: Any) -> Value:
        return emit("Constant", value=np.asarray(value))

    (x, scale, *bias), attrs = op.operands, op.attrs
    y = emit("RMSNormalization", x, scale, **attrs)
    y = emit("Add", y, *bias) if bias else y
    if op.results[1:]:
        axis, wide = attrs.get("axis", -1), emit("Cast", x, to=DType.f32.code)
        end = constant(0) if axis < 0 else emit("Size", emit("Shape", x))
        axes = emit("Range", constant(axis), end, constant(1))
        mean = emit("ReduceMean", emit("Mul", wide, wide), axes)
        root = emit("Sqrt", emit("Add", mean, constant(np.float32(attrs.get("epsilon", 1e-5)))))
        inverse = builder.create("onnx.Reciprocal", [root], [op.results[1].type])
        inverse.results, op.results[1].op = op.results[1:], inverse
    op.operands, op.results, op.attrs = (y,), op.results[:1], {}
    return "Identity"
