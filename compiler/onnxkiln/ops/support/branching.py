"""Branches over values of any kind, including tensors whose rank depends on the branch taken.

PyTorch exports `squeeze` of a dynamic axis as such an If. Both versions of the tensor are kept,
and each later node is built once for each, until the ranks agree again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onnxkiln.diagnostics import Location, ModelError
from onnxkiln.ir import Region
from onnxkiln.ops.support.sequence_values import Data, Layout, joint_layout, layout_of
from onnxkiln.prims import Tensor, if_else
from onnxkiln.prims.control import bound_symbols
from onnxkiln.symbolic import Symbol, free_symbols, size_max


@dataclass(frozen=True, eq=False)
class Forked:
    """`then` where `condition` holds, else `otherwise`. The one that does not apply is a dummy."""

    condition: Tensor
    then: Tensor
    otherwise: Tensor
    origin: Location  # the If

    def assume(self, holds: bool, reason: str) -> Tensor:
        message = f"If '{self.origin.node}' must take its {'then' if holds else 'else'} branch"
        self.condition.graph.require(self.condition.eq(holds), f"{message} {reason}")
        return self.then if holds else self.otherwise

    def error(self, where: str) -> ModelError:
        message = f"the branches of If '{self.origin.node}' lead to different ranks {where}"
        return ModelError("unknown-rank", f"{message}: {self.then} or {self.otherwise}")


Outcome: TypeAlias = Data | Forked


@dataclass(frozen=True)
class Branch:
    """Built but not yet finished, as its results' layouts depend on the other branch too."""

    region: Region
    values: list[Data]

    @staticmethod
    def build(condition: Tensor, make: Callable[[], Sequence[Outcome]]) -> Branch:
        with condition.graph.inside(Region()) as region:
            return Branch(region, settled(make(), "inside another branch"))


def settled(values: Sequence[Outcome], where: str) -> list[Data]:
    for value in values:
        if isinstance(value, Forked):
            raise value.error(where)
    return [value for value in values if not isinstance(value, Forked)]


def join(
    condition: Tensor, then: Branch, otherwise: Branch, origin: Location | None = None
) -> list[Outcome]:
    """With `origin`, this continues the fork made there. Then different static sizes stay apart
    too, so that the `Shape` of a forked tensor still has a known length."""
    graph = condition.graph
    local = bound_symbols(then.region) | bound_symbols(otherwise.region)
    layouts: list[Layout | None] = []
    pairs = list(zip(then.values, otherwise.values, strict=True))
    for a, b in pairs:
        is_forked = isinstance(a, Tensor) and isinstance(b, Tensor) and _differ(a, b, bool(origin))
        layouts.append(None if is_forked else joint_layout(layout_of(a), b, a))

    def finish(branch: Branch, side: int) -> list[Tensor]:
        graph.region.ops.extend(branch.region.ops)
        tensors = []
        for layout, pair in zip(layouts, pairs, strict=True):
            if layout is not None:
                tensors += layout.flatten(pair[side])
            else:
                tensors += [_real_or_dummy(x, i == side, local) for i, x in enumerate(pair)]
        return tensors

    results = iter(if_else(condition, lambda: finish(then, 0), lambda: finish(otherwise, 1)))
    return [
        Forked(condition, next(results), next(results), origin or graph.loc)
        if layout is None
        else layout.rebuild(results)
        for layout in layouts
    ]


def _differ(a: Tensor, b: Tensor, in_size_too: bool) -> bool:
    if a.dtype is not b.dtype or a.rank != b.rank:
        return a.dtype is b.dtype
    sizes = zip(a.shape, b.shape, strict=True)
    is_list = in_size_too and a.rank == 1 and a.dtype.is_integer
    return is_list and any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in sizes)


def _real_or_dummy(x: Data, is_real: bool, local: set[Symbol]) -> Tensor:
    assert isinstance(x, Tensor)
    shape = [0 if free_symbols(size) & local else size_max(size, 0) for size in x.shape]
    return x if is_real else x.graph.full(shape, "" if x.dtype.kind == "string" else 0, x.dtype)
