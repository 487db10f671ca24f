"""Lets an output that is an input with some rows added share that input's memory.

`kiln.cache` gives the output's memory with the input's rows in it, which the runtime copies unless
the caller gave both in one buffer. That buffer may have room for more rows, so its capacity is a
size of its own. A scatter then writes the new rows in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnxkiln.ir import DType, Module, Op, Region, TensorType, Value
from onnxkiln.passes.rewrite import Rewriter
from onnxkiln.prims import Graph, Tensor, kiln, scatter
from onnxkiln.prims.folding import constant_of
from onnxkiln.prims.index_maps import shape_of, symbols_of
from onnxkiln.prims.queries import symbols_in, tensor_type
from onnxkiln.prims.tensor import replaced
from onnxkiln.symbolic import Size


@dataclass(frozen=True)
class _Cache:
    """The output starts as `kept` rows of `past` along `axis`, and then zeros."""

    output: int
    past: Value
    axis: int
    kept: Size


def share_caches(module: Module) -> Module:
    sharer = _Sharer(module)
    return sharer.run() if sharer.caches else module


class _Sharer(Rewriter):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        body = module.main.body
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
            self.graph = Graph(Region(), module.main.loc, (each.name for each in taken))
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
        elif self.uses[past] == 1 and (pad := _zeros_after(past)):
            past, axes = pad.operands[0], _changed_axes(pad)
        kept = shape_of(past)
        if op.name == kiln.SCATTER and self.uses[past] == 1 and (cut := _first_part(past)):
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


def _zeros_after(value: Value) -> Op | None:
    op = value.op
    if op is None or op.name != kiln.PAD or set(op.attrs["before"]) != {0}:
        return None
    fill = constant_of(op.operands[1])
    return op if fill is not None and not any(fill.tobytes()) else None


def _first_part(value: Value) -> Op | None:
    op = value.op
    if op is None or op.name != kiln.SLICE:
        return None
    return op if set(op.attrs["starts"]) == {0} and set(op.attrs["steps"]) == {1} else None


def _changed_axes(op: Op) -> set[int]:
    pairs = zip(shape_of(op.operands[0]), shape_of(op.result), strict=True)
    return {axis for axis, (before, after) in enumerate(pairs) if before != after}
