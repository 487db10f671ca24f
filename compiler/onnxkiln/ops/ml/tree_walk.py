"""Walks all rows down all trees at once, without a branch.

Features become integer keys in the same order, so that every test is `key > cut`; a test for
membership becomes a small search tree of those. A table holds a record for each node, with the two
children of a node side by side, and a leaf leads to itself. A level then costs two gathers: the
key, and the next record. The first levels make all of their tests, on whole rows of keys.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array, DType
from onnxkiln.prims import Tensor, gather, repeat, where, while_loop
from onnxkiln.symbolic import ceil_div, less, less_equal, size_max

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(len(MODES))
_DENSE_LEVELS = 3  # beyond this, making every test of a level costs more than its two gathers
# Deeper trees are walked in a loop, a few levels at a time, until all rows have reached leaves.
_UNROLLED_DEPTH = 16
_LEVELS_PER_STEP = 4
# Every tree reads every row, so the rows are taken in blocks that stay in the cache.
_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class Branches:
    """The inner nodes of an ensemble. Nodes are numbered with the leaves first, then these."""

    features: Array
    modes: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    members: Sequence[Array] = ()  # for each node whose mode is MEMBER


def in_blocks(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function`, which maps each row of a matrix to a row, on equal blocks of rows in turn."""
    graph, count = x.graph, x.shape[0]
    if less_equal(count, _BLOCK_ROWS) == 1:
        return function(x)
    blocks = ceil_div(count, _BLOCK_ROWS)
    size = ceil_div(count, size_max(blocks, 1))

    def block(number: Tensor, _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [], [function(gather(x, [graph.iota(size) + number * size]))]

    _, (results,) = repeat(graph, blocks, [], block)
    return results.merge_axes(0).slice(0, 0, count)


def find_leaves(x: Tensor, branches: Branches, leaf_count: int, roots: Array) -> Tensor:
    """[trees, rows]: the leaf at which each row of the f32 or f64 matrix `x` arrives."""
    graph = x.graph
    cuts, sources, children = _as_cuts(branches, leaf_count, x.dtype)
    depth = _depth(children, leaf_count, roots)
    if depth == 0:
        return graph.constant(roots[:, None]).broadcast_to([len(roots), x.shape[0]])
    sources, columns = np.unique(sources, return_inverse=True)
    keys, rows = _feature_keys(x, sources).moveaxis(0, 1), graph.iota(x.shape[0]).cast(DType.i32)

    # A link is where a node's children are, above the column of `keys` that it tests.
    column_bits = (len(sources) - 1).bit_length()
    column_mask = (1 << column_bits) - 1
    places = leaf_count + 2 * np.arange(len(cuts))
    links = np.concatenate([np.arange(leaf_count) << column_bits, places << column_bits | columns])
    cuts = np.concatenate([np.full(leaf_count, np.iinfo(cuts.dtype).max, cuts.dtype), cuts])
    packed = x.dtype is DType.f32 and links.max() < 2**31
    words = [cuts.astype(np.int64) << 32 | links] if packed else [cuts, links]
    slots = np.concatenate([np.arange(leaf_count), children.ravel()])
    tables = [graph.constant(word[slots]) for word in words]

    def link_of(record: list[Tensor]) -> Tensor:
        return record[0].cast(DType.i32) if packed else record[1]

    def descend(record: list[Tensor], levels: int) -> list[Tensor]:
        for _ in range(levels):
            cut, link = (record[0] >> 32).cast(DType.i32) if packed else record[0], link_of(record)
            key = gather(keys, [link & column_mask, rows])
            slot = (link >> column_bits) + (key > cut).cast(link.dtype)
            record = [gather(table, [slot]) for table in tables]
        return record

    def step(record: list[Tensor]) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        record = descend(record, _LEVELS_PER_STEP)
        return (link_of(record) >> column_bits).max() >= leaf_count, record, []

    dense = min(depth, _DENSE_LEVELS)
    tested, reached = _top_levels(roots, children, leaf_count, dense)
    place = _walk_densely(keys, links[tested] & column_mask, cuts[tested])
    if dense == depth:
        return gather(graph.constant(reached.ravel(), DType.i32), [place])
    record = [gather(graph.constant(word[reached.ravel()]), [place]) for word in words]
    if depth <= _UNROLLED_DEPTH:
        record = descend(record, depth - dense)
    else:
        record, _ = while_loop(graph.constant(True), descend(record, _LEVELS_PER_STEP), step)
    return link_of(record) >> column_bits


def _top_levels(roots: Array, children: Array, leaf_count: int, count: int) -> tuple[Array, Array]:
    """For each tree, made complete: the nodes of `count` levels in heap order, and of the next."""
    below = np.concatenate([np.arange(leaf_count).repeat(2).reshape(-1, 2), children])
    levels = [roots[:, None]]
    for _ in range(count):
        levels.append(below[levels[-1]].reshape(len(roots), -1))
    return np.concatenate(levels[:-1], 1), levels[-1]


def _walk_densely(keys: Tensor, columns: Array, cuts: Array) -> Tensor:
    """Which of the nodes beneath the heaps each row reaches, counted across all trees."""
    graph, (trees, nodes) = keys.graph, cuts.shape

    def beneath(node: int) -> Tensor:
        if node >= nodes:
            return graph.constant(node - nodes, DType.i32)
        key = gather(keys, [graph.constant(columns[:, node], DType.i32)])
        return where(key > cuts[:, node, None], beneath(2 * node + 2), beneath(2 * node + 1))

    return beneath(0) + graph.constant(np.arange(trees)[:, None] * (nodes + 1), DType.i32)


def _feature_keys(x: Tensor, sources: Array) -> Tensor:
    """A column for each source: twice a feature, plus 1 if its NaNs count as greatest."""
    features, last = sources >> 1, int(sources.max() >> 1)
    message = "the trees test feature {}, but a row has only {}"
    x.graph.require(less(last, x.shape[1]), message, last, x.shape[1], culprits=[(x, 1)])
    values = gather(x, [x.graph.constant(features)], 1)
    bits = values.bitcast(DType.i32 if x.dtype is DType.f32 else DType.i64)
    limits = np.iinfo(bits.dtype.numpy)
    nans = np.where(sources & 1, limits.max, limits.min).astype(bits.dtype.numpy)
    return where(values.ne(values), nans, where(bits < 0, -(bits & limits.max), bits))


def _as_cuts(branches: Branches, leaf_count: int, dtype: DType) -> tuple[Array, Array, Array]:
    """For each inner node: its cut, its source, and its children for keys up to and above it."""

    def keys_of(values: Array) -> Array:
        bits = values.astype(dtype.numpy).view(f"i{dtype.itemsize}")
        return np.where(bits < 0, -(bits & np.iinfo(bits.dtype).max), bits)

    modes, nan_is_true = branches.modes, branches.nan_is_true != 0
    cuts = keys_of(branches.thresholds) - np.isin(modes, (LT, GTE))
    above_is_true = np.isin(modes, (GTE, GT))
    outcomes = np.stack([branches.if_false, branches.if_true], 1)
    children = np.where(above_is_true[:, None], outcomes, outcomes[:, ::-1])
    sources = 2 * branches.features + (nan_is_true == above_is_true)

    added: list[tuple[int, int, int, int]] = []

    def search(ends: list[int], targets: list[int], source: int) -> int:
        """The node that sends keys up to `ends[i]` to `targets[i]`, and the rest to the last."""
        if not ends:
            return targets[0]
        half = len(ends) // 2
        low = search(ends[:half], targets[: half + 1], source)
        high = search(ends[half + 1 :], targets[half + 1 :], source)
        added.append((ends[half], source, low, high))
        return leaf_count + len(cuts) + len(added) - 1

    sets = iter(branches.members)
    for node in np.flatnonzero((modes >= EQ) | np.isnan(branches.thresholds)):
        members = next(sets) if modes[node] == MEMBER else branches.thresholds[node : node + 1]
        keys = np.unique(keys_of(members[~np.isnan(members)])).tolist()
        outside, inside = outcomes[node, ::-1] if modes[node] == NEQ else outcomes[node]
        ends = [end for key in keys for end in (key - 1, key)]
        targets = [outside, inside] * len(keys) + [outside]
        if (for_nan := outcomes[node, int(nan_is_true[node])]) != outside or not keys:
            ends, targets = [int(np.iinfo(cuts.dtype).min), *ends], [for_nan, *targets]
        search(ends, targets, 2 * branches.features[node])
        cuts[node], sources[node], children[node, 0], children[node, 1] = added.pop()
    extra = np.array(added, np.int64).reshape(-1, 4)
    cuts = np.concatenate([cuts, extra[:, 0].astype(cuts.dtype)])
    return cuts, np.concatenate([sources, extra[:, 1]]), np.concatenate([children, extra[:, 2:]])


def _depth(children: Array, leaf_count: int, roots: Array) -> int:
    depth, visited, level = 0, 0, np.unique(roots[roots >= leaf_count]) - leaf_count
    seen = np.zeros(len(children), bool)
    while level.size:
        depth, visited = depth + 1, visited + int((~seen[level]).sum())
        if depth > visited:
            raise ModelError("invalid-attribute", "the nodes of a tree form a cycle")
        seen[level] = True
        below = np.unique(children[level])
        level = below[below >= leaf_count] - leaf_count
    return depth
