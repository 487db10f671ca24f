"""A model without nodes, on which ONNX Runtime shows what a session's options would replace.

Its `SessionOptions` take initializers and sizes, and have no way to read them back.
"""

from __future__ import annotations

from onnx import TensorProto, helper

from onnxkiln.basics.outline import UNTOUCHED_DATA, UNTOUCHED_SHAPE, Outline


def probe_model(outline: Outline) -> bytes:
    """Its outputs are the outline's weights, and then the start of each of its data files."""
    inputs = [
        helper.make_tensor_value_info(
            name, TensorProto.UINT8, outline.sizes[name], shape_denotation=denotations
        )
        for name, denotations in outline.denotations.items()
    ]
    tensors = [
        TensorProto(name=name, data_type=TensorProto.UINT8, dims=UNTOUCHED_SHAPE)
        for name in outline.weights
    ]
    for location in outline.data_files:
        tensor = TensorProto(name=f"the file {location}", data_type=TensorProto.UINT8)
        tensor.dims.append(len(UNTOUCHED_DATA))
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)
        tensor.external_data.add(key="length", value=str(len(UNTOUCHED_DATA)))
        tensors.append(tensor)
    # A graph needs an output.
    tensors.append(TensorProto(name="the end", data_type=TensorProto.UINT8, dims=[0]))
    outputs = [helper.make_tensor_value_info(t.name, TensorProto.UINT8, None) for t in tensors]
    graph = helper.make_graph([], "probe", inputs, outputs, tensors)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    content: bytes = model.SerializeToString()
    return content
