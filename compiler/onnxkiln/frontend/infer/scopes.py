"""The scope in which nodes are walked, and subgraphs as operators receive them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from onnxkiln.diagnostics import Location, ModelError
from onnxkiln.frontend.infer.shared_sizes import SharedSizes
from onnxkiln.frontend.values import Known, Poison, Skipped
from onnxkiln.ir import Attrs, Op, Region, Type, Value
from onnxkiln.ops.registry import Unranked


@dataclass
class Scope:
    """One call of a function; or the main graph, which has no `calls`."""

    opsets: dict[str, int]
    attrs: Attrs = field(default_factory=dict)
    calls: tuple[Location, ...] = ()
    path: tuple[str, ...] = ()
    is_expansion: bool = False  # of a schema's body, whose faults are those of the calling node
    values: dict[Value, Known] = field(default_factory=dict)
    shared_sizes: SharedSizes | None = None  # of the main graph's inputs


class Stopped(Exception):
    """A subgraph gave results that its operator cannot work with."""

    def __init__(self, results: list[Known]) -> None:
        self.poisons = [each for each in results if isinstance(each, Poison)]


@dataclass
class Closure:
    """A region with the values around it: the `Subgraph` of ops/support/subgraphs.py."""

    walk_region: Callable[[Region, Sequence[Known], Scope], list[Known]]
    region: Region
    scope: Scope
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
        return [self.scope.values.get(v) for op in ops for v in op.operands if v not in local]

    def only_appends(self, parameter: int, result: int) -> bool:
        return _appended_result(self.region, self.region.args[parameter]) == result

    def __call__(self, *arguments: Known) -> list[Known]:
        if len(arguments) != len(self.region.args):
            message = f"a subgraph has {len(self.region.args)} inputs, but needs {len(arguments)}"
            raise ModelError("invalid-operands", message)
        self.was_called = True
        shared = self.scope.shared_sizes
        with shared.reading(self.region, self.scope.values) if shared else nullcontext():
            results = self.walk_region(self.region, arguments, self.scope)
        if any(isinstance(each, Poison | Skipped | Unranked) for each in results):
            raise Stopped(results)
        for each in results:
            if each is None:
                raise ModelError("invalid-operands", "an output of a subgraph has no name")
        return results


def _appended_result(region: Region, sequence: Value) -> int | None:
    """The result that `sequence` becomes, if all that the region does with it is to append."""
    users: dict[Value, list[Op]] = {}  # with the uses in an op's regions counted once, as its own
    for op in region.ops:
        captured = {v for inner in op.regions for each in inner.walk() for v in each.operands}
        for value in (*op.operands, *captured):
            users.setdefault(value, []).append(op)
    while len(users.get(sequence, ())) == 1:
        (op,) = users[sequence]
        if op is region.ops[-1]:
            return op.operands.index(sequence)
        place = None
        if op.name == "onnx.If":
            places = {_appended_result(branch, sequence) for branch in op.regions}
            place = places.pop() if len(places) == 1 else None
        elif (op.name, len(op.operands)) in (("onnx.SequenceInsert", 2), ("onnx.Identity", 1)):
            place = 0 if op.operands[0] is sequence else None
        if place is None or place >= len(op.results) or op.attrs.get("onnx.domain"):
            break
        sequence = op.results[place]
    return None
