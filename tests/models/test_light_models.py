"""The nine networks that the onnx package ships without weights, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from support.peers import compiled, onnx_runtime, relative_error

FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"
NAMES = (
    *("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50"),
    *("shufflenet", "squeezenet", "vgg19", "zfnet512"),
)


def with_random_weights(model):
    """Uniform weights give the same answer in any layout, and so would hide a wrong one."""
    graph, rng = model.graph, np.random.default_rng(0)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = constants[node.input[0]].tolist()
        weights = rng.random(shape, np.float32)
        fan_in = weights.size // next(size for size in [*shape, 0] if size != 1)
        if fan_in > 1:  # a filter or a matrix, scaled to keep the activations in range
            weights -= 0.5
            weights *= 3 / fan_in**0.5
        else:
            weights = weights * 0.5 + 0.5
        graph.node.remove(node)
        graph.initializer.append(numpy_helper.from_array(weights, node.output[0]))
    model.ir_version = max(model.ir_version, 4)
    last = graph.node[-1]
    if last.op_type == "Softmax":  # which would hide errors in all logits but the greatest
        graph.output.append(onnx.helper.make_empty_tensor_value_info(last.input[0]))
    return model


@pytest.mark.parametrize("weights", ["uniform", "random"])
@pytest.mark.parametrize("name", NAMES)
def test_matches_onnx_runtime(name, weights):
    model = onnx.load(FOLDER / f"light_{name}.onnx")
    stored = {tensor.name for tensor in model.graph.initializer}
    (image,) = (port.name for port in model.graph.input if port.name not in stored)
    feeds = {image: np.random.default_rng(1).standard_normal((1, 3, 224, 224), np.float32)}
    content = (with_random_weights(model) if weights == "random" else model).SerializeToString()
    del model
    expected = onnx_runtime(content).run(None, feeds)
    for got, want in zip(compiled(content).run(feeds), expected, strict=True):
        assert np.isfinite(want).all() and (weights == "uniform" or want.std() > 0)
        assert relative_error(got, want) <= 1e-3
