"""TfIdfVectorizer. The n-grams of its pool form a tree, which all places of a row walk at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array, DType
from onnxkiln.ops.ml.scores import one_of
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import checked_shape, require_choice
from onnxkiln.ops.text.calls import find
from onnxkiln.prims import Tensor, gather, scatter, stack, where
from onnxkiln.symbolic import MAX_SIZE, size_min


def _require(holds: object, message: str) -> None:
    if not holds:
        raise ModelError("invalid-attribute", message)


def _layout(starts: Sequence[int], size: int) -> tuple[Array, Array]:
    """Where each n-gram begins in a pool of `size` tokens, and its length."""
    begins: list[int] = []
    lengths: list[int] = []
    for length, (start, end) in enumerate(zip(starts, [*starts[1:], size], strict=True), 1):
        fits = 0 <= start <= end <= size and (end - start) % length == 0
        _require(fits, f"ngram_counts does not divide the pool into whole {length}-grams")
        begins += range(start, end, length)
        lengths += [length] * ((end - start) // length)
    return np.array(begins, np.int64), np.array(lengths, np.int64)


def _matches(
    tokens: Tensor, pool: Array, begins: Array, lengths: Array, most_skipped: int
) -> Iterator[Tensor]:
    """For each length, the n-gram that begins at each [row, skip, place], or -1.

    Tokens are numbers below `len(pool)`, or -1. An n-gram of length 0 is not looked for.
    """
    graph, width = tokens.graph, tokens.shape[1]
    strides = graph.iota(size_min(min(most_skipped, MAX_SIZE) + 1, width), 0, 2) + 1
    tokens = tokens.pad_axis(1, 0, 1, -1)  # where an index beyond the end is clamped to
    nodes, reached = np.zeros(len(begins), np.int64), graph.constant(0, DType.i64)
    for depth in range(lengths.max()):
        going = np.flatnonzero(lengths > depth)
        steps = nodes[going] * len(pool) + pool[begins[going] + depth]
        edges, nodes[going] = np.unique(steps, return_inverse=True)
        token = gather(tokens, [graph.iota(width, 1, 2) + strides * depth], 1)
        reached = find(where(token < 0, -1, reached * len(pool) + token), edges)
        ending = np.flatnonzero(lengths == depth + 1)
        _require(len(set(nodes[ending])) == len(ending), "the pool has an n-gram twice")
        if len(ending):
            table = np.full(len(edges) + 1, -1, np.int64)
            table[nodes[ending] + 1] = ending
            found = gather(graph.constant(table), [reached + 1])
            yield found if depth else where(strides.eq(1), found, -1)  # one token skips nothing


@op("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int] | None,
    pool_strings: list[str] | None,
    weights: list[float] | None,
) -> Tensor:
    require_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    _require(1 <= min_gram_length <= max_gram_length, "the lengths of n-grams must rise from 1")
    _require(max_skip_count >= 0, "max_skip_count cannot be negative")
    _require(ngram_counts, "ngram_counts cannot be empty")
    _require(min(ngram_indexes, default=-1) >= 0, "ngram_indexes needs positions, from 0 on")
    if x.rank not in (1, 2):
        raise ModelError("shape-mismatch", f"the tokens must be a vector or a matrix, not {x}")
    pool = one_of("pool", i64=pool_int64s, string=pool_strings)
    rows = x.with_rank(2) if x.dtype is DType.string else x.with_rank(2).cast(DType.i64)
    if DType.of(pool) is not rows.dtype:
        raise ModelError("type-mismatch", f"the pool holds {DType.of(pool)}, but the input is {x}")
    begins, lengths = _layout(ngram_counts, len(pool))
    lengths[(lengths < min_gram_length) | (lengths > max_gram_length)] = 0
    listed = len(ngram_indexes)
    _require(not lengths[listed:].any(), "ngram_indexes is shorter than the list of n-grams")
    _require(not weights or len(weights) == listed, "weights and ngram_indexes differ in length")

    graph = x.graph
    shape = checked_shape(graph, [rows.shape[0], max(ngram_indexes) + 1], "a size of the result")
    totals = graph.full(shape, 0, DType.f32)
    if lengths.any():
        vocabulary, numbers = np.unique(pool, return_inverse=True)
        matches = _matches(find(rows, vocabulary), numbers, begins, lengths, max_skip_count)
        found = stack(list(matches), 3)
        columns = gather(graph.constant([-1, *ngram_indexes], DType.i64), [found + 1])
        values = graph.constant(1, DType.f32)
        if weights and mode != "TF":
            values = gather(graph.constant(weights, DType.f32), [found])
        places = [graph.iota(shape[0], 0, 4), columns]
        totals = scatter(totals, places, values, "set" if mode == "IDF" else "add")
    return totals.reshape([*x.shape[:-1], shape[1]])
