"""The routine `tree_scores` in NumPy. runtime/c/trees.c is its twin.

A feature becomes an unsigned key in the same order, so that every test is `key > cut`. `sources`
gives each column of keys: twice a feature, plus 1 if its NaNs count as greatest. Two sibling nodes
share a record of eight words, in which their fields alternate; a node is the index of its first
word. A leaf has the greatest cut, and leads to itself.
"""

from __future__ import annotations

import numpy as np

from onnxkiln.ir import Array

LANES = 8  # walks that advance together; a node names its column times this
CUT, COLUMN, CHILDREN, VOTES, RECORD = range(0, 10, 2)
AGGREGATES = (np.add, np.minimum, np.maximum)
NEUTRALS = (0, np.inf, -np.inf)


def ordered_keys(values: Array) -> Array:
    """Signed integers in the order of the floats; both zeros are 0."""
    bits = values.view(f"i{values.itemsize}")
    return np.where(bits < 0, -(bits & np.iinfo(bits.dtype).max), bits)


def unsigned(keys: Array) -> Array:
    """In the same order."""
    return np.asarray(keys ^ np.iinfo(keys.dtype).min).view(f"u{keys.itemsize}")


def tree_scores(
    x: Array,
    nodes: Array,
    sources: Array,
    roots: Array,
    targets: Array,
    votes: Array,
    *,
    sizes: tuple[int, ...],
    shape: tuple[int, ...],
) -> Array:
    """[rows, scores]. A leaf gives `width` votes, to the scores from its tree's target on."""
    rows, _, _, trees, width, _, aggregate, *_ = sizes
    values, last = x[:, sources >> 1], np.iinfo(nodes.dtype).max
    nans = np.where(sources & 1, nodes.dtype.type(last), nodes.dtype.type(0))
    keys = np.where(np.isnan(values), nans, unsigned(ordered_keys(values)))
    at = np.tile(roots[:trees], (rows, 1))
    while (nodes[at + CUT] != last).any():
        key = np.take_along_axis(keys, nodes[at + COLUMN].astype(np.int64) // LANES, 1)
        at = nodes[at + CHILDREN].astype(np.int64) + (key > nodes[at + CUT])
    scores = np.full(shape, NEUTRALS[aggregate], np.float64)
    for tree, target in enumerate(targets):
        given = votes[nodes[at[:, tree] + VOTES].astype(np.int64)[:, None] + np.arange(width)]
        chosen = scores[:, target : target + width]
        AGGREGATES[aggregate](chosen, given, out=chosen)
    return scores
