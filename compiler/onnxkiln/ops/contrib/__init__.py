"""The operators that ONNX Runtime's optimiser and quantiser leave in saved models."""

import functools

from onnxkiln.diagnostics import ModelError
from onnxkiln.ops.registry import op

contrib_op = functools.partial(op, domain="com.microsoft")


def refuse(**features: object) -> None:
    """Names inputs and attributes that are not implemented, each with what the node has for it."""
    for name, given in features.items():
        if given:
            raise ModelError("unsupported", f"'{name}' is not supported on this operator")
