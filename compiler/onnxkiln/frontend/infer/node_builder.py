"""The one walk over a model's nodes. It builds their primitives, and so learns their types."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial

from onnxkiln.basics.limits import Limits
from onnxkiln.diagnostics import CompileError, Diagnostic, Location, ModelError
from onnxkiln.frontend.explain import node_messages
from onnxkiln.frontend.explain.error_log import ErrorLog
from onnxkiln.frontend.explain.node_faults import NodeFaults
from onnxkiln.frontend.explain.node_messages import our_fault
from onnxkiln.frontend.explain.size_checks import SizeChecks
from onnxkiln.frontend.explain.size_origins import SizeOrigins
from onnxkiln.frontend.explain.visits import Visits, place_of
from onnxkiln.frontend.infer import declared_types
from onnxkiln.frontend.infer.fourier_phase import true_phase
from onnxkiln.frontend.infer.functions import Library, call_attributes
from onnxkiln.frontend.infer.misfit_branches import MAY_MISFIT, without_misfit_branch
from onnxkiln.frontend.infer.rank_variants import build_forked
from onnxkiln.frontend.infer.scopes import Closure, Scope, Stopped
from onnxkiln.frontend.schemas.definitions import Definition, find_definition
from onnxkiln.frontend.values import Known, Poison, Skipped, type_of
from onnxkiln.ir import Attrs, DType, Function, Op, Region, Type, Value
from onnxkiln.ir.onnx_types import NONE, POISON, conflict
from onnxkiln.ops.registry import Node, Unranked
from onnxkiln.ops.support.continuity import is_discontinuous
from onnxkiln.ops.support.sequence_values import NothingToRead
from onnxkiln.prims import Graph, Tensor
from onnxkiln.symbolic import Size, Symbol

_DEFAULT_REGIONS = {1: ("body",), 2: ("then_branch", "else_branch")}
_INLINED = "the number of nodes made by inlining and unrolling"


class NodeBuilder:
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
        visits: Visits | None = None,
        learned: Collection[Op] = (),
    ) -> None:
        self._visits, self._learned = visits, learned
        self.graph, self._library, self._limits, self._sizes = graph, library, limits, sizes
        self._needs_ranks, self._checks_hints = needs_ranks, checks_hints
        self.origins = SizeOrigins()
        self.faults = NodeFaults(graph, self.origins, checks_hints)
        checks = SizeChecks(sizes.keys())
        graph.on_check = lambda condition, error: checks.judge(
            condition, error, graph.loc, self.log
        )
        self._open_ifs: list[Op] = []
        self.ifs_around: dict[Location, list[Op]] = {}  # for each faulty node
        self.types: dict[Value, list[Type]] = {}  # from each visit to a value
        self._depth = self.inlined = 0

    @property
    def log(self) -> ErrorLog:
        return self.faults.log

    def claim(self, value: Known, type: Type) -> Known:
        return (
            None
            if type is NONE
            else declared_types.apply_claim(self.graph, value, type, self._sizes)
        )

    def region(self, region: Region, arguments: Sequence[Known], scope: Scope) -> list[Known]:
        loc = self.graph.loc
        self._limits.enforce("max_nesting", self._depth, "the nesting of subgraphs and calls", loc)
        if self._depth:
            self.inlined += len(region.ops)
            self._limits.enforce("max_inlined_nodes", self.inlined, _INLINED, loc)
        self._depth += 1
        try:
            self._define(region.args, arguments, scope)
            for op in region.ops[:-1]:
                if not scope.is_expansion:
                    path = scope.path + op.loc.path
                    self.graph.loc = replace(op.loc, path=path) if scope.path else op.loc
                self._define(op.results, self._visit(op, scope), scope)
        finally:
            self.graph.loc, self._depth = loc, self._depth - 1
        return [scope.values[value] for value in region.yielded]

    def _define(self, values: Sequence[Value], knowns: Sequence[Known], scope: Scope) -> None:
        for value, known in zip(values, knowns, strict=True):
            scope.values[value] = known
            if not scope.is_expansion:
                is_guess = known is not None and self.faults.follows_fault(value)
                self.types.setdefault(value, []).append(POISON if is_guess else type_of(known))
                if self._visits:
                    calls = tuple(map(place_of, scope.calls))
                    self._visits.types[value, calls].append(type_of(known))

    def _visit(self, op: Op, scope: Scope) -> list[Known]:
        if op.name == "onnx.NoValue":
            return [None] * len(op.results)
        operands = [scope.values[value] for value in op.operands]
        if scope.is_expansion:
            return self._results(op, operands, scope)
        operands = self.faults.inherit(op, operands)
        self._open_ifs += [op] if op.name == "onnx.If" else []
        try:
            if MAY_MISFIT in op.attrs:
                operands = without_misfit_branch(
                    op, operands, partial(self._errors_in, scope), self.log
                )
            results = self._results(op, operands, scope)
            results = [self.claim(x, v.type) for x, v in zip(results, op.results, strict=True)]
            results = self._with_hints(op, results, scope) if "onnx.hints" in op.attrs else results
        except (CompileError, MemoryError, OSError):
            raise  # a limit, or the machine: neither is this node's fault
        except Exception as raised:
            if isinstance(raised, NothingToRead) and self._depth > 1:
                raise
            error = raised if isinstance(raised, ModelError) else our_fault(raised, op)
            self.ifs_around[self.graph.loc] = [each for each in self._open_ifs if each is not op]
            self._record_failure(op, operands, scope)
            rebuild = None if op.regions else partial(self._rebuild, op, scope)
            return list(self.faults.report(error, op, operands, scope, rebuild))
        finally:
            if op.name == "onnx.If":
                self._open_ifs.pop()
        return [self.origins.record(each, self.graph.loc, operands) for each in results]

    def _record_failure(self, op: Op, operands: list[Known], scope: Scope) -> None:
        """The error quotes its operands' types, so they are shown even after an earlier fault."""
        for value, known in zip(op.operands, operands, strict=True):
            if isinstance(known, Tensor) and self.types[value][-1] is POISON:
                self.types[value][-1] = known.type
        if self._visits:
            self._visits.failures.add((op, tuple(map(place_of, scope.calls))))

    @contextmanager
    def _trial(self) -> Iterator[ErrorLog]:
        """What is built or reported inside is thrown away."""
        faults, self.faults = self.faults, NodeFaults(self.graph, self.origins, False)
        visits, self._visits = self._visits, None
        try:
            with self.graph.inside(Region()):
                yield self.log
        finally:
            self.faults, self._visits = faults, visits

    def _errors_in(self, scope: Scope, branch: Region) -> list[Diagnostic]:
        with self._trial() as log, suppress(NothingToRead):
            self.region(branch, [Skipped()] * len(branch.args), scope)
        return [each for each in log.diagnostics() if each.severity == "error"]

    def _rebuild(self, op: Op, scope: Scope, operands: list[Known]) -> list[Known]:
        with self._trial():
            try:
                return self._results(op, operands, scope)
            except (CompileError, MemoryError, OSError, ModelError):
                raise
            except Exception as raised:  # an operator need not cope with every size being open
                raise our_fault(raised, op) from raised

    def _results(self, op: Op, operands: list[Known], scope: Scope) -> list[Known]:
        if op.name == "kiln.invalid":
            raise ModelError(op.attrs["code"], op.attrs["message"], help=op.attrs.get("help"))
        if phase := true_phase(op, scope.values):
            return [phase]
        attrs = self._attributes(op, operands, scope)
        if not scope.is_expansion and (function := self._library.find(op)):
            results = self._call(function, op, operands, attrs, scope)
        else:
            results = self._operator(op, operands, attrs, scope)
        if op in self._learned and isinstance(weight := results[0], Tensor):
            name = "/".join((*self.graph.loc.path, *(op.loc.names or [op.loc.node or ""])))
            results = [self.graph.learned(name, weight.array)]
        named = max((i + 1 for i, v in enumerate(op.results) if v.type is not NONE), default=0)
        if len(results) < named:
            message = f"the node has {named} outputs, but its operator gives {len(results)} here"
            raise ModelError("invalid-operands", message)
        return [*results, *[None] * len(op.results)][: len(op.results)]

    def _attributes(self, op: Op, operands: list[Known], scope: Scope) -> Attrs:
        def walk_subgraph(region: Region, arguments: Sequence[Known], scope: Scope) -> list[Known]:
            fed = zip(arguments, [*operands, *[None] * len(arguments)], strict=False)
            traced = [self.origins.enter(each, self.graph.loc, source) for each, source in fed]
            return self.region(region, traced, scope)

        attrs = {}
        for name, value in op.attrs.items():
            value = scope.attrs.get(value["ref"]) if isinstance(value, dict) else value
            if value is not None and not name.startswith(("onnx.", "kiln.", "_")):
                attrs[name] = value
        names = op.attrs.get("onnx.regions") or _DEFAULT_REGIONS.get(len(op.regions), ())
        for name, region in zip(names, op.regions, strict=True):
            attrs[name] = Closure(walk_subgraph, region, scope)
        return attrs

    def _call(
        self, function: Function, op: Op, operands: list[Known], attrs: Attrs, scope: Scope
    ) -> list[Known]:
        loc = self.graph.loc
        size = self.inlined + self._library.inlined_size(function)
        self._limits.enforce("max_inlined_nodes", size, _INLINED, loc)
        arguments = self._library.arguments(function, operands)
        opsets = {**scope.opsets, **function.attrs.get("kiln.opsets", {})}
        path = (*loc.path, loc.node or op.name, function.attrs["onnx.name"])
        inner = Scope(opsets, call_attributes(function, attrs), (*scope.calls, loc), path)
        return self.region(function.body, arguments, inner)

    def _operator(self, op: Op, operands: list[Known], attrs: Attrs, scope: Scope) -> list[Known]:
        domain, name = op.attrs.get("onnx.domain", ""), op.name.removeprefix("onnx.")
        opset = op.attrs.get("onnx.opset", scope.opsets.get(domain))
        definition = find_definition(domain, name, opset)
        if definition is None:
            raise node_messages.unknown_operator(op, attrs, scope.opsets, self._library)
        schema = definition.schema
        schema.check_counts([each is not None for each in operands], len(op.results))
        attrs = schema.complete_attributes(attrs)
        bound = schema.bind_types([type_of(each) for each in operands])
        dtypes = [schema.result_dtype(position, bound) for position in range(len(op.results))]
        poisons = [each for each in operands if isinstance(each, Poison)]

        def build(inputs: list[Known]) -> list[Known]:
            is_exact = is_discontinuous(name, dtypes)
            with self.graph.unrounded.withheld() if is_exact else nullcontext():
                results = self._build(definition, opset or 1, op, inputs, attrs, scope)
            pairs = zip(results, dtypes, strict=False)
            return [x.stored_as(to) if to and isinstance(x, Tensor) else x for x, to in pairs]

        try:
            if not poisons and definition.can_build(operands, attrs):
                return build_forked(build, operands)
        except Stopped as stopped:
            poisons = stopped.poisons
        except ModelError as error:
            if error.code != "unknown-rank" or scope.is_expansion:
                raise
            with suppress(Stopped):
                if results := declared_types.fill_in_rank(self.graph, operands, op, build):
                    return results
            if self._needs_ranks:
                raise
        self._check_skipped_subgraphs(op, attrs, operands, poisons)
        if poisons:
            return [self.log.block(self.graph.loc, poisons)] * len(op.results)
        named = DType.from_code(attrs.get("to") or attrs.get("dtype") or 0)
        return [Unranked(self.graph, t) if (t := each or named) else Skipped() for each in dtypes]

    def _build(
        self,
        definition: Definition,
        opset: int,
        op: Op,
        inputs: list[Known],
        attrs: Attrs,
        scope: Scope,
    ) -> list[Known]:
        outputs = tuple(result.type is not NONE for result in op.results)
        if definition.operator is not None:
            schema = definition.schema
            node = Node(self.graph, schema.name, schema.version, outputs, self._note)
            return definition.apply(inputs, attrs, node)
        body = definition.expansion(opset, [type_of(each) for each in inputs], attrs, outputs)
        given = {k: tuple(v) if isinstance(v, list) else v for k, v in attrs.items()}
        opsets = {"": opset, **body.attrs["kiln.opsets"]}
        inner = Scope(opsets, given, (*scope.calls, self.graph.loc), is_expansion=True)
        arguments = [*inputs, *[None] * len(body.body.args)][: len(body.body.args)]
        return self.region(body.body, arguments, inner)

    def _check_skipped_subgraphs(
        self, op: Op, attrs: Attrs, operands: list[Known], poisons: list[Poison]
    ) -> None:
        """They may hold faults of their own, unless a known condition left them out."""
        first = operands[0] if operands else None
        if isinstance(first, Tensor) and first.const is not None and len(operands) == 1:
            return
        for each in attrs.values():
            if isinstance(each, Closure) and not each.was_called:
                arguments: list[Known] = [poisons[0] if poisons else Skipped()]
                arguments *= len(each.region.args)
                if op.name == "onnx.Loop" and len(operands) == len(arguments):
                    # The first iteration sees the carried values as they go in.
                    arguments[2:] = map(_if_settled, operands[2:], arguments[2:])
                with self.graph.inside(Region()):
                    self.region(each.region, arguments, each.scope)

    def _note(self, code: str, message: str) -> None:
        self.log.add(Diagnostic("note", code, message, self.graph.loc), (code, message))

    def _with_hints(self, op: Op, results: list[Known], scope: Scope) -> list[Known]:
        hints = op.attrs["onnx.hints"]
        results = list(map(declared_types.choose_rank, results, hints))
        for hint, inferred in zip(hints, map(type_of, results), strict=True):
            is_stale = inferred is not NONE and conflict(hint, inferred)
            if is_stale and self._checks_hints and not scope.calls:
                self.faults.trusts_hints = False
                self.log.add(node_messages.stale_hint(hint, inferred, self.graph.loc), "hints")
        return results


def _if_settled(value: Known, otherwise: Known) -> Known:
    """An empty value is bound to grow, and what later iterations do with it may fail at first."""
    return value if isinstance(value, Tensor) and 0 not in value.shape else otherwise
