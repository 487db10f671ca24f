"""Gives attention over a cache a second form, for a run with one query.

Packing keys and values pays for a prompt, but would take longer than one token's products.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from onnxkiln.ir import DType, Function, Op, Region
from onnxkiln.passes.rewrite import Rewriter, Settings
from onnxkiln.prims import Tensor, if_else, kiln
from onnxkiln.prims.index_maps import shape_of
from onnxkiln.prims.tensor import replaced
from onnxkiln.symbolic import Dim, equal

_MOST_OPS = 24  # from the product with the keys to that with the values


def split_single_steps(entry: Function, settings: Settings) -> Function:
    body = entry.body
    if all(op.name != kiln.CACHE for op in body.ops):
        return entry
    return _Splitter(entry).run()


class _Splitter(Rewriter):
    """What a branch needs is built inside it, as it would get a copy of a view from outside."""

    def __init__(self, entry: Function) -> None:
        super().__init__(entry)
        views = _views_of_caches(entry.body)
        self.attentions = _attentions(entry.body, views)
        self.deferred = views.union(*self.attentions.values())
        self.has_one_row = False

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        if op in self.attentions:
            is_step = self.graph.from_dim(equal(shape_of(op.result)[-2], 1), DType.bool)
            return if_else(is_step, partial(self.one_row, op), partial(self.product, op))
        return self.product(op) if op.name == kiln.MATMUL else super().rewrite(op)

    def one_row(self, last: Op) -> Sequence[Tensor]:
        self.has_one_row = True
        result = self.product(last)
        self.has_one_row = False
        return result

    def product(self, op: Op) -> Sequence[Tensor]:
        a, b = (self.new[value] for value in op.operands)
        if self.has_one_row:
            a = a.reshape_unchecked(replaced(a.shape, a.rank - 2, 1))
        return [self.copy(op, [a, b])[0].reshape_unchecked(shape_of(op.result))]


def _views_of_caches(body: Region) -> set[Op]:
    """With the casts and scalings that exporters put between them."""
    found: set[Op] = set()
    for op in body.ops:
        is_scaling = op.name == kiln.MAP and not any(map(shape_of, op.operands[1:]))
        source = op.operands[0].op if op.name in kiln.VIEWS or is_scaling else None
        if source and (source in found or source.attrs.get("in_place")):
            found.add(op)
    return found


def _attentions(body: Region, views: set[Op]) -> dict[Op, set[Op]]:
    """For each product with cached values, the ops that lead to it from one with cached keys."""
    attentions: dict[Op, set[Op]] = {}
    leading: dict[Op | None, set[Op]] = {}
    for op in body.ops:
        before: set[Op] = set().union(*(leading.get(value.op, ()) for value in op.operands))
        if op.name != kiln.MATMUL:
            if before and op.name in kiln.TENSOR_OPS and len(before) < _MOST_OPS:
                leading[op] = before | {op}
            continue
        source, rows = op.operands[1].op, shape_of(op.result)[-2]
        is_cached = source in views or (source is not None and source.attrs.get("in_place"))
        if not is_cached or not isinstance(rows, Dim):
            continue
        firsts = [each for each in before if each.name == kiln.MATMUL]
        if not firsts:
            leading[op] = {op}
        elif all(shape_of(each.result)[-2] == rows for each in firsts):
            attentions[op] = before
    return attentions
