"""Inputs for a library, made from a seed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnxkiln.linking.likely_inputs import Guess, LikelyInput, likely_inputs
from onnxkiln.linking.stored_description import signature_from_info
from onnxkiln.runtime.loader import Model, Port, RunError


def candidate_inputs(
    model: Model, dim: Mapping[str, int] | None = None
) -> Iterator[dict[str, Any]]:
    """Sets of inputs, the likeliest first. `dim` gives some of the sizes."""
    guesses = list(likely_inputs(signature_from_info(model._info), dim))
    for is_plain in (True, False):
        for guess in guesses:
            yield _seeded_inputs(model.inputs, guess, is_plain)


def first_accepted(model: Model, candidates: Iterable[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Raises RunError if the model takes none of them."""
    refusals = []
    for inputs in candidates:
        try:
            model.run(inputs)
        except RunError as refusal:
            refusals.append(refusal)
        else:
            return inputs
    raise refusals[0]


def _seeded_inputs(ports: Sequence[Port], guess: Guess, is_plain: bool) -> dict[str, Any]:
    random = np.random.default_rng(0)
    inputs = {}
    for port, likely in zip(ports, guess.inputs, strict=True):
        is_sequence = port.kind.endswith("sequence")
        count = 2 if is_sequence else 1
        arrays = [_seeded_array(port, likely, random, is_plain) for _ in range(count)]
        inputs[port.name] = arrays if is_sequence else arrays[0]
    return inputs


def _seeded_array(
    port: Port, likely: LikelyInput, random: np.random.Generator, is_plain: bool
) -> Any:
    """Those that are not plain are near 1, for a model that takes them as scales or divisors."""
    shape, is_text = likely.shape, port.dtype.kind == "O"
    if likely.values and (is_plain or not likely.is_length):
        values = np.array(likely.values, object if is_text else None)
        return np.resize(values, shape).astype(port.dtype)
    if is_text:
        return np.asarray(random.choice(["", "a", "b"] if is_plain else ["1"], shape), object)
    if "float" in port.dtype.name:
        values = random.standard_normal(shape, np.float32)
        return np.asarray(values if is_plain else 1 + np.tanh(values) / 2).astype(port.dtype)
    # 0 and 1 are valid as almost any index or count.
    return np.asarray(random.integers(0 if is_plain else 1, 2, shape)).astype(port.dtype)
