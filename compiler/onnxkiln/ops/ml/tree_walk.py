"""Lays decision trees out as the tables that the routine `tree_scores` walks.

Every test becomes `key > cut`; a test for membership becomes a small search tree of those.
prims/tree_routine.py describes the tables.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array, DType
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims import tree_routine as layout
from onnxkiln.symbolic import less

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(len(MODES))


@record
class Branches:
    """The inner nodes of an ensemble. Nodes are numbered with the leaves first, then these."""

    features: Array
    modes: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    members: Sequence[Array] = ()  # for each node whose mode is MEMBER


@record
class Votes:
    """Leaf i gives `table[i]` to the scores from its tree's target on."""

    table: Array
    targets: Array  # for each tree
    score_count: int
    aggregate: int  # an index into the routine's AGGREGATES


def walk_trees(x: Tensor, branches: Branches, roots: Array, votes: Votes) -> Tensor:
    """[rows, scores] in f64, for an f32 or f64 matrix `x`."""
    graph, (leaf_count, width) = x.graph, votes.table.shape
    cuts, sources, children = _as_cuts(branches, leaf_count, x.dtype)
    _require_no_cycle(children, leaf_count, roots)
    if len(cuts) == 0:  # then nothing is read, and the routine still needs a column
        x, sources = graph.full([x.shape[0], 1], 0, x.dtype), np.zeros(1, np.int64)
    sources, columns = np.unique(sources, return_inverse=True)
    last = int(sources.max() >> 1)
    message = "the trees test feature {}, but a row has only {}"
    graph.require(less(last, x.shape[1]), message, last, x.shape[1], culprits=[(x, 1)])

    # Most leaves of a classifier vote alike, and sharing their votes keeps those in the cache.
    table, shared = np.unique(votes.table, axis=0, return_inverse=True)
    # The roots come first, in whole groups of lanes, and then the children of each inner node.
    placed = np.concatenate(
        [np.resize(roots, len(roots) + -len(roots) % layout.LANES), children.ravel()]
    )
    padded_roots = len(placed) - children.size
    places = np.arange(len(placed)) // 2 * layout.RECORD + np.arange(len(placed)) % 2
    is_leaf, inner = placed < leaf_count, placed[placed >= leaf_count] - leaf_count
    nodes = np.zeros(len(placed) // 2 * layout.RECORD, f"u{x.dtype.itemsize}")
    leaves, forks = places[is_leaf], places[~is_leaf]
    nodes[leaves + layout.CUT] = np.iinfo(nodes.dtype).max
    nodes[leaves + layout.CHILDREN] = leaves
    nodes[leaves + layout.VOTES] = shared.ravel()[placed[is_leaf]] * width
    nodes[forks + layout.CUT] = layout.unsigned(cuts)[inner]
    nodes[forks + layout.COLUMN] = columns[inner] * layout.LANES
    nodes[forks + layout.CHILDREN] = places[padded_roots + 2 * inner]

    tables = nodes, sources, places[:padded_roots], votes.targets, table.ravel()
    counts = len(sources), len(roots), width, votes.score_count, votes.aggregate
    return graph.emit(
        kiln.ROUTINE,
        [x, *map(graph.constant, tables)],
        function="tree_scores",
        sizes=(*x.shape, *counts, int(x.dtype is DType.f64), nodes.nbytes),
        dtype=DType.f64,
        shape=(x.shape[0], votes.score_count),
    )


def _as_cuts(branches: Branches, leaf_count: int, dtype: DType) -> tuple[Array, Array, Array]:
    """For each inner node: its cut, its source, and its children for keys up to and above it."""

    def keys_of(values: Array) -> Array:
        return layout.ordered_keys(values.astype(dtype.numpy))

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


def _require_no_cycle(children: Array, leaf_count: int, roots: Array) -> None:
    depth, visited, level = 0, 0, np.unique(roots[roots >= leaf_count]) - leaf_count
    seen = np.zeros(len(children), bool)
    while level.size:
        depth, visited = depth + 1, visited + int((~seen[level]).sum())
        if depth > visited:
            raise ModelError("invalid-attribute", "the nodes of a tree form a cycle")
        seen[level] = True
        below = np.unique(children[level])
        level = below[below >= leaf_count] - leaf_count
