"""KV caches: lets an output that is an input with some rows added share that input's memory.

`kiln.cache` gives the output's memory with the input's rows in it, which the runtime copies unless
the caller gave both in one buffer. That buffer may have room for more rows, so its capacity is a
size of its own. A scatter then writes the new rows in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from onnxkiln.basics.records import record
from onnxkiln.ir import DType, Function, Op, Region, TensorType, Value
from onnxkiln.passes.rewrite import Rewriter, Settings
from onnxkiln.prims import Graph, Tensor, kiln, scatter
from onnxkiln.prims.constants import constant_of
from onnxkiln.prims.index_maps import shape_of, symbols_of
from onnxkiln.prims.patterns import ANY, CONSTANT, made_by, matches
from onnxkiln.prims.queries import symbols_in, tensor_type
from onnxkiln.prims.tensor import replaced
from onnxkiln.symbolic import Size


@record
class _Cache:
    """The output starts as `kept` rows of `past` along `axis`, and then zeros."""

    output: int
    past: Value
    axis: int
    kept: Size


def share_caches(entry: Function, settings: Settings) -> Function:
    sharer = _Sharer(entry)
    return sharer.run() if sharer.caches else entry


class _Sharer(Rewriter):
    def __init__(self, entry: Function) -> None:
        super().__init__(entry)
        body = entry.body
        self.caches: dict[Op, _Cache] = {}
        for position, value in enumerate(body.yielded):
            if (
                value.op
                and value.op not in self.caches
                and (cache := self.find(position, value.op))
            ):
                self.caches[value.op] = cache
        if self.caches:
            taken = symbols_of(*body.args).union(*map(symbols_in, body.walk()))
            self.graph = Graph(Region(), entry.loc, (each.name for each in taken))
        self.presents: dict[int, Tensor] = {}

    def find(self, position: int, op: Op) -> _Cache | None:
        if op.name not in (kiln.CONCAT, kiln.SCATTER) or op.attrs.get("in_place"):
            return None
        past, axes = op.operands[0], set()
        if op.name == kiln.CONCAT:
            *outer, last = shape_of(op.result)
            if op.attrs["axis"] == len(outer) and isinstance(last, int):
                return None  # a scatter would write it element by element
            axes.add(op.attrs["axis"])
        elif self.uses[past] == 1 and matches(_ZEROS_AFTER, past) and (pad := past.op):
            past, axes = pad.operands[0], _changed_axes(pad)
        kept = shape_of(past)
        is_cut = op.name == kiln.SCATTER and self.uses[past] == 1 and matches(_FIRST_PART, past)
        if is_cut and (cut := past.op):
            past, axes = cut.operands[0], axes | _changed_axes(cut)
        if len(axes) > 1 or tensor_type(past).dtype is DType.string or not self.is_own_input(past):
            return None
        axis = min(axes, default=0)
        return _Cache(position, past, axis, kept[axis])

    def is_own_input(self, value: Value) -> bool:
        """Nothing else may read it, as it need not be dense and may change."""
        if value.op is not None and value.op.name == kiln.RESHAPE and self.uses[value] == 1:
            return self.is_own_input(value.op.operands[0])
        return value.op is None and self.uses[value] == 1

    def rewrite(self, op: Op) -> Sequence[Tensor]:
        if op in self.caches:
            return [self.update(op, self.caches[op])]
        if op.name == "func.return":
            results = [self.presents.get(i) or self.new[v] for i, v in enumerate(op.operands)]
            return self.copy(op, results)
        return super().rewrite(op)

    def update(self, op: Op, cache: _Cache) -> Tensor:
        graph, axis, past = self.graph, cache.axis, self.new[cache.past]
        length = shape_of(op.result)[axis]
        grows = op.name == kiln.CONCAT or cache.past is not op.operands[0]
        binds = (graph.new_symbol(),) if grows and axis > 0 else ()
        type = TensorType(past.dtype, replaced(past.shape, axis, binds[0] if binds else length))
        attrs = {"output": cache.output, "axis": axis, "kept": cache.kept, "length": length}
        opened = graph.create(kiln.CACHE, [past.value], [type], {**attrs, "binds": binds})
        stored, others = graph.tensor(opened.result), [self.new[v] for v in op.operands[1:]]
        if op.name == kiln.SCATTER:
            stored = graph.emit(kiln.SCATTER, [stored, *others], **op.attrs, in_place=True)
        else:
            start = cache.kept
            for rows in others:
                *outer, places = (graph.iota(rows.shape[i], i, axis + 1) for i in range(axis + 1))
                stored = scatter(stored, [*outer, places + start], rows, in_place=True)
                start += rows.shape[axis]
        self.presents[cache.output] = graph.emit(kiln.PRESENT, [stored], axis=axis, length=length)
        return stored.slice(axis, 0, length)


def _has_only(value: Value, **attrs: int) -> bool:
    """Whether each of these attributes has just that number, on all axes."""
    return value.op is not None and all(set(value.op.attrs[k]) == {n} for k, n in attrs.items())


_ZERO_BITS = CONSTANT.where(lambda fill: not any(np.asarray(constant_of(fill)).tobytes()))
_ZEROS_AFTER = made_by(kiln.PAD, ANY, _ZERO_BITS).where(partial(_has_only, before=0))
_FIRST_PART = made_by(kiln.SLICE).where(partial(_has_only, starts=0, steps=1))


def _changed_axes(op: Op) -> set[int]:
    pairs = zip(shape_of(op.operands[0]), shape_of(op.result), strict=True)
    return {axis for axis, (before, after) in enumerate(pairs) if before != after}
