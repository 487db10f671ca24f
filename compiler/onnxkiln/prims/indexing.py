"""Reading and writing by index tensors, and ordering."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType, element_count
from onnxkiln.prims import kiln
from onnxkiln.prims.functions import where
from onnxkiln.prims.tensor import Tensor, align, unify
from onnxkiln.prims.type_rules import joint_shape
from onnxkiln.symbolic import Size, equal, less, size_max


def checked_index(index: Tensor, size: Size, what: str = "an index") -> Tensor:
    """Requires `-size <= index < size`, and counts negative ones from the end."""
    index = index.cast(DType.i64)
    message = f"{what} is out of range for an axis of size {{}}"
    index.graph.require((index >= -size) & (index < size), message, size, code="invalid-value")
    if isinstance(size, int) and size < 2**31:  # AVX2 has few instructions for 64 bits
        index = index.cast(DType.i32)
    return where(index < 0, index + size, index)


def gather(x: Tensor, indices: Sequence[Tensor], axis: int = 0) -> Tensor:
    """NumPy's `x[:, ..., i, j]` from `axis` on. An index out of range is clamped."""
    axis, indices = x.axis(axis), align(indices)
    if len(indices) == 1 and indices[0].rank == 0 and indices[0].const is not None:
        position = int(indices[0].const)
        if position >= 0 and less(position, x.shape[axis]) == 1:
            return x.slice(axis, position, 1).squeeze(axis)
    available = element_count(x.shape[axis : axis + len(indices)])
    wanted = element_count(joint_shape([index.shape for index in indices]))
    possible = size_max(less(0, available), equal(wanted, 0))
    x.graph.require(possible, "cannot pick elements from an empty axis", code="invalid-value")
    return x.graph.emit(kiln.GATHER, [x, *indices], axis=axis)


def positions_along(index: Tensor, axis: int) -> list[Tensor]:
    """Indices for all axes: `index` on `axis`, and each element's own position on the others."""
    graph, axis = index.graph, index.axis(axis)
    return [index if i == axis else graph.iota(n, i, index.rank) for i, n in enumerate(index.shape)]


def take_along(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return gather(x, positions_along(index, axis))


def scatter(
    x: Tensor, indices: Sequence[Tensor], updates: Tensor, fn: str = "set", **attrs: bool
) -> Tensor:
    """A copy of `x` after `x[i, j] = updates`, in order, or after combining with `fn`.

    An index out of range is skipped.
    """
    indices = align(indices)
    x, updates = unify([x, updates], widen=fn != "set")
    shape = (*joint_shape([index.shape for index in indices]), *x.shape[len(indices) :])
    return x.graph.emit(kiln.SCATTER, [x, updates.broadcast_to(shape), *indices], fn=fn, **attrs)


def nonzero(mask: Tensor) -> Tensor:
    """The flat positions at which the boolean `mask` holds. Their count is a new symbol."""
    graph, flags = mask.graph, mask.reshape([mask.size])
    ones = flags.cast(DType.i64)
    count = graph.as_size(graph.to_dim(ones.sum()), "the number of elements")
    places = where(flags, ones.scan("add", 0) - 1, -1)
    return scatter(graph.full([count], 0, DType.i64), [places], graph.iota(mask.size))


def argmax(x: Tensor, axis: int, *, least: bool = False, last: bool = False) -> Tensor:
    """The axis stays, with size 1. As in NumPy, a NaN wins."""
    axis, x = x.axis(axis), x.widened()
    size = x.shape[axis]
    best = x.reduce("min" if least else "max", axis, keepdims=True)
    hit = x.eq(best) | x.ne(x) if x.dtype.is_float else x.eq(best)
    places = where(hit, x.graph.iota(size, axis, x.rank), -1 if last else size)
    return places.reduce("max" if last else "min", axis, keepdims=True)


def argsort(x: Tensor, axis: int, *, descending: bool = False, count: Size | None = None) -> Tensor:
    """The first `count` (at most all) positions in sorted order. Stable; NaN is the greatest."""
    keys = sort_keys(x).moveaxis(axis, -1)
    count = keys.shape[-1] if count is None else count
    order = x.graph.emit(kiln.SORT, [~keys if descending else keys], count=count)
    return order.moveaxis(-1, axis)


def sort_keys(x: Tensor) -> Tensor:
    """i64s in the same order as the elements of `x`."""
    x = x.widened()
    if x.dtype is DType.string:
        raise ModelError("unsupported", "ordering strings is not supported")
    if not x.dtype.is_float:
        return x.bitcast(DType.i64) ^ -(2**63) if x.dtype is DType.u64 else x.cast(DType.i64)
    bits = abs(x).cast(DType.f64).bitcast(DType.i64)
    return where(x.ne(x), 2**63 - 1, where(x < 0, -bits, bits))
