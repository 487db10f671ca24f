"""Inputs for a library, made from a seed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnxkiln.linking.likely_inputs import likely_length, likely_sizes
from onnxkiln.runtime.loader import Model, Port, RunError

_UNRANKED_SHAPE = (16,)


def candidate_inputs(
    model: Model, dim: Mapping[str, int] | None = None
) -> Iterator[dict[str, Any]]:
    """Sets of inputs, the likeliest first. `dim` gives some of the sizes."""
    examples = {port["name"]: port.get("example") for port in model._info["inputs"]}
    for is_plain in (True, False):
        for sizes in likely_sizes(model._info, dim or {}):
            yield _seeded_inputs(model.inputs, sizes, examples, is_plain)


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


def _seeded_inputs(
    ports: Sequence[Port], sizes: Mapping[str, int], examples: Mapping[str, Any], is_plain: bool
) -> dict[str, Any]:
    random = np.random.default_rng(0)
    inputs = {}
    for port in ports:
        dims = _UNRANKED_SHAPE if port.dims is None else port.dims
        shape = [each if isinstance(each, int) else sizes[each] for each in dims]
        is_sequence = port.kind.endswith("sequence")
        count = 2 if is_sequence else 1
        arrays = [_seeded_array(port, shape, random, is_plain) for _ in range(count)]
        length = likely_length(port.name, sizes)
        if example := examples[port.name]:
            values = np.array(example, object if port.dtype.kind == "O" else None)
            arrays = [np.resize(values, shape).astype(port.dtype)] * count
        elif is_plain and port.dtype.kind == "i" and length is not None:
            arrays = [np.full(shape, length).astype(port.dtype)] * count
        inputs[port.name] = arrays if is_sequence else arrays[0]
    return inputs


def _seeded_array(port: Port, shape: list[int], random: np.random.Generator, is_plain: bool) -> Any:
    """Those that are not plain are near 1, for a model that takes them as scales or divisors."""
    if port.dtype.kind == "O":
        return np.asarray(random.choice(["", "a", "b"] if is_plain else ["1"], shape), object)
    if "float" in port.dtype.name:
        values = random.standard_normal(shape, np.float32)
        return np.asarray(values if is_plain else 1 + np.tanh(values) / 2).astype(port.dtype)
    # 0 and 1 are valid as almost any index or count. A mask of zeros would hide everything.
    least = 0 if is_plain and "mask" not in port.name.lower() else 1
    return np.asarray(random.integers(least, 2, shape)).astype(port.dtype)
