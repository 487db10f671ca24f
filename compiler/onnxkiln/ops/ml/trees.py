"""The three operators for tree ensembles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array, DType
from onnxkiln.ops.ml import ml_op
from onnxkiln.ops.ml.scores import as_rows, best_label, both_classes, one_of, transform_scores
from onnxkiln.ops.ml.tree_walk import MEMBER, MODES, Branches, find_leaves, in_blocks
from onnxkiln.prims import Tensor, concat, gather, where

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_COMBINERS: dict[str, tuple[str, np.ufunc, float]] = {
    "AVERAGE": ("add", np.add, 0),
    "SUM": ("add", np.add, 0),
    "MIN": ("min", np.minimum, math.inf),
    "MAX": ("max", np.maximum, -math.inf),
}


@dataclass(frozen=True)
class _Ensemble:
    """The leaf `voters[i]` gives `weights[i]` to `targets[i]`."""

    branches: Branches
    leaf_count: int
    roots: Array
    voters: Array
    targets: Array
    weights: Array
    trees: Array | None = None  # which tree each voter is in, where that is known

    def scores(self, x: Tensor, count: int, aggregate: str) -> Tensor:
        _require_below(self.targets, count, "a target")
        _require_below(self.branches.features, 2**31, "a feature")
        _require(aggregate in _COMBINERS, f"there is no aggregate_function {aggregate!r}")
        fn, combine, neutral = _COMBINERS[aggregate]
        doubles = np.float64 in (x.dtype.numpy, self.branches.thresholds.dtype, self.weights.dtype)
        x = as_rows(x, DType.f64 if doubles else DType.f32)
        groups = self._roots_by_target(count)
        table = np.full((self.leaf_count, count if groups is None else 1), neutral, x.dtype.numpy)
        combine.at(table, (self.voters, self.targets * (groups is None)), self.weights)
        # Most leaves of a classifier vote alike, and sharing them keeps the tables in the cache.
        table, shared = np.unique(table, axis=0, return_inverse=True)
        numbers = np.concatenate([shared, len(table) + np.arange(len(self.branches.modes))])
        if_true, if_false = numbers[self.branches.if_true], numbers[self.branches.if_false]
        branches = replace(self.branches, if_true=if_true, if_false=if_false)
        roots = numbers[self.roots if groups is None else groups.ravel()]

        def combined_votes(rows: Tensor) -> Tensor:
            leaves = find_leaves(rows, branches, len(table), roots)
            if groups is None:
                return gather(x.graph.constant(table), [leaves]).reduce(fn, 0)
            votes = gather(x.graph.constant(table[:, 0]), [leaves])
            return votes.split_axis(0, *groups.shape).reduce(fn, 1).moveaxis(0, 1)

        total = in_blocks(combined_votes, x)
        if fn != "add":
            return where(total.eq(neutral), 0, total)
        return total / len(self.roots) if aggregate == "AVERAGE" else total

    def _roots_by_target(self, count: int) -> Array | None:
        """[targets, trees], if each target has as many trees of its own, as boosting makes them."""
        if self.trees is None or len(self.roots) % count:
            return None
        owners = np.zeros(len(self.roots), np.int64)
        owners[self.trees] = self.targets
        shares = np.bincount(owners, minlength=count)
        if (owners[self.trees] != self.targets).any() or shares.min() != shares.max():
            return None
        groups: Array = self.roots[np.argsort(owners, kind="stable")].reshape(count, -1)
        return groups


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise ModelError("invalid-attribute", message)


def _require_below(indices: Array, limit: Any, what: str) -> None:
    _require(((indices >= 0) & (indices < limit)).all(), f"{what} is out of range")


def _columns(what: str, length: int, *lists: Sequence[int] | Array | None) -> list[Array]:
    """Attributes that run in parallel."""
    columns = [np.array(() if each is None else each, np.int64) for each in lists]
    same = all(column.shape == (length,) for column in columns)
    _require(same, f"the attributes that describe the {what} differ in length")
    return columns


@ml_op("TreeEnsemble", since=5)
def tree_ensemble(
    x: Tensor,
    *,
    aggregate_function: int,
    leaf_targetids: list[int],
    leaf_weights: Array,
    membership_values: Array | None,
    n_targets: int | None,
    nodes_falseleafs: list[int],
    nodes_falsenodeids: list[int],
    nodes_featureids: list[int],
    nodes_missing_value_tracks_true: list[int] | None,
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: list[int],
    nodes_truenodeids: list[int],
    post_transform: int,
    tree_roots: list[int],
) -> Tensor:
    count, leaves = nodes_splits.size, leaf_weights.size

    def numbered(ids: list[int], are_leaves: list[int]) -> Array:
        children, is_leaf = _columns("nodes", count, ids, are_leaves)
        _require_below(children, np.where(is_leaf, leaves, count), "a child")
        return np.where(is_leaf, children, children + leaves)

    nan_is_true = nodes_missing_value_tracks_true or [0] * count
    features, modes, nans = _columns("nodes", count, nodes_featureids, nodes_modes, nan_is_true)
    (targets,), roots = _columns("leaves", leaves, leaf_targetids), np.array(tree_roots, np.int64)
    _require_below(modes, len(MODES), "a mode")
    _require_below(roots, count, "a root")
    _require(0 <= aggregate_function < len(_AGGREGATES), "aggregate_function is out of range")
    _require(0 <= post_transform < len(_TRANSFORMS), "post_transform is out of range")
    listed = np.empty(0) if membership_values is None else membership_values.ravel()
    members = np.split(listed, np.flatnonzero(np.isnan(listed)))
    _require(len(members) >= np.count_nonzero(modes == MEMBER), "membership_values is too short")
    if_true = numbered(nodes_truenodeids, nodes_trueleafs)
    if_false = numbered(nodes_falsenodeids, nodes_falseleafs)
    branches = Branches(features, modes, nodes_splits.ravel(), if_true, if_false, nans, members)
    ensemble = _Ensemble(
        branches, leaves, roots + leaves, np.arange(leaves), targets, leaf_weights.ravel()
    )
    width = n_targets or int(targets.max(initial=0)) + 1
    scores = ensemble.scores(x, width, _AGGREGATES[aggregate_function])
    return transform_scores(scores, _TRANSFORMS[post_transform])


def _read_ensemble(attributes: dict[str, Any], prefix: str) -> _Ensemble:
    """From the older operators, where a node, leaf or not, is named by its tree and its own id."""

    def floats(name: str) -> Array:
        return one_of(name, f32=attributes.get(name), tensor=attributes.get(f"{name}_as_tensor"))

    def columns(what: str, length: int, *names: str) -> list[Array]:
        return _columns(what, length, *(attributes.get(f"{what}_{name}") for name in names))

    thresholds, weights = floats("nodes_values").ravel(), floats(f"{prefix}_weights").ravel()
    trees, ids, features, if_true, if_false = columns(
        "nodes", len(thresholds), "treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"
    )
    voter_trees, voter_ids, targets = columns(prefix, len(weights), "treeids", "nodeids", "ids")
    codes = {"LEAF": -1} | {f"BRANCH_{mode}": code for code, mode in enumerate(MODES[:MEMBER])}
    names = attributes.get("nodes_modes") or ()
    _require(set(names) <= set(codes), f"nodes_modes may hold only {', '.join(codes)}")
    nan_is_true = attributes.get("nodes_missing_value_tracks_true") or [0] * len(ids)
    modes, nans = _columns("nodes", len(ids), [codes[name] for name in names], nan_is_true)

    inner = modes >= 0
    leaves = int(np.count_nonzero(~inner))
    numbers = np.where(inner, leaves + np.cumsum(inner), np.cumsum(~inner)) - 1
    order = np.argsort((trees << 32) + ids)

    def find(in_trees: Array, wanted: Array) -> Array:
        places = np.searchsorted((trees << 32) + ids, (in_trees << 32) + wanted, sorter=order)
        found = order[np.minimum(places, len(order) - 1)]
        exists = (trees[found] == in_trees) & (ids[found] == wanted)
        _require(exists.all(), "a node is referred to that its tree does not have")
        result: Array = numbers[found]
        return result

    if_true, if_false = find(trees[inner], if_true[inner]), find(trees[inner], if_false[inner])
    branches = Branches(
        features[inner], modes[inner], thresholds[inner], if_true, if_false, nans[inner]
    )
    parentless = ~np.isin(numbers, [if_true, if_false])
    tree_ids, firsts = np.unique(trees[parentless], return_index=True)
    _require(len(tree_ids) == len(np.unique(trees)), "the nodes of a tree form a cycle")
    voters = find(voter_trees, voter_ids)
    kept = voters < leaves
    votes = voters[kept], targets[kept], weights[kept], tree_ids.searchsorted(voter_trees[kept])
    return _Ensemble(branches, leaves, numbers[parentless][firsts], *votes)


def _base_values(attributes: dict[str, Any], like: Tensor) -> Tensor:
    values = attributes.get("base_values_as_tensor")
    values = (attributes.get("base_values") or [0]) if values is None else values.ravel()
    return like.graph.constant(values, like.dtype)


@ml_op("TreeEnsembleRegressor")
def tree_ensemble_regressor(
    x: Tensor,
    *,
    aggregate_function: str,
    n_targets: int | None,
    post_transform: str,
    **attributes: Any,
) -> Tensor:
    ensemble = _read_ensemble(attributes, "target")
    width = n_targets or int(ensemble.targets.max(initial=0)) + 1
    scores = ensemble.scores(x, width, aggregate_function)
    scores += _base_values(attributes, scores)
    return transform_scores(scores, post_transform).cast(DType.f32)


@ml_op("TreeEnsembleClassifier")
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: list[int] | None,
    classlabels_strings: list[str] | None,
    post_transform: str,
    **attributes: Any,
) -> tuple[Tensor, Tensor]:
    labels = one_of("class labels", i64=classlabels_int64s, string=classlabels_strings)
    ensemble = _read_ensemble(attributes, "class")
    if len(labels) == 2 and len(np.unique(ensemble.targets)) == 1:
        # Converters score only the second of two classes: by its probability, or by a margin.
        score = replace(ensemble, targets=ensemble.targets * 0).scores(x, 1, "SUM")
        score += _base_values(attributes, score).broadcast_to([2])[int(ensemble.targets[0] > 0)]
        is_probability = post_transform in ("NONE", "PROBIT") and ensemble.weights.min() >= 0
        scores = concat([1 - score, score], 1) if is_probability else both_classes(score)
    else:
        scores = ensemble.scores(x, len(labels), "SUM")
        scores += _base_values(attributes, scores)
    return best_label(scores, labels), transform_scores(scores, post_transform).cast(DType.f32)
