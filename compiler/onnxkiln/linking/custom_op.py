"""What sets apart a library that ONNX Runtime loads as a custom operator."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence

from onnxkiln.linking.parts import Weights

DOMAIN_BYTES = 64  # as in runtime/c/onnxruntime/custom_op.c


class Domain:
    """The operator's domain, which holds a hash of the whole library.

    So several models can share a session's options, and a model never runs another's library.
    Weights are made only once, as they are written, so the name follows them in the library.
    """

    def __init__(self, other_content: Sequence[bytes]) -> None:
        self._digest = hashlib.sha256()
        for each in other_content:
            self._digest.update(each)

    @property
    def name(self) -> str:
        """Final once the library is written."""
        return f"ai.onnxkiln.{self._digest.hexdigest()[:32]}"

    def after(self, weights: Weights, weight_bytes: int) -> Iterator[memoryview]:
        for piece in weights:
            self._digest.update(piece)
            weight_bytes -= piece.nbytes
            yield piece
        yield memoryview(bytes(weight_bytes) + self.name.encode().ljust(DOMAIN_BYTES, b"\0"))
