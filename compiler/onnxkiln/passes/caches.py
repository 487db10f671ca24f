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
        base, shape = op.operands[0], shape_of(op.result)
        axis = op.attrs.get("axis", 0)
        if op.name == kiln.CONCAT and axis == len(shape) - 1 and isinstance(shape[axis], int):
            return None  # a scatter would write it element by element
        if (
            op.name == kiln.SCATTER
            and base.op
            and base.op.name == kiln.PAD
            and self.uses[base] == 1
        ):
            pad = base.op
            grown = [axis for axis, amount in enumerate(pad.attrs["after"]) if amount != 0]
            fill = constant_of(pad.operands[1])
            if (
                len(grown) != 1
                or set(pad.attrs["before"]) != {0}
                or fill is None
                or any(fill.tobytes())
            ):
                return None
            axis, base = grown[0], pad.operands[0]
        kept = shape_of(base)[axis]
        if (
            op.name == kiln.SCATTER
            and (cut := _cut_axis(base)) is not None
            and self.uses[base] == 1
        ):
            if cut != axis and base is not op.operands[0]:
                return None
            assert base.op is not None
            axis, kept, base = cut, shape_of(base)[cut], base.op.operands[0]
        is_number = tensor_type(base).dtype is not DType.string
        return _Cache(position, base, axis, kept) if is_number and self.is_own_input(base) else None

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


def _cut_axis(value: Value) -> int | None:
    """The one axis of which `value` is a first part."""
    op = value.op
    if op is None or op.name != kiln.SLICE:
        return None
    if set(op.attrs["starts"]) != {0} or set(op.attrs["steps"]) != {1}:
        return None
    pairs = zip(shape_of(value), shape_of(op.operands[0]), strict=True)
    cut = [axis for axis, (part, whole) in enumerate(pairs) if part != whole]
    return cut[0] if len(cut) == 1 else None
