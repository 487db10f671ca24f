"""Inputs for a library: from a file, or made from a seed."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxkiln.runtime.loader import Model, Port, RunError

# Sizes for the dimensions that vary, in the order that they are tried.
_TRIED_SIZES = (16, 224, 1)


def read_inputs(path: Path) -> dict[str, Any]:
    """The arrays of an .npz file. Raises RunError if it is not one."""
    with open(path, "rb") as file:
        try:
            archive = np.load(file, allow_pickle=False)
            if isinstance(archive, np.lib.npyio.NpzFile):
                return dict(archive)
        except (ValueError, EOFError, zipfile.BadZipFile):
            pass
    raise RunError("the inputs are not an .npz file of arrays, as numpy.savez writes them")


def seeded_inputs(
    model: Model, dim: Mapping[str, int] | None = None, seed: int = 0, size: int = _TRIED_SIZES[0]
) -> dict[str, Any]:
    """A dimension that `dim` does not fix is 1 if it leads some input, and else `size`."""
    sizes = {str(port.dims[0]): 1 for port in model.inputs if port.dims and len(port.dims) > 1}
    sizes.update(dim or {})
    random = np.random.default_rng(seed)
    inputs = {}
    for port in model.inputs:
        dims = (size,) if port.dims is None else port.dims
        shape = [each if isinstance(each, int) else sizes.get(each, size) for each in dims]
        is_sequence = port.kind.endswith("sequence")
        arrays = [_seeded_array(port, shape, random) for _ in range(2 if is_sequence else 1)]
        inputs[port.name] = arrays if is_sequence else arrays[0]
    return inputs


def accepted_inputs(model: Model) -> dict[str, Any]:
    """Seeded inputs of the first size that the model takes. Raises RunError if it takes none."""
    refusals = []
    for size in _TRIED_SIZES:
        try:
            model.run(inputs := seeded_inputs(model, size=size))
        except RunError as refusal:
            refusals.append(refusal)
        else:
            return inputs
    raise refusals[0]


def _seeded_array(port: Port, shape: list[int], random: np.random.Generator) -> Any:
    if port.dtype.kind == "O":
        return np.asarray(random.choice(["", "a", "b"], shape), object)
    if "float" in port.dtype.name:
        return np.asarray(random.standard_normal(shape, np.float32)).astype(port.dtype)
    # 0 and 1 are valid as almost any index or count. A mask of zeros would hide everything.
    least = 1 if "mask" in port.name.lower() else 0
    return np.asarray(random.integers(least, 2, shape)).astype(port.dtype)
