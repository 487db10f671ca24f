"""The frame of every pass on primitives: build a new function through a map of values."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace

from onnxkiln.basics.records import record
from onnxkiln.ir import Function, Op, Region, TensorType, Value
from onnxkiln.prims import Graph, Tensor, kiln
from onnxkiln.prims.queries import symbols_in, tensor_type
from onnxkiln.symbolic import Symbol
from onnxkiln.target import Target


@record
class Settings:
    target: Target
    precision: str
    plan: Mapping[str, str] = field(default_factory=dict)  # precisions, by node
    entries: Sequence[Function] = ()  # all the module's, which share their weights
    activations: Mapping[str, str] = field(default_factory=dict)  # of a plan's nodes in i8


class Rewriter:
    """Copies an entry. A pass overrides `rewrite` and leaves what it cannot handle to `copy`."""

    def __init__(self, entry: Function) -> None:
        self.entry = entry
        self.graph = Graph(Region(), entry.loc)
        self.new: dict[Value, Tensor] = _OnDemand(self)
        self.deferred: Collection[Op] = ()  # rewritten only where their results are asked for
        self.uses = Counter(value for op in entry.body.walk() for value in op.operands)

    def run(self) -> Function:
        return with_body(self.entry, self.rewrite_region(self.entry.body))

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        """The new values of `op`'s results."""
        return self.copy(op, [self.new[value] for value in op.operands])

    def convert_type(self, type: TensorType) -> TensorType:
        """The new type of a region's argument, or of a result of a control op."""
        return type

    def copy(self, op: Op, operands: Sequence[Tensor]) -> Sequence[Tensor]:
        if op.name in kiln.TENSOR_OPS:
            return [self.graph.emit(op.name, operands, **op.attrs)]
        regions = [self.rewrite_region(region) for region in op.regions]
        self.graph.loc = op.loc
        types = [self.convert_type(tensor_type(result)) for result in op.results]
        copied = self.graph.create(op.name, [t.value for t in operands], types, op.attrs, regions)
        return [self.graph.tensor(result) for result in copied.results]

    def rewrite_region(self, region: Region) -> Region:
        with self.graph.inside(Region()) as new_region:
            for argument in region.args:
                type = self.convert_type(tensor_type(argument))
                self.new[argument] = self.graph.argument(type.dtype, type.shape)
            for op in region.ops:
                if op not in self.deferred:
                    self.graph.loc = op.loc
                    self.new.update(zip(op.results, self.rewrite(op), strict=True))
        return new_region


class _OnDemand(dict[Value, Tensor]):
    """Keeps what it makes apart for each region, as one cannot see another's values."""

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = weakref.proxy(rewriter)
        self._made: dict[tuple[int, Value], Tensor] = {}

    def __missing__(self, value: Value) -> Tensor:
        assert value.op is not None and value.op in self._rewriter.deferred
        graph = self._rewriter.graph
        if (key := (id(graph.region), value)) not in self._made:
            user, graph.loc = graph.loc, value.op.loc
            (self._made[key],) = self._rewriter.rewrite(value.op)
            graph.loc = user
        return self._made[key]


def simplify(entry: Function, settings: Settings) -> Function:
    """Building each op again folds, shares and drops what it can."""
    return Rewriter(entry).run()


def with_body(entry: Function, body: Region) -> Function:
    """Without the dead ops of `body`."""
    remove_dead_ops(body)
    return replace(entry, body=body)


def remove_dead_ops(region: Region, live: set[Value | Symbol] | None = None) -> None:
    """Drops, in place, the ops whose results and symbols are unused. Checks always stay."""
    live = set() if live is None else live
    kept: list[Op] = []
    for op in reversed(region.ops):
        defined = (*op.results, *(size.atom for size in op.attrs.get("binds", ())))
        if kept and op.name != kiln.CHECK and live.isdisjoint(defined):
            continue
        kept.append(op)
        live.update(op.operands, symbols_in(op))
        for inner in op.regions:
            remove_dead_ops(inner, live)
    region.ops[:] = reversed(kept)
