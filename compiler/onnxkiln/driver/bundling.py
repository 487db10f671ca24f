"""Makes the bundle or wheel of a linked library, without loading it or the compiler."""

from __future__ import annotations

from pathlib import Path

from onnxkiln.linking.bundle import write_bundle
from onnxkiln.linking.stored_description import read_description
from onnxkiln.linking.wheel import write_wheel


def pack_library(
    emit: str, library: Path, model_file: str, output: Path, weights: Path | None = None
) -> bool:
    """Takes a library of any release. False if the file is none, or cannot have this `emit`."""
    description = read_description(library)
    if description is None or (emit == "wheel" and description.target.arch == "wasm32"):
        return False
    if emit == "wheel":
        write_wheel(library, description, model_file, output, weights)
    else:
        write_bundle(library, description, output, weights)
    return True
