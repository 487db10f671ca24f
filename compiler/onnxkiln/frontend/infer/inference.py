"""One walk over a model's main graph, with given types for its inputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from onnxkiln.basics.limits import Limits
from onnxkiln.basics.records import record
from onnxkiln.diagnostics import CompileError, Diagnostic, ModelError
from onnxkiln.frontend.explain.visits import Visits
from onnxkiln.frontend.infer import inputs_outputs
from onnxkiln.frontend.infer.functions import Library
from onnxkiln.frontend.infer.held_faults import holding_faults
from onnxkiln.frontend.infer.node_builder import NodeBuilder
from onnxkiln.frontend.infer.scopes import Scope
from onnxkiln.frontend.infer.shared_sizes import SharedSizes
from onnxkiln.frontend.values import Known, Poison, Skipped
from onnxkiln.ir import Function, Module, Op, Region, Signature, TensorType, Type, require_constants
from onnxkiln.ir.onnx_types import POISON, UnrankedType, conflict
from onnxkiln.ops.registry import Unranked
from onnxkiln.ops.support.branching import HOLD_FAULTS, merged
from onnxkiln.ops.support.forks import Forked
from onnxkiln.prims import Graph
from onnxkiln.symbolic import Size, Symbol, substitute, symbol


@record
class Setting:
    """A model, with what the options say about its inputs."""

    module: Module
    names: Sequence[str]
    types: Sequence[Type]  # after `shape`
    fixed: Mapping[Symbol, Size]  # by `dim`
    limits: Limits
    decompose: bool
    learned: Collection[Op] = ()  # the constants that a weights file can replace

    @property
    def entry(self) -> Function:
        return self.module.entries[0]


class Inference:
    def __init__(self, setting: Setting, visits: Visits | None = None) -> None:
        self._setting, self._entry = setting, setting.entry
        self.types = inputs_outputs.name_unknown_sizes(
            [self._with_fixed(each) for each in setting.types]
        )
        self.symbols = inputs_outputs.symbols_in(t for t in self.types if isinstance(t, TensorType))
        self._shared = SharedSizes(self._entry.body, setting.names, self.types)
        graph = Graph(Region(), self._entry.loc, (each.name for each in self.symbols))
        graph.unrounded.is_allowed = setting.module.attrs.get("kiln.precision") != "strict"
        library = Library(setting.module.callees, setting.limits)
        sizes = {**{each: symbol(each.name) for each in self.symbols}, **setting.fixed}
        # Stored types are bound to be out of date once an option has changed an input's size.
        given = [argument.type for argument in self._entry.body.args]
        checks_hints = not any(map(conflict, given, setting.types))
        self.builder = NodeBuilder(
            graph,
            library,
            setting.limits,
            sizes,
            setting.decompose,
            checks_hints,
            visits,
            setting.learned,
        )
        self.signature: Signature | None = None
        refusals: list[Diagnostic] = []
        token = HOLD_FAULTS.set(partial(holding_faults, self.builder))
        try:
            self._run()
        except CompileError as error:
            refusals = error.diagnostics
        finally:
            HOLD_FAULTS.reset(token)
        self.diagnostics = self.builder.log.diagnostics() + refusals
        self.errors = [each for each in self.diagnostics if each.severity == "error"]

    def _with_fixed(self, type: Type) -> Type:
        sizes = [substitute(size, self._setting.fixed) for size in inputs_outputs.sizes_in(type)]
        return inputs_outputs.with_sizes(type, sizes) if sizes else type

    def _run(self) -> None:
        setting, builder, body = self._setting, self.builder, self._entry.body
        own_types = list(map(self._shared.own_type, body.args))
        types = [own or type for own, type in zip(own_types, self.types, strict=True)]
        inputs = list(map(self._input, setting.names, types))
        scope = Scope(setting.module.attrs.get("kiln.opsets", {}), shared_sizes=self._shared)
        outputs = builder.region(body, inputs, scope)
        builder.graph.loc = body.ops[-1].loc
        try:
            for position, claim in enumerate(self._entry.attrs.get("onnx.claims", ())):
                outputs[position] = builder.claim(outputs[position], claim)
            if setting.decompose and (not outputs or any(each is None for each in outputs)):
                raise ModelError("invalid-graph", "the graph has no outputs, or one has no name")
        except ModelError as error:
            builder.log.add(error.at(builder.graph.loc))
        names = inputs_outputs.port_names(self._entry, "output", len(outputs))
        outputs = [merged(each) if isinstance(each, Forked) else each for each in outputs]
        describe = partial(
            inputs_outputs.describe, public=self.symbols, declared_as=self._shared.declared_as
        )
        ports = zip(describe(setting.names, inputs), own_types, strict=True)
        self.signature = Signature(
            tuple(replace(port, is_checked_when_read=bool(own)) for port, own in ports),
            describe(names, outputs),
        )
        if setting.decompose and not builder.log.error_count:
            self._finish(outputs)

    def _input(self, name: str, type: Type) -> Known:
        if type is POISON and any(op.name == "kiln.invalid" for op in self._entry.body.ops):
            return Poison(frozenset())  # that op says why
        loc = inputs_outputs.input_location(self._entry, name)
        value = inputs_outputs.add_input(self.builder.graph, type)
        if self._setting.decompose and isinstance(value, Unranked | Skipped):
            error = ModelError("invalid-graph", f"input '{name}' has no type, or an unusable one")
            if isinstance(type, UnrankedType):
                message = f"input '{name}' declares no shape, so its rank is unknown"
                help = f"give a number or a name for each dimension: `shape={name}:SIZE,SIZE,...`"
                error = ModelError("unknown-rank", message, help=help)
            return self.builder.log.add(error.at(loc))
        return self.builder.origins.record(value, loc)

    def _finish(self, outputs: Sequence[Known]) -> None:
        graph, results = self.builder.graph, []
        is_incomplete = any(isinstance(each, Skipped | Unranked) for each in outputs)
        if is_incomplete or any(op.name == "kiln.placeholder" for op in graph.region.walk()):
            require_constants(self._setting.module)
        for output in outputs:
            assert not (output is None or isinstance(output, Poison | Skipped | Unranked))
            try:
                results += [tensor.value for tensor in inputs_outputs.output_parts(output)]
            except ModelError as error:
                self.builder.log.add(error.at(graph.loc))
        graph.create("func.return", results)
