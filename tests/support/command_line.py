"""Models and a way to run the command, for the tests of the command line."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import onnxkiln

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "classifier.onnxtxt"
COMMAND = [sys.executable, "-m", "onnxkiln.cli"]
TOKEN = "a-token-for-the-tests"
HEADER = '<ir_version: 10, opset_import: ["" : 21, "my" : 1]>\n'
BROKEN = f"""{HEADER}g (float[batch, 3] a, float[batch, 4] b) => (float[batch, 3] y) {{
    [sum] y = Add(a, b)
}}
"""
POINTS = np.array([[0.1, -0.2], [0.9, 0.4], [-2, 0]], np.float32)


def write_model(path, signature, body):
    path.write_text(f"{HEADER}g {signature} {{\n    {body}\n}}\n")
    return path


def save_example(path, location=None):
    """The example as a binary model, with its weights in the file `location` if there is one."""
    model = onnx.parser.parse_model(EXAMPLE.read_text())
    for tensor in model.graph.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    (path.parent / (location or path.name)).parent.mkdir(parents=True, exist_ok=True)
    external = {"save_as_external_data": True, "location": location, "size_threshold": 0}
    onnx.save(model, path, **(external if location else {}))
    return path


def probabilities_of(points):
    outside = 1 / (1 + np.exp(-8 * (np.abs(points).sum(axis=1) - 1)))
    return np.stack([1 - outside, outside], axis=1)


def assert_is_the_example(library, points=POINTS):
    (got,) = onnxkiln.load(library).run({"points": points})
    np.testing.assert_allclose(got, probabilities_of(points), atol=1e-6)
