"""From the `imported` stage to the `inferred` and `tensor` stages, in one walk."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from onnxkiln.basics.limits import Limits
from onnxkiln.basics.records import record
from onnxkiln.diagnostics import Diagnostic, ModelError
from onnxkiln.frontend.explain.option_advice import with_cures
from onnxkiln.frontend.explain.places import with_places
from onnxkiln.frontend.explain.visits import Visits
from onnxkiln.frontend.infer import inputs_outputs
from onnxkiln.frontend.infer.inference import Inference, Setting
from onnxkiln.frontend.infer.misfit_branches import MAY_MISFIT
from onnxkiln.frontend.infer.port_facts import with_port_facts
from onnxkiln.ir import Function, Module, Op, Region, TensorType, Type, Value
from onnxkiln.ir.onnx_types import ANY_SIZE, NONE, POISON, UNKNOWN, UnrankedType


@record
class Elaboration:
    inferred: Module  # with all that is known, also after errors
    tensor: Module | None
    diagnostics: list[Diagnostic]


def elaborate(
    module: Module,
    *,
    shape: inputs_outputs.Shapes | None = None,
    dim: Mapping[str, int] | None = None,
    decompose: bool = True,
    limits: Limits | None = None,
    learned: Collection[Op] = (),
) -> Elaboration:
    """Without `decompose` there is no `tensor` stage, and values may stay unranked or elided."""
    (entry,) = module.entries
    names = inputs_outputs.port_names(entry, "input", len(entry.body.args))
    types = [argument.type for argument in entry.body.args]
    try:
        shaped = inputs_outputs.apply_shapes(names, types, shape or {})
        fixed = inputs_outputs.fixed_sizes(types, shaped, dim or {})
        if conflict := inputs_outputs.contradiction(names, types, shaped, fixed):
            raise conflict
    except ModelError as error:
        return Elaboration(_with_types(module, {}), None, [error.at(entry.loc)])
    setting = Setting(module, names, shaped, fixed, limits or Limits(), decompose, learned)
    inference = Inference(setting)
    if _mark_misfit_branches(setting, inference):
        inference = Inference(setting)
    found = inference.builder.types | {
        argument: [type] for argument, type in zip(entry.body.args, inference.types, strict=True)
    }
    inferred = _with_types(module, found)
    (typed,) = inferred.entries
    typed.signature = inference.signature and with_port_facts(inference.signature, typed)
    if inference.errors:
        return Elaboration(inferred, None, with_places(module, with_cures(setting, inference)))
    function = Function(
        "main_graph", inference.builder.graph.region, {}, entry.loc, typed.signature
    )
    tensor = Module([function], {**inferred.attrs, "kiln.stage": "tensor"})
    if inference.builder.graph.unrounded.was_taken:
        tensor.attrs["kiln.unrounded"] = True
    return Elaboration(
        inferred, tensor if decompose else None, with_places(module, inference.diagnostics)
    )


def revisit(inferred: Module, limits: Limits) -> Visits:
    """Walks an `inferred` module again, for what is particular to each call."""
    arguments = inferred.entries[0].body.args
    names = inputs_outputs.port_names(inferred.entries[0], "input", len(arguments))
    setting = Setting(inferred, names, [each.type for each in arguments], {}, limits, False)
    Inference(setting, visits := Visits())
    return visits


def _mark_misfit_branches(setting: Setting, inference: Inference) -> bool:
    """Marks the Ifs whose branches have errors only at the sizes that the options give."""
    own = [argument.type for argument in setting.entry.body.args]
    around = inference.builder.ifs_around
    if not any(around.values()) or (own == setting.types and not setting.fixed):
        return False
    # An input that declares no shape has any size.
    types = [
        stated
        if inputs_outputs.sizes_in(stated)
        else inputs_outputs.with_sizes(given, [ANY_SIZE] * len(inputs_outputs.sizes_in(given)))
        for stated, given in zip(own, setting.types, strict=True)
    ]
    anyway = Inference(replace(setting, types=types, fixed={})).builder.ifs_around
    faulty = {op for loc, ifs in around.items() if loc in anyway for op in ifs}
    marked = {op for ifs in around.values() for op in ifs} - faulty
    for op in marked:
        op.attrs = {**op.attrs, MAY_MISFIT: 1}
    return bool(marked)


def _with_types(module: Module, types: Mapping[Value, Sequence[Type]]) -> Module:
    """A copy of `module` with the types that were found."""
    copies: dict[Value, Value] = {}

    def type_of(value: Value) -> Type:
        found = joint_type(types[value]) if value in types else NONE
        return value.type if NONE in (found, value.type) else found

    def copy(region: Region) -> Region:
        new = Region([Value(type_of(each)) for each in region.args])
        copies.update(zip(region.args, new.args, strict=True))
        for op in region.ops:
            operands, results = [copies[each] for each in op.operands], map(type_of, op.results)
            new.ops.append(Op(op.name, operands, results, op.attrs, map(copy, op.regions), op.loc))
            copies.update(zip(op.results, new.ops[-1].results, strict=True))
            # A hint that has been overruled, or confirmed, would only clutter the dump.
            if "onnx.hints" in op.attrs and all(each in types for each in op.results):
                new.ops[-1].attrs = {k: v for k, v in op.attrs.items() if k != "onnx.hints"}
        return new

    functions = [Function(f.name, copy(f.body), f.attrs, f.loc) for f in module.functions]
    return Module(functions, {**module.attrs, "kiln.stage": "inferred"})


def joint_type(types: Sequence[Type]) -> Type:
    """What holds in every visit to a value in a loop or a function."""
    if len(types) == 1 or len(set(types)) == 1 or types[-1] is POISON:
        return types[-1]
    tensors = [type for type in types if isinstance(type, TensorType)]
    if len(tensors) < len(types) or len({type.dtype for type in tensors}) > 1:
        return UNKNOWN
    if len({len(type.shape) for type in tensors}) > 1:
        return UnrankedType(tensors[0].dtype)
    columns = zip(*(type.shape for type in tensors), strict=True)
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else ANY_SIZE for sizes in columns)
    return TensorType(tensors[0].dtype, shape)
