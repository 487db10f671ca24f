"""The precisions that are worth trying for each node, from costs alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnxkiln.ir import Op
from onnxkiln.passes.planning.costs import Method
from onnxkiln.passes.planning.products import Planner

_LEAST_GAIN = 0.95  # of the cost of the next more exact one


@dataclass(frozen=True)
class Candidate:
    """A node that has products of f32."""

    name: str
    methods: dict[str, dict[Op, Method]]  # by precision: f32, then ever coarser and cheaper ones
    is_pinned: bool  # to the last of them
    is_nested: bool  # in a branch or a loop, which a sample may not reach

    @property
    def precisions(self) -> list[str]:
        return list(self.methods)

    def cost(self, precision: str) -> float:
        return _cost(self.methods[precision])


def candidates(
    planner: Planner, offered: Sequence[str], pinned: Mapping[str, str]
) -> list[Candidate]:
    """`offered` are the precisions beside f32, the most exact first."""
    outermost, found = set(planner.body.ops), []
    for name, ops in planner.nodes.items():
        methods = {"f32": planner.methods(name, "f32")}
        if name in pinned:
            methods[pinned[name]] = planner.methods(name, pinned[name], insists=True)
        elif not planner.decides_sizes(name):
            for precision in offered:
                rounded = planner.methods(name, precision)
                if _cost(rounded) < _LEAST_GAIN * min(map(_cost, methods.values())):
                    methods[precision] = rounded
        found.append(Candidate(name, methods, name in pinned, not outermost.issuperset(ops)))
    return found


def _cost(methods: Mapping[Op, Method]) -> float:
    return sum(each.cost for each in methods.values())
