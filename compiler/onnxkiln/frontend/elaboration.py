"""From the `imported` stage to the `inferred` and `tensor` stages, in one walk."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnxkiln.diagnostics import CompileError, Diagnostic, ModelError
from onnxkiln.frontend import declared, ports
from onnxkiln.frontend.functions import Library
from onnxkiln.frontend.limits import Limits
from onnxkiln.frontend.values import Known, Poison, Skipped
from onnxkiln.frontend.walk import Frame, Walk
from onnxkiln.ir import Function, Module, Op, Region, TensorType, Type, Value
from onnxkiln.ir.onnx_types import ANY_SIZE, NONE, POISON, UNKNOWN, UnrankedType
from onnxkiln.ops.registry import Unranked
from onnxkiln.ops.sequence_values import layout_of
from onnxkiln.prims import Graph
from onnxkiln.symbolic import Dim, substitute, symbol


@dataclass(frozen=True)
class Elaboration:
    inferred: Module  # with all that is known, also after errors
    tensor: Module | None
    diagnostics: list[Diagnostic]


def elaborate(
    module: Module,
    *,
    shape: ports.Shapes | None = None,
    dim: Mapping[str, int] | None = None,
    decompose: bool = True,
    limits: Limits | None = None,
) -> Elaboration:
    """Without `decompose` there is no `tensor` stage, and values may stay unranked or elided."""
    limits, main = limits or Limits(), module.main
    names = ports.port_names(main, "input", len(main.body.args))
    types = [argument.type for argument in main.body.args]
    try:
        shaped = ports.apply_shapes(names, types, shape or {})
        fixed = ports.fixed_sizes(types, shaped, dim or {})
    except ModelError as error:
        return Elaboration(_inferred(module, {}, {}), None, [error.at(main.loc)])
    run = _Run(module, names, shaped, fixed, limits, decompose)
    run.walk.trusts_hints = not any(map(declared.contradicts, types, shaped))
    run.start()
    diagnostics = run.walk.findings.diagnostics() + run.refusals
    attrs = {"kiln.signature": run.signature} if run.signature else {}
    inferred = _inferred(module, run.walk.types, attrs)
    if not decompose or any(each.severity == "error" for each in diagnostics):
        return Elaboration(inferred, None, diagnostics)
    function = Function("main_graph", run.walk.graph.region, {}, main.loc)
    tensor = Module([function], {**inferred.attrs, "kiln.stage": "tensor"})
    return Elaboration(inferred, tensor, diagnostics)


class _Run:
    """One walk over the main graph, with the given types for its inputs."""

    def __init__(self, module, names, types, fixed, limits, decompose) -> None:
        self.module, self.names, self.decompose = module, names, decompose
        self.types = ports.name_unknown_sizes(
            [
                ports.with_sizes(type, (substitute(size, fixed) for size in ports.sizes_in(type)))
                if ports.sizes_in(type)
                else type
                for type in types
            ]
        )
        self.public = ports.symbols_in(t for t in self.types if isinstance(t, TensorType))
        graph = Graph(Region(), module.main.loc, (each.name for each in self.public))
        library = Library(module.functions[1:], limits)
        self.walk = Walk(graph, library, limits, needs_ranks=decompose)
        self.walk.sizes = {each: symbol(each.name) for each in self.public} | fixed
        self.refusals: list[Diagnostic] = []
        self.signature = None

    def start(self) -> None:
        main, walk = self.module.main, self.walk
        try:
            inputs = list(map(self._input, self.names, self.types))
            frame = Frame(self.module.attrs.get("kiln.opsets", {}))
            outputs = walk.region(main.body, inputs, frame)
            names = ports.port_names(main, "output", len(outputs))
            self.signature = {
                "inputs": tuple(
                    ports.describe_port(*p, self.public) for p in zip(self.names, inputs)
                ),
                "outputs": tuple(ports.describe_port(*p, self.public) for p in zip(names, outputs)),
            }
            if self.decompose and not walk.findings.error_count:
                tensors = [t.value for each in outputs for t in layout_of(each).flatten(each)]
                walk.graph.create("func.return", tensors)
        except CompileError as refusal:
            self.refusals = refusal.diagnostics

    def _input(self, name: str, type: Type) -> Known:
        value = ports.add_input(self.walk.graph, type)
        if self.decompose and isinstance(value, Unranked | Skipped):
            error = ModelError("unknown-rank", f"input '{name}' has no declared shape")
            return self.walk.findings.add(error.at(ports.input_location(self.module.main, name)))
        return value


def _inferred(module: Module, types: Mapping[Value, Sequence[Type]], attrs: dict) -> Module:
    """A copy of `module` whose main graph has the types that were found."""
    copies: dict[Value, Value] = {}

    def copy(region: Region) -> Region:
        new = Region([Value(_joint_type(types.get(each, [each.type]))) for each in region.args])
        copies.update(zip(region.args, new.args, strict=True))
        for op in region.ops:
            found = [
                NONE if v.type is NONE else _joint_type(types.get(v, [v.type])) for v in op.results
            ]
            kept = {name: attr for name, attr in op.attrs.items() if name != "onnx.hints"}
            operands = [copies[value] for value in op.operands]
            new.ops.append(Op(op.name, operands, found, kept, map(copy, op.regions), op.loc))
            copies.update(zip(op.results, new.ops[-1].results, strict=True))
        return new

    main = module.main
    functions = [Function(main.name, copy(main.body), main.attrs, main.loc), *module.functions[1:]]
    return Module(functions, {**module.attrs, **attrs, "kiln.stage": "inferred"})


def _joint_type(types: Sequence[Type]) -> Type:
    """What holds in every visit to a value in a loop."""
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
