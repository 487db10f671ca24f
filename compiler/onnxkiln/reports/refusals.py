"""Tells a library's refusal of its inputs from the machine's lack of memory."""

from __future__ import annotations

from onnxkiln.runtime.loader import RunError


def raise_if_out_of_memory(refusal: RunError) -> None:
    """That is no verdict on the library or on its inputs."""
    if "out of memory: cannot allocate" in str(refusal):
        raise MemoryError(refusal) from None
