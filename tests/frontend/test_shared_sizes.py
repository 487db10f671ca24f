"""Inputs that share a dimension's name must agree on it where a run reads them."""

import numpy as np
import pytest

import onnxkiln
from support.libraries import compile_to, model_text

DECODER = """
g (float[B,S] encoded, float[B,S] keys, float[B,S] values, float[B,1] token, bool later)
    => (float[B,S] y) {
    scale = Neg (token)
    y = If (later) <
        then_branch = t () => (float[B,S] a) { both = Add (keys, values)  a = Mul (both, scale) },
        else_branch = e () => (float[B,S] b) { b = Mul (encoded, scale) }>
}"""


def feeds(later, **shapes):
    shapes = {"encoded": (2, 3), "keys": (2, 3), "values": (2, 3), "token": (2, 1), **shapes}
    arrays = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    return {**arrays, "later": np.array(later)}


@pytest.fixture(scope="module", params=[None, "inferred", "tensor"])
def decoder(request, tmp_path_factory):
    source, path = model_text(DECODER), tmp_path_factory.mktemp("decoder") / "model.so"
    if request.param:
        onnxkiln.compile(source, emit=request.param).save(source := path.with_suffix(".mlir"))
    onnxkiln.compile(source, target="host").save(path)
    return onnxkiln.load(path)


def test_an_input_that_is_not_read_may_have_any_size(decoder):
    assert [port.dims for port in decoder.inputs[:3]] == [("B", "S")] * 3
    (first,) = decoder.run(feeds(False, keys=(0, 0), values=(1, 7)))
    (later,) = decoder.run(feeds(True, encoded=(0, 0)))
    assert (first.tolist(), later.tolist()) == ([[-1] * 3] * 2, [[-2] * 3] * 2)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (
            feeds(True, values=(2, 1)),
            "input 'values' has size 1 on dimension 1, but 'S' is 3, from dimension 1 of input "
            "'keys'; if they may differ, compile with `shape=values:B,?`",
        ),
        (feeds(False, encoded=(1, 3)), "but 'B' is 2, from dimension 0 of input 'token'"),
    ],
)
def test_inputs_that_are_read_must_agree(decoder, inputs, message):
    with pytest.raises(onnxkiln.RunError) as refusal:
        decoder.run(inputs)
    assert message in str(refusal.value)


def test_the_option_that_a_refusal_gives_parts_the_sizes(tmp_path):
    graph = "g (float[N,M,2] a, float[N,M,2] b) => (float[N,M,2] y) { y = Add (a, b) }"
    inputs = {"a": np.ones((3, 4, 2), np.float32), "b": np.ones((3, 1, 2), np.float32)}
    with pytest.raises(onnxkiln.RunError) as refusal:
        onnxkiln.load(compile_to(tmp_path / "tied.so", graph)).run(inputs)
    shape = str(refusal.value).split("`")[1].removeprefix("shape=")
    assert shape == "b:N,?,2"
    parted = onnxkiln.load(compile_to(tmp_path / "parted.so", graph, shape=[shape]))
    assert parted.run(inputs)[0].shape == (3, 4, 2)
