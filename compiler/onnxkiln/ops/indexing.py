"""Reading and writing at given indices."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.registry import Node, op
from onnxkiln.ops.support.arguments import integer, require_choice, require_rank, with_shape
from onnxkiln.prims import (
    Tensor,
    apply,
    checked_index,
    gather,
    positions_along,
    same_size,
    scatter,
    where,
)
from onnxkiln.prims.folding import sizes_of
from onnxkiln.symbolic import less, less_equal, size_select


@op("Gather")
def take(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = x.axis(axis)
    size = x.shape[axis]
    if indices.size != 1 or sizes_of(indices.value) is None:
        return gather(x, [checked_index(indices, size)], axis)
    (index,) = indices.dims()
    inside = less_equal(-size, index) * less(index, size)
    message = "index {} is out of range for an axis of size {}"
    x.graph.require(inside, message, index, size, code="invalid-value", culprits=[(x, axis)])
    picked = x.slice(axis, size_select(less(index, 0), index + size, index), 1)
    return picked.split_axis(axis, *indices.shape)


def _element_positions(x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    require_rank("the indices", indices, x.rank)
    axis = x.axis(axis)
    for i, (have, most) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if i != axis:
            message = f"dimension {i} of the indices is {{}}, but the data has only {{}}"
            culprits = [(indices, i), (x, i)]
            x.graph.require(less_equal(have, most), message, have, most, culprits=culprits)
    return positions_along(checked_index(indices, x.shape[axis]), axis)


@op("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return gather(x, _element_positions(x, indices, axis))


def _tuple_positions(x: Tensor, indices: Tensor, first: int = 0) -> list[Tensor]:
    """The last axis of `indices` holds positions on the axes of `x` from `first` on."""
    require_rank("the indices", indices, first + 1, or_more=True)
    depth = indices.shape[-1]
    if not isinstance(depth, int):
        message = f"the last size of the indices must be known at compile time, but is {depth}"
        raise ModelError("unknown-rank", message, culprits=[(indices.value, indices.rank - 1)])
    require_rank("the data", x, first + depth, or_more=True)
    return [checked_index(indices[..., i], x.shape[first + i]) for i in range(depth)]


@op("GatherND")
def gather_tuples(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require_choice("batch_dims", batch_dims, range(max(min(x.rank, indices.rank), 1)))
    positions = _tuple_positions(x, indices, batch_dims)
    batches = []
    for axis in range(batch_dims):
        same_size(x, axis, indices, axis, "the data has a batch of {}, but the indices of {}")
        batches.append(x.graph.iota(indices.shape[axis], axis, indices.rank - 1))
    if not positions:
        raise ModelError("shape-mismatch", f"the last size of the indices is 0: {indices}")
    return gather(x, batches + positions)


def _update(x: Tensor, positions: Sequence[Tensor], updates: Tensor, reduction: str) -> Tensor:
    require_choice("reduction", reduction, ("none", "add", "mul", "min", "max", "mean"))
    if reduction == "none":
        return scatter(x, positions, updates)
    if x.dtype is DType.bool:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    if reduction != "mean":
        return scatter(x, positions, updates, reduction)
    one = x.graph.constant(1, DType.i64)
    counts = scatter(one.broadcast_to(x.shape), positions, one, "add")
    if x.dtype.is_float:
        total = scatter(x.cast(DType.f64), positions, updates.cast(DType.f64), "add")
        return total / counts.cast(DType.f64)
    return _floored_mean(x, positions, updates, counts)


def _floored_mean(
    x: Tensor, positions: Sequence[Tensor], updates: Tensor, counts: Tensor
) -> Tensor:
    """Quotients and remainders are summed apart, so that no sum overflows."""
    wide = DType.u64 if x.dtype is DType.u64 else DType.i64
    x, updates, counts = x.cast(wide), updates.cast(wide), counts.cast(wide)
    shares = gather(counts, positions)
    whole, rest = (
        scatter(apply(fn, x, counts), positions, apply(fn, updates, shares), "add")
        for fn in ("div", "rem")
    )
    return whole + rest / counts - (apply("rem", rest, counts) < 0).cast(wide)


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    updates = with_shape("the updates", updates, indices.shape)
    return _update(x, _element_positions(x, indices, axis), updates, reduction)


@op("ScatterND")
def scatter_tuples(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    if indices.rank and not isinstance(indices.shape[-1], int):  # the ranks tell what it must be
        depth = max(x.rank + indices.rank - 1 - updates.rank, 0)
        indices = with_shape("the indices", indices, [*indices.shape[:-1], depth])
    positions = _tuple_positions(x, indices)
    updates = with_shape("the updates", updates, indices.shape[:-1] + x.shape[len(positions) :])
    if positions:
        return _update(x, positions, updates, reduction)
    whole = x.graph.full(indices.shape[:-1], 0, DType.i64)
    return _update(x.unsqueeze(0), [whole], updates, reduction).squeeze(0)


@op("TensorScatter")
def update_cache(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    require_choice("mode", mode, ("linear", "circular"))
    require_rank("the update", update, cache.rank)
    graph, axis = cache.graph, cache.axis(axis)
    if axis == 0:
        raise ModelError("invalid-axis", "axis cannot be the batch axis")
    capacity, length = cache.shape[axis], update.shape[axis]
    update = with_shape(
        "the update", update, [*cache.shape[:axis], length, *cache.shape[axis + 1 :]]
    )
    message = "an update of length {} does not fit a cache of {}"
    graph.require(less_equal(length, capacity), message, length, capacity, culprits=[(cache, axis)])
    *outer, places = (graph.iota(update.shape[i], i, axis + 1) for i in range(axis + 1))
    if starts is not None:
        starts = with_shape("write_indices", starts, cache.shape[:1]).split_axis(
            0, cache.shape[0], *[1] * axis
        )
        fits = starts >= 0 if mode == "circular" else (starts >= 0) & (starts <= capacity - length)
        graph.require(fits, "a write lies outside the cache of {}", capacity, code="invalid-value")
        places = apply("rem", apply("rem", starts, capacity) + places, capacity)
    return scatter(cache, [*outer, places], update)


@op("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int, node: Node) -> Tensor:
    graph, count = indices.graph, indices.graph.as_size(integer(depth, "depth"), "depth")
    values = with_shape("values", values, [2])
    axis = indices.unsqueeze(0).axis(axis)
    indices = indices.cast(DType.i64).unsqueeze(axis)
    if node.version >= 11:
        indices = where(indices < 0, indices + count, indices)
    return where(indices.eq(graph.iota(count, axis, indices.rank)), values[1], values[0])
