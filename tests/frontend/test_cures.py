"""A size is suggested only where the model seems meant for it, not wherever it would compile."""

import numpy as np
import onnx
import pytest

from support.elaboration import only_error, text_model

# Traced with one picture, of 4 by 4 patches.
PATCHES = """g (float[batch, 1, %s] x) => (float[] y) <int64[3] flat = {1, 1, -1}> {
    p = Conv<strides = [4, 4]>(x, w)  f = Reshape(p, flat)  y = Add(f, positions) }"""
FIXED_ROW = PATCHES.replace("1, 1, -1", "1, 1, 16")


def model(graph, **weights):
    proto = onnx.parser.parse_model(text_model(graph))
    for name, shape in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), name))
    return proto


@pytest.mark.parametrize("graph", [PATCHES, FIXED_ROW], ids=["open", "fixed"])
@pytest.mark.parametrize(
    ("sizes", "options", "cure"),
    [
        ("16, 16", {"dim": {"batch": 4}}, ("dim", "batch=1")),
        ("h, w", {"dim": {"batch": 4, "h": 16, "w": 16}}, ("dim", "batch=1")),
        ("h, w", {"shape": {"x": [4, 1, 16, 16]}}, ("shape", "x:1,1,16,16")),
    ],
)
def test_four_pictures_are_not_shrunk_to_pass_for_one(graph, sizes, options, cure):
    error = only_error(model(graph % sizes, w=[1, 1, 4, 4], positions=[16]), **options)
    assert error.options == (cure,)


def test_a_batch_is_not_regrouped_to_fit_a_wrong_picture():
    graph = """g (float[N, 1, h, h] x) => (float[] y) <int64[2] rows = {-1, 25}> {
        f = Reshape(x, rows)  y = MatMul(f, w) }"""
    error = only_error(model(graph, w=[25, 2]), dim={"N": 16, "h": 6})
    assert error.options == (("dim", "h=5"),)


@pytest.mark.parametrize("join", ["Add(x, c)", "Concat<axis = 1>(x, c)"])
@pytest.mark.parametrize("pads", ["1, 1, 1, 1", "2, 2, 2, 2"])
def test_no_size_cures_a_wrong_stride(join, pads):
    graph = f"""g (float[1, 1, 224, 224] image) => (float[] y) {{
        x = MaxPool<kernel_shape = [8, 8], strides = [8, 8]>(image)
        c = Conv<strides = [2, 2], pads = [{pads}]>(x, w)  y = {join} }}"""
    error = only_error(model(graph, w=[1, 1, 3, 3]))
    assert (error.options, error.help) == ((), None)


def test_stored_types_tell_that_the_weight_is_wrong_and_not_the_input():
    graph = "g (float[1, 6] x) => (float[] y) { r = Relu(x)  y = MatMul(r, w) }"
    proto = model(graph, w=[7, 2])
    assert only_error(proto).options == (("shape", "x:1,7"),)
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("r", 1, [1, 6]))
    assert only_error(proto).options == ()
