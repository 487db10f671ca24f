"""Models that are odd but in use, on generated code against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from support.elaboration import assert_same, text_model
from support.peers import compiled, onnx_runtime


def agrees(model, **shapes):
    rng = np.random.default_rng(0)
    feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    expected = onnx_runtime(model.SerializeToString()).run(None, feeds)
    assert_same(compiled(model).run(feeds), expected, 1e-4, 1e-5)


def parsed(graph, opset=21):
    return onnx.parser.parse_model(text_model(graph, opset))


# Each step turns `old` into `new`. Spelt out, the last size would have billions of terms.
STEPS = {
    "slices": "new = Slice (old, one, last)",
    "broadcasts": """
        short@ = Concat <axis = 0> (old, empty)
        long@ = Concat <axis = 0> (empty, old, empty)
        new = Max (short@, long@)""",
    "arithmetic": """
        size@ = Shape (old)
        square@ = Mul (size@, size@)
        rest@ = Mod (square@, prime)
        new = Expand (first, rest@)""",
}


@pytest.mark.parametrize("kind", STEPS)
def test_a_long_chain_of_sizes_stays_small(kind):
    step = STEPS[kind].replace("old", "x@").replace("new", "x#")
    steps = (step.replace("@", str(i)).replace("#", str(i + 1)) for i in range(32))
    graph = """
    g (float[N] x0, float[M] empty, float[1] first) => (float[?] x32)
        <int64[1] one = {1}, int64[1] last = {-1}, int64[1] prime = {101}> { STEPS }"""
    agrees(parsed(graph.replace("STEPS", "\n".join(steps))), x0=[70], empty=[0], first=[1])


def test_experimental_operators():
    graph = """
    g (float[N,2,H,W] x) => (float[?,?,?,?] y) <int64[1] one = {1}, int64[1] end = {9}> {
        a = ImageScaler <scale = 0.5, bias = [1.0, -1.0]> (x)
        b = Crop <border = [1, 2, 0, 1]> (a)
        c = Crop <border = [0, 1, 0, 0], scale = [2, 3]> (b)
        d = Affine <alpha = 2.0, beta = 0.5> (c)
        e = ScaledTanh <alpha = 3.0, beta = 0.5> (d)
        f = ParametricSoftplus <alpha = 2.0, beta = 0.5> (e)
        h = ThresholdedRelu (f)
        i = Scale <scale = 3.0> (h)
        y = DynamicSlice (i, one, end)
    }"""
    agrees(parsed(graph, opset=8), x=[3, 2, 7, 6])


def test_sizes_called_none_need_not_agree():
    agrees(parsed("g (float[None,None] x) => (float[?,?] y) { y = Neg (x) }"), x=[2, 3])
