"""The three operators for tree ensembles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array, DType
from onnxkiln.ops.ml import ml_op
from onnxkiln.ops.ml.scores import as_rows, best_label, both_classes, one_of, transform_scores
from onnxkiln.ops.ml.tree_walk import MEMBER, MODES, Branches, Votes, walk_trees
from onnxkiln.prims import Tensor, concat, where
from onnxkiln.prims.tree_routine import AGGREGATES, NEUTRALS

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_COMBINERS: dict[str, np.ufunc] = {
    "AVERAGE": np.add,
    "SUM": np.add,
    "MIN": np.minimum,
    "MAX": np.maximum,
}


@record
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
        _require(0 < count * max(self.leaf_count, 1) < 2**31, f"there cannot be {count} targets")
        _require_below(self.targets, count, "a target")
        _require_below(self.branches.features, 2**31, "a feature")
        _require(aggregate in _COMBINERS, f"there is no aggregate_function {aggregate!r}")
        _require(len(self.roots) > 0, "there are no trees")
        combine = _COMBINERS[aggregate]
        neutral = NEUTRALS[AGGREGATES.index(combine)]
        doubles = np.float64 in (x.dtype.numpy, self.branches.thresholds.dtype, self.weights.dtype)
        x = as_rows(x, DType.f64 if doubles else DType.f32)
        owners = self._target_of_each_tree()
        table = np.full((self.leaf_count, count if owners is None else 1), neutral, np.float64)
        columns = self.targets if owners is None else np.zeros_like(self.targets)
        combine.at(table, (self.voters, columns), self.weights)
        targets = np.zeros(len(self.roots), np.int64) if owners is None else owners
        votes = Votes(table, targets, count, AGGREGATES.index(combine))
        total = walk_trees(x, self.branches, self.roots, votes)
        if combine is not np.add:
            total = where(total.eq(neutral), 0, total)
        return (total / len(self.roots) if aggregate == "AVERAGE" else total).cast(x.dtype)

    def _target_of_each_tree(self) -> Array | None:
        """If each has only one, as boosting makes them."""
        if self.trees is None:
            return None
        owners = np.zeros(len(self.roots), np.int64)
        owners[self.trees] = self.targets
        return owners if (owners[self.trees] == self.targets).all() else None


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
