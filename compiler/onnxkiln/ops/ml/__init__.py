"""The ai.onnx.ml domain: classical machine learning."""

import functools

from onnxkiln.ops.registry import op

ml_op = functools.partial(op, domain="ai.onnx.ml")
