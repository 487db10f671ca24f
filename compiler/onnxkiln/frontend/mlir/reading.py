"""Reads MLIR text: a dump of ours, or any of the three generations of onnx-mlir's."""

from __future__ import annotations

import re
from dataclasses import replace

from onnxkiln.basics.version import VERSION
from onnxkiln.diagnostics import CompileError, Diagnostic, ModelError
from onnxkiln.frontend.mlir.operators import ML_DOMAIN, convert_operator
from onnxkiln.frontend.mlir.upgrading import upgrade_dump
from onnxkiln.frontend.mlir.verify import verify_onnx_stage
from onnxkiln.ir import Attrs, Builder, Function, Module, Op, Region, TensorType, parse_module
from onnxkiln.ir.onnx_types import ANY_SIZE, NONE, ONNX_STAGES
from onnxkiln.ir.recipes import link_recipes
from onnxkiln.ir.verify import check_attributes, require
from onnxkiln.prims import kiln
from onnxkiln.prims.completion import complete_types
from onnxkiln.symbolic import symbol

# The opset that a plain name means, in 2020 and since.
_OPSETS_2020 = {"": 11, ML_DOMAIN: 2}
_OPSETS = {"": 22, ML_DOMAIN: 3}
_FUNCTION_2020 = re.compile(r'^[^/"\n]*?(?<![\w.])func +(?:private +)?@', re.MULTILINE)

_RETURNS = ("func.return", "std.return", "onnx.Return")
_NOT_ONNX_ATTRIBUTES = ("device", "input_names", "output_names", "onnx_node_name")
_DIM_PARAM = re.compile(r"\s*([0-9]{1,3}):(.+)", re.DOTALL)


def read_mlir(text: str, file: str) -> Module:
    """Raises CompileError. The driver verifies what only the back end knows: kernels and loops."""
    module = parse_module(text, file)
    if "kiln.stage" not in module.attrs:
        module.attrs["kiln.stage"] = _guess_stage(module)
        if module.attrs["kiln.stage"] == "imported":
            _convert(module, dict(_OPSETS_2020 if _FUNCTION_2020.search(text) else _OPSETS))
    stage = module.attrs["kiln.stage"] = str(module.attrs["kiln.stage"])
    upgrade_dump(module)
    # Another version's primitives may differ. The driver refuses such a dump, with that reason.
    is_current = str(module.attrs.get("kiln.version", VERSION)) == VERSION
    if stage in ONNX_STAGES:
        for function in module.functions[1:]:
            function.signature = None  # these stages hold one model, whose graph comes first
        verify_onnx_stage(module)
        for function in module.functions:
            _name_nodes(function.body)
    elif is_current:
        link_recipes(module)
        if stage in ("tensor", "fused"):
            complete_types(module)
    return module


def _guess_stage(module: Module) -> str:
    names = {op.name for op in module.entries[0].body.walk()}
    dialects = {name.partition(".")[0] for name in names}
    if "onnx" in dialects or "kiln" not in dialects:
        return "imported"
    return "fused" if kiln.KERNEL in names else "tensor"


def _name_nodes(region: Region) -> None:
    """A node without a name gets one from its position, as in a binary model."""
    for position, op in enumerate(region.ops):
        loc = op.loc.leaves()[0]
        if loc.node is None and loc.op_type not in (None, "NoValue", "Yield"):
            loc = replace(loc, node=f"{loc.op_type}#{position}")
        op.loc = loc
        for inner in op.regions:
            _name_nodes(inner)


def _convert(module: Module, opsets: dict[str, int]) -> None:
    """From onnx-mlir's conventions to ours, in place."""
    errors: list[Diagnostic] = []
    for function in module.functions:
        try:
            function.attrs = _convert_signature(function)
        except ModelError as error:
            errors.append(error.at(function.loc))
        _convert_region(function.body, "func.return", opsets, errors)
    if errors:
        raise CompileError(errors)
    if not any(_uses_ml(op) for function in module.functions for op in function.body.walk()):
        del opsets[ML_DOMAIN]
    module.attrs = {"kiln.stage": "imported", "kiln.opsets": opsets}


def _uses_ml(op: Op) -> bool:
    return isinstance(domain := op.attrs.get("onnx.domain"), str) and domain == ML_DOMAIN


def _convert_signature(function: Function) -> Attrs:
    given, body = function.attrs, function.body
    kinds = dict.fromkeys(("arg_attrs", "res_attrs"), tuple[dict[str, object], ...] | None)
    check_attributes(given, kinds, others=True)
    attrs = {key: given[key] for key in ("onnx.claims",) if key in given}
    for role, key, values in (
        ("input", "arg_attrs", body.args),
        ("output", "res_attrs", body.yielded),
    ):
        names = [f"{role}_{i}" for i in range(len(values))]
        for i, each in enumerate(given.get(key, ())[: len(values)]):
            check_attributes(
                each, {"onnx.name": str | None, "onnx.dim_params": str | None}, others=True
            )
            names[i] = each.get("onnx.name", names[i])
        attrs[f"{role}_names"] = given.get(f"{role}_names", tuple(names))
    for argument, each in zip(body.args, given.get("arg_attrs", ()), strict=False):
        if isinstance(argument.type, TensorType) and each.get("onnx.dim_params"):
            argument.type = _with_named_sizes(argument.type, each["onnx.dim_params"])
    return attrs


def _with_named_sizes(type: TensorType, dim_params: str) -> TensorType:
    shape = list(type.shape)
    for entry in dim_params.split(","):
        match = _DIM_PARAM.fullmatch(entry)
        axis, name = (int(match[1]), match[2]) if match else (len(shape), "")
        message = f"{entry!r} in onnx.dim_params is not `axis:name` for an axis of {type}"
        require(axis < len(shape), message, "invalid-attribute")
        if shape[axis] == ANY_SIZE:
            shape[axis] = symbol(name)
    return TensorType(type.dtype, tuple(shape))


def _convert_region(
    region: Region, terminator: str, opsets: dict[str, int], errors: list[Diagnostic]
) -> None:
    ops, used = region.ops, {value for op in region.walk() for value in op.operands}
    region.ops = []
    for op in ops:
        name = op.attrs.get("onnx_node_name")
        op.loc = op.loc.leaves()[0]
        op.loc = replace(op.loc, node=name) if isinstance(name, str) and name else op.loc
        op.attrs = {key: attr for key, attr in op.attrs.items() if key not in _NOT_ONNX_ATTRIBUTES}
        if op.name in _RETURNS:
            op.name, op.loc = terminator, replace(op.loc, op_type=None)
        elif op.name in ("onnx.NoValue", "std.constant") and op.attrs.get("value") is None:
            op.name, op.attrs = "onnx.NoValue", {}
        elif op.name.startswith("onnx.") and op.name != "onnx.Yield":
            # onnx-mlir spells out every optional input and output, also those of later opsets.
            while op.operands and op.operands[-1].type == NONE:
                op.operands = op.operands[:-1]
            while op.results and op.results[-1].type == NONE and op.results[-1] not in used:
                op.results = op.results[:-1]
            try:
                convert_operator(op, Builder(region, op.loc), opsets)
            except ModelError as error:
                errors.append(error.at(op.loc))
        for inner in op.regions:
            _convert_region(inner, "onnx.Yield", opsets, errors)
        region.ops.append(op)
