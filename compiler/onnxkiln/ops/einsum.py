"""Einsum, as transposes, sums and one matrix product for each further operand."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import element_count
from onnxkiln.ops.registry import op
from onnxkiln.prims import Tensor, align, gather, matmul, same_size

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@record
class _Term:
    """A tensor with a label for each axis. An ellipsis has become the labels ..., ".1", ".0"."""

    tensor: Tensor
    labels: list[str]

    def arranged(self, labels: Sequence[str]) -> Tensor:
        """With its axes in the order of `labels`, and size 1 for those that it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        sizes = dict(zip(self.labels, self.tensor.shape, strict=True))
        return self.tensor.transpose(order).reshape(sizes.get(label, 1) for label in labels)

    def summed_to(self, needed: Collection[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Term(self.tensor.sum(axes), [label for label in self.labels if label in needed])


@op("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    terms, output = _parse(equation, inputs)
    result, *others = map(_take_diagonals, terms)
    while others:
        term = others.pop(0)
        result = _contract(result, term, {*output, *(x for each in others for x in each.labels)})
    return result.summed_to(output).arranged(output)


def _parse(equation: str, inputs: Sequence[Tensor]) -> tuple[list[_Term], list[str]]:
    def fault(reason: str) -> ModelError:
        return ModelError("invalid-attribute", f"the equation {equation!r} {reason}")

    def labels_of(text: str, rank: int | None, hidden: int = 0) -> list[str]:
        if not (match := _TERM.fullmatch(text)):
            raise fault(f"has the malformed term {text!r}")
        head, ellipsis, tail = match.groups()
        hidden = hidden if rank is None else rank - len(head + tail)
        if rank is not None and (hidden < 0 or (hidden and not ellipsis)):
            raise fault(f"has the term {text!r} for an input of rank {rank}")
        middle = [f".{i}" for i in reversed(range(hidden))] if ellipsis else []
        return [*head, *middle, *tail]

    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(inputs):
        raise fault(f"has {len(texts)} terms for {len(inputs)} inputs")
    terms = [_Term(x, labels_of(text, x.rank)) for x, text in zip(inputs, texts, strict=True)]
    used = [label for term in terms for label in term.labels]
    if not arrow:
        right = "..." + "".join(sorted(x for x in used if x.isalpha() and used.count(x) == 1))
    output = labels_of(right, None, len({label for label in used if not label.isalpha()}))
    for label in output:
        if label not in used or output.count(label) > 1:
            raise fault(f"has {label!r} in its output twice, or in none of its inputs")
    return terms, output


def _take_diagonals(term: _Term) -> _Term:
    """Leaves one axis for a label that repeats."""
    x, labels = term.tensor, list(dict.fromkeys(term.labels))
    if labels == term.labels:
        return term
    indices = []
    for axis, label in enumerate(term.labels):
        first = term.labels.index(label)
        same_size(x, first, x, axis, f"the axes labelled {label!r} differ in size: {{}} and {{}}")
        indices.append(x.graph.iota(x.shape[first], labels.index(label), len(labels)))
    return _Term(gather(x, indices), labels)


def _contract(a: _Term, b: _Term, needed: set[str]) -> _Term:
    a, b = a.summed_to({*needed, *b.labels}), b.summed_to({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    order = batch + rows + inner + columns
    left, right = align([a.arranged(order), b.arranged(order)])
    if not inner:
        return _Term(left * right, order)
    first, last = len(batch + rows), len(batch + rows + inner)
    depth = [m if n == 1 else n for m, n in zip(left.shape, right.shape, strict=True)][first:last]
    row_sizes, column_sizes = left.shape[len(batch) : first], right.shape[last:]
    left, right = (
        x.broadcast_to([*x.shape[:first], *depth, *x.shape[last:]]) for x in (left, right)
    )
    product = matmul(
        left.reshape([*left.shape[: len(batch)], element_count(row_sizes), element_count(depth)]),
        right.reshape(
            [*right.shape[: len(batch)], element_count(depth), element_count(column_sizes)]
        ),
    )
    shape = [*product.shape[:-2], *row_sizes, *column_sizes]
    return _Term(product.reshape(shape), batch + rows + columns)
