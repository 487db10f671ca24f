"""The one walk over a model's nodes. It builds their primitives, and so learns their types."""

from __future__ import annotations

import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnxkiln.diagnostics import Diagnostic, Location, ModelError, Note
from onnxkiln.frontend import declared
from onnxkiln.frontend.definitions import Definition, find_definition, similar_operator
from onnxkiln.frontend.findings import Findings
from onnxkiln.frontend.functions import Library, call_attributes, skeleton
from onnxkiln.frontend.limits import Limits
from onnxkiln.frontend.tracing import Origins
from onnxkiln.frontend.values import Known, Poison, Skipped, describe, type_of
from onnxkiln.ir import Attrs, DType, Function, Op, Region, Type, Value
from onnxkiln.ir.onnx_types import NONE, UNKNOWN
from onnxkiln.ops.registry import Node, Unranked
from onnxkiln.prims import Graph, Tensor
from onnxkiln.symbolic import Size, Symbol

# What an operator raises when it meets operands or attributes that it has no check for.
_UNFORESEEN = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
_DEFAULT_REGIONS = {1: ("body",), 2: ("then_branch", "else_branch")}


@dataclass
class Frame:
    """One call of a function; or the main graph, which has no `calls`."""

    opsets: dict[str, int]
    attrs: Attrs = field(default_factory=dict)
    calls: tuple[Location, ...] = ()
    path: tuple[str, ...] = ()
    is_expansion: bool = False  # of a schema's body, whose faults are those of the calling node
    values: dict[Value, Known] = field(default_factory=dict)


class _Stopped(Exception):
    """A subgraph gave results that its operator cannot work with."""

    def __init__(self, results: list[Known]) -> None:
        self.poisons = [each for each in results if isinstance(each, Poison)]


@dataclass
class _Subgraph:
    walk: Walk
    region: Region
    frame: Frame
    was_called: bool = False

    @property
    def parameters(self) -> Sequence[Type]:
        return [argument.type for argument in self.region.args]

    @property
    def result_count(self) -> int:
        return len(self.region.yielded)

    def captures(self) -> list[Known]:
        ops = list(self.region.walk())
        local = {*self.region.args, *(result for op in ops for result in op.results)}
        return [self.frame.values.get(v) for op in ops for v in op.operands if v not in local]

    def __call__(self, *arguments: Known) -> list[Known]:
        if len(arguments) != len(self.region.args):
            message = f"a subgraph has {len(self.region.args)} inputs, but needs {len(arguments)}"
            raise ModelError("invalid-operands", message)
        self.was_called = True
        results = self.walk.region(self.region, arguments, self.frame)
        if any(each is None for each in results):
            raise ModelError("invalid-operands", "an output of a subgraph has no name")
        if any(isinstance(each, Poison | Skipped | Unranked) for each in results):
            raise _Stopped(results)
        return results


