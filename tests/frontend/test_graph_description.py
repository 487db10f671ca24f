"""Which nodes the web page marks for an error, and the sizes that it shows there."""

import numpy as np
import onnx
import pytest

from onnxkiln.ir import print_module
from onnxkiln.reports.graph_description import describe_graph
from support.elaboration import elaborate, text_model

FUNCTIONS = """
<domain: "com.example", opset_import: ["" : 21, "com.example" : 1]>
Block (a, w) => (b) { [inner] b = com.example.Linear(a, w) }
<domain: "com.example", opset_import: ["" : 21]>
Linear (a, w) => (b) { [product] p = MatMul(a, w)  [after] b = Relu(p) }
"""


def model(text, **weights):
    proto = onnx.parser.parse_model(text)
    for name, shape in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), name))
    return proto


def described(proto):
    result = elaborate(proto)
    return describe_graph(result.inferred, result.diagnostics)["nodes"]


def operand_types(nodes, node):
    return [nodes[source]["outputs"][port] for source, port in node["inputs"]]


def failed(nodes):
    return [node for node in nodes if node.get("state") == "failed"]


@pytest.mark.parametrize("names", [("first", "second", "third"), ("call",) * 3])
def test_an_error_in_a_function_marks_its_own_call_and_has_its_sizes(names):
    graph = """g (float[2, 4] x) => (float[] y) {{
        [{}] a = com.example.Block(x, u)
        [{}] b = com.example.Block(a, v)
        [{}] y = com.example.Block(b, w) }}""".format(*names)
    nodes = described(model(text_model(graph) + FUNCTIONS, u=[4, 5], v=[6, 7], w=[7, 3]))
    call, inner, product = failed(nodes)
    assert [node["node"] for node in (call, inner, product)] == [names[1], "inner", "product"]
    assert operand_types(nodes, call) == operand_types(nodes, product) == ["f32[2, 5]", "f32[6, 7]"]
    products = [node["outputs"] for node in nodes if node["node"] == "product"]
    assert (products[0], products[2]) == (["f32[2, 5]"], ["f32[2, 3]"])


def test_of_namesakes_only_the_faulty_one_is_marked():
    graph = """g (float[2, 4] x) => (float[] y) {
        [n] a = MatMul(x, u)  [n] b = MatMul(a, v)  [n] c = Relu(b)  [n] d = MatMul(c, w)
        [n] y = Relu(d) }"""
    nodes = described(model(text_model(graph), u=[4, 5], v=[5, 7], w=[8, 3]))
    assert [node["names"] for node in failed(nodes)] == [["d"]]


def test_a_later_error_shows_the_sizes_that_it_speaks_of():
    graph = """g (float[2, 4] x) => (float[] y) {
        a = MatMul(x, u)  r = Relu(a)  b = MatMul(r, v)  y = MatMul(b, w) }"""
    proto = model(text_model(graph), u=[3, 5], v=[6, 7], w=[8, 3])
    nodes = described(proto)
    firsts = [operand_types(nodes, node)[0] for node in failed(nodes)]
    assert firsts == ["f32[2, 4]", "f32[2, 5]", "f32[2, 7]"]
    dump = print_module(elaborate(proto).inferred)
    assert "(tensor<2x5xf32>, tensor<6x7xf32>)" in dump
    assert len(elaborate(dump).diagnostics) == 3
