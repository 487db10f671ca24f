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
        uses: dict[Value, list[Op]] = {}
        for op in self.region.walk():
            for value in op.operands:
                uses.setdefault(value, []).append(op)
        value = self.region.args[parameter]
        while len(users := uses.get(value, [])) == 1 and users[0] in self.region.ops:
            (op,) = users
            if op is self.region.ops[-1]:
                return op.operands[result] is value
            is_append = op.name == "onnx.SequenceInsert" and len(op.operands) == 2
            if not (is_append or op.name == "onnx.Identity") or op.attrs.get("onnx.domain"):
                break
            value = op.result
        return False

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