class Walk:
    """`sizes` holds the symbols that a claim may use. Without `needs_ranks`, a result whose rank
    cannot be inferred is no error."""

    def __init__(
        self,
        graph: Graph,
        library: Library,
        limits: Limits,
        sizes: Mapping[Symbol, Size],
        needs_ranks: bool,
        checks_hints: bool,
    ) -> None:
        self.graph, self._library, self._limits, self._sizes = graph, library, limits, sizes
        self._needs_ranks, self._checks_hints = needs_ranks, checks_hints
        self.findings, self.origins = Findings(), Origins()
        self.types: dict[Value, list[Type]] = {}  # from each visit to a value of the main graph
        self._depth = self._inlined = 0

    def claim(self, value: Known, type: Type) -> Known:
        return None if type is NONE else declared.apply_claim(self.graph, value, type, self._sizes)

    def region(self, region: Region, arguments: Sequence[Known], frame: Frame) -> list[Known]:
        loc = self.graph.loc
        self._limits.enforce("max_nesting", self._depth, "the nesting of subgraphs and calls", loc)
        if self._depth:
            self._inlined += len(region.ops)
            self._limits.enforce("max_inlined_nodes", self._inlined, _INLINED, loc)
        self._depth += 1
        try:
            self._define(region.args, arguments, frame)
            for op in region.ops[:-1]:
                if not frame.is_expansion:
                    path = frame.path + op.loc.path
                    self.graph.loc = replace(op.loc, path=path) if frame.path else op.loc
                self._define(op.results, self._visit(op, frame), frame)
        finally:
            self.graph.loc, self._depth = loc, self._depth - 1
        return [frame.values[value] for value in region.yielded]

    def _define(self, values: Sequence[Value], knowns: Sequence[Known], frame: Frame) -> None:
        for value, known in zip(values, knowns, strict=True):
            frame.values[value] = known
            if not frame.calls:
                self.types.setdefault(value, []).append(type_of(known))

    def _visit(self, op: Op, frame: Frame) -> list[Known]:
        if op.name == "onnx.NoValue":
            return [None] * len(op.results)
        operands = [frame.values[value] for value in op.operands]
        if frame.is_expansion:
            return self._results(op, operands, frame)
        try:
            results = self._results(op, operands, frame)
            results = [self.claim(x, v.type) for x, v in zip(results, op.results, strict=True)]
        except ModelError as error:
            return [self._report(error, op, operands, frame)] * len(op.results)
        except _UNFORESEEN as error:
            return [self._report(_explain(error, op), op, operands, frame)] * len(op.results)
        if "onnx.hints" in op.attrs and self._checks_hints and not frame.calls:
            self._compare_hints(op, results)
        return [self.origins.record(each, self.graph.loc, operands) for each in results]

    def _results(self, op: Op, operands: list[Known], frame: Frame) -> list[Known]:
        if op.name == "kiln.invalid":
            raise ModelError(op.attrs["code"], op.attrs["message"], help=op.attrs.get("help"))
        attrs = self._attributes(op, frame)
        if not frame.is_expansion and (function := self._library.find(op)):
            results = self._call(function, op, operands, attrs, frame)
        else:
            results = self._operator(op, operands, attrs, frame)
        named = max((i + 1 for i, v in enumerate(op.results) if v.type is not NONE), default=0)
        if len(results) < named:
            message = f"the node has {named} outputs, but its operator gives {len(results)} here"
            raise ModelError("invalid-operands", message)
        return [*results, *[None] * len(op.results)][: len(op.results)]

    def _attributes(self, op: Op, frame: Frame) -> Attrs:
        attrs = {}
        for name, value in op.attrs.items():
            value = frame.attrs.get(value["ref"]) if isinstance(value, dict) else value
            if value is not None and not name.startswith(("onnx.", "kiln.", "_")):
                attrs[name] = value
        names = op.attrs.get("onnx.regions") or _DEFAULT_REGIONS.get(len(op.regions), ())
        for name, region in zip(names, op.regions, strict=True):
            attrs[name] = _Subgraph(self, region, frame)
        return attrs

    def _call(
        self, function: Function, op: Op, operands: list[Known], attrs: Attrs, frame: Frame
    ) -> list[Known]:
        loc = self.graph.loc
        size = self._inlined + self._library.inlined_size(function)
        self._limits.enforce("max_inlined_nodes", size, _INLINED, loc)
        arguments = self._library.arguments(function, operands)
        opsets = {**frame.opsets, **function.attrs.get("kiln.opsets", {})}
        path = (*loc.path, loc.node or op.name, function.attrs["onnx.name"])
        inner = Frame(opsets, call_attributes(function, attrs), (*frame.calls, loc), path)
        return self.region(function.body, arguments, inner)

    def _operator(self, op: Op, operands: list[Known], attrs: Attrs, frame: Frame) -> list[Known]:
        domain, name = op.attrs.get("onnx.domain", ""), op.name.removeprefix("onnx.")
        opset = op.attrs.get("onnx.opset", frame.opsets.get(domain))
        definition = find_definition(domain, name, opset)
        if definition is None:
            raise _unknown_operator(op, attrs, frame.opsets)
        schema = definition.schema
        schema.check_counts([each is not None for each in operands], len(op.results))
        attrs = schema.complete_attributes(attrs)
        bound = schema.bind_types([type_of(each) for each in operands])
        dtypes = [schema.result_dtype(position, bound) for position in range(len(op.results))]
        poisons = [each for each in operands if isinstance(each, Poison)]
        takes_unranked = definition.operator and definition.operator.accepts_unranked
        unusable = Skipped if takes_unranked else (Skipped, Unranked)

        def build(inputs: list[Known]) -> list[Known]:
            results = self._build(definition, opset, op, inputs, attrs, frame)
            pairs = zip(results, dtypes, strict=False)
            return [x.cast(dtype) if dtype and isinstance(x, Tensor) else x for x, dtype in pairs]

        try:
            if not poisons and not any(isinstance(each, unusable) for each in operands):
                return build(operands)
        except _Stopped as stopped:
            poisons = stopped.poisons
        except ModelError as error:
            if error.code != "unknown-rank" or frame.is_expansion:
                raise
            hints = op.attrs.get("onnx.hints") or [UNKNOWN] * len(op.results)
            types = [
                h if v.type is UNKNOWN else v.type for v, h in zip(op.results, hints, strict=True)
            ]
            with suppress(_Stopped):
                if results := declared.fill_in_rank(self.graph, operands, types, build):
                    return results
            if self._needs_ranks:
                raise
        self._check_skipped_subgraphs(attrs, operands, poisons)
        if poisons:
            return [self.findings.block(self.graph.loc, poisons)] * len(op.results)
        named = DType.from_code(attrs.get("to") or attrs.get("dtype") or 0)
        return [Unranked(self.graph, t) if (t := each or named) else Skipped() for each in dtypes]

    def _build(
        self,
        definition: Definition,
        opset: int,
        op: Op,
        inputs: list[Known],
        attrs: Attrs,
        frame: Frame,
    ) -> list[Known]:
        outputs = tuple(result.type is not NONE for result in op.results)
        if definition.operator is not None:
            schema = definition.schema
            node = Node(self.graph, schema.name, schema.version, outputs, self._note)
            return definition.apply(inputs, attrs, node)
        body = definition.expansion(opset, [type_of(each) for each in inputs], attrs, outputs)
        given = {k: tuple(v) if isinstance(v, list) else v for k, v in attrs.items()}
        opsets = {"": opset, **body.attrs["kiln.opsets"]}
        inner = Frame(opsets, given, (*frame.calls, self.graph.loc), is_expansion=True)
        arguments = [*inputs, *[None] * len(body.body.args)][: len(body.body.args)]
        return self.region(body.body, arguments, inner)

    def _check_skipped_subgraphs(
        self, attrs: Attrs, operands: list[Known], poisons: list[Poison]
    ) -> None:
        """They may hold faults of their own, unless a known condition left them out."""
        first = operands[0] if operands else None
        if isinstance(first, Tensor) and first.const is not None and len(operands) == 1:
            return
        for each in attrs.values():
            if isinstance(each, _Subgraph) and not each.was_called:
                unknown = poisons[0] if poisons else Skipped()
                with self.graph.inside(Region()):
                    self.region(each.region, [unknown] * len(each.region.args), each.frame)

    def _note(self, code: str, message: str) -> None:
        self.findings.add(Diagnostic("note", code, message, self.graph.loc), (code, message))

    def _compare_hints(self, op: Op, results: list[Known]) -> None:
        for hint, result in zip(op.attrs["onnx.hints"], results, strict=False):
            if declared.contradicts(hint, inferred := type_of(result)):
                message = f"the model declares {hint} for a result that is {inferred}"
                help = "the declaration is ignored; infer the model's shapes again to renew it"
                warning = Diagnostic("warning", "stale-type", message, self.graph.loc, help=help)
                self.findings.add(warning, "stale-type")

    def _report(self, error: ModelError, op: Op, operands: list[Known], frame: Frame) -> Poison:
        notes = []
        if operands:
            notes.append(Note(f"operand types: {', '.join(map(describe, operands[:20]))}"))
        notes += self.origins.explain(error, self.graph.loc, operands)
        for call in reversed(frame.calls):
            notes.append(Note(f"in the function {call.op_type}, called by '{call.node}'", call))
        # These are faults of the whole model, or of a definition, wherever they show.
        is_shared = error.code in ("unknown-operator", "invalid-opset", "recursive-function")
        cause = error.message if is_shared else (op, error.message if frame.calls else None)
        return self.findings.add(error.at(self.graph.loc, notes), cause)


_INLINED = "the number of nodes made by inlining and unrolling"


def _unknown_operator(op: Op, attrs: Attrs, opsets: dict[str, int]) -> ModelError:
    domain, name = op.attrs.get("onnx.domain", ""), op.name.removeprefix("onnx.")
    message = f"unknown operator {name}" + (f" of the domain {domain}" if domain else "")
    similar = similar_operator(domain, name)
    help = f"did you mean {similar}? If not, define" if similar else "define"
    help += (
        f" it from other operators, in a file given as `functions`:\n{skeleton(op, attrs, opsets)}"
    )
    return ModelError("unknown-operator", message, help=help)


def _explain(error: Exception, op: Op) -> ModelError:
    place = traceback.extract_tb(error.__traceback__)[-1]
    detail = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}"
    message = f"{op.name.removeprefix('onnx.')} does not fit its operands and attributes"
    return ModelError("invalid-operands", f"{message} ({detail[:200]})")
