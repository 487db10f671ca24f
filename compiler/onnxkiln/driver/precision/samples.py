"""The samples of `precision=auto`: those that it chooses on, and those that it checks on."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from onnxkiln.diagnostics import CompileError, Diagnostic
from onnxkiln.reports.deviation import deviation
from onnxkiln.reports.given_inputs import Sample

LEAST_SAMPLES = 4
_MOST_CHOSEN_ON = 16  # each trial runs them all, and a check runs the rest only once
_ALIKE = 1e-3
_ADVICE = (
    f"give `inputs`: {LEAST_SAMPLES} or more samples of real data that differ, and better 32, "
    "as a folder or a zip of .npz files"
)


def split_samples(samples: Iterable[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Each half is spread over all of them, as they may come sorted by class or by length."""
    given = list(samples)
    distinct = list({_digest(each): each for each in reversed(given)}.values())[::-1]
    if given[1:] and all(_are_alike(each, distinct[0]) for each in distinct):
        raise unusable(f"all {len(given)} samples are alike, so they show the error of only one")
    if len(distinct) < LEAST_SAMPLES:
        count = f"{len(distinct)} distinct" if len(distinct) < len(given) else len(given)
        raise unusable(f"there are too few samples ({count}) to choose on some and check on others")
    step = max(2, -(-len(distinct) // _MOST_CHOSEN_ON))
    return distinct[::step], [each for number, each in enumerate(distinct) if number % step]


def unusable(problem: str, help: str = _ADVICE) -> CompileError:
    message = f"`precision=auto` cannot measure the error: {problem}"
    return CompileError([Diagnostic("error", "unusable-samples", message, help=help)])


def arrays_in(values: Iterable[Any]) -> Iterator[Any]:
    """Each value is an array, a sequence of them, or an absent optional."""
    for value in values:
        if value is not None:
            yield from value if isinstance(value, list) else [value]


def _digest(sample: Sample) -> bytes:
    digest = hashlib.sha256()
    for name, value in sorted(sample.inputs.items()):
        for array in map(np.asarray, arrays_in([value])):
            digest.update(repr((name, array.shape)).encode())
            is_text = array.dtype == object
            digest.update(repr(array.tolist()).encode() if is_text else array.tobytes())
    return digest.digest()


def _are_alike(a: Sample, b: Sample) -> bool:
    return a.inputs.keys() == b.inputs.keys() and all(
        deviation(value, b.inputs[name]) < _ALIKE for name, value in a.inputs.items()
    )
