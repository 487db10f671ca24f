"""The networks that the onnx package ships without weights."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

_FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"


def light_model(name):
    """The model, and its inputs."""
    model = onnx.load(_FOLDER / f"light_{name}.onnx")
    stored = {tensor.name for tensor in model.graph.initializer}
    (image,) = (port.name for port in model.graph.input if port.name not in stored)
    return model, {image: np.random.default_rng(1).standard_normal((1, 3, 224, 224), np.float32)}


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
