"""A model loaded by us, and by ONNX Runtime."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import onnxkiln


def compiled(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.so")
        onnxkiln.compile(model, **{"target": "host", **options}).save(path)
        return onnxkiln.load(path, threads=2)


def onnx_runtime(content):
    """Without its optimiser, so that each node is computed as the model spells it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(content, options)


def relative_error(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    want = want.astype(np.float64)
    return np.linalg.norm(got - want) / max(np.linalg.norm(want), 1e-30)
