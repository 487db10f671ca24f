"""The work that loops cost, to compile and to run, is counted."""

import numpy as np
import onnx
import pytest

from onnxkiln.prims import kiln
from support.elaboration import assert_same, elaborate, prepare, text_model
from support.peers import onnx_runtime

APPENDING = """
g (int64 n, float[N,2] x) => (seq(float[]) y, float[N,2] sum, int64[] steps) <int64[1] one = {1}> {
    start = SequenceConstruct (x)
    y, sum, steps = Loop (n, "", start, x) <body = b (int64 i, bool c, seq(float[]) s, float[N,2] v)
            => (bool again, seq(float[]) t, float[N,2] w, int64 row) {
        again = Identity (c)
        row = Identity (i)
        w = Add (v, x)
        %s
    }>
}"""
STEADY = "u = SequenceInsert (s, w)  m = ReduceSum <keepdims = 0> (w)  t = SequenceInsert (u, m)"
VARYING = "k = Reshape (i, one)  z = ConstantOfShape (k)  t = SequenceInsert (s, z)"


@pytest.mark.parametrize("body", [STEADY, VARYING], ids=["steady", "varying"])
def test_a_loop_appends_to_a_sequence(body):
    model = onnx.parser.parse_model(text_model(APPENDING % body))
    session, ours = onnx_runtime(model.SerializeToString()), prepare(model)
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    for n in map(np.array, (0, 1, 4)):
        assert_same(ours([n, x])[:2], session.run(None, {"n": n, "x": x})[:2])
        assert ours([n, x])[2].tolist() == list(range(n))


def test_appending_copies_each_element_a_fixed_number_of_times(monkeypatch):
    model, compute, made = prepare(text_model(APPENDING % STEADY)), kiln.compute, []

    def counting(*arguments):
        made.append((result := compute(*arguments)).size)
        return result

    def elements_made(steps):
        made.clear()
        model([steps, np.ones((8, 2))])
        return sum(made)

    monkeypatch.setattr(kiln, "compute", counting)
    assert 0 < elements_made(200) <= 2 * elements_made(100)


def nested(depth):
    body = f"w{depth} = Concat <axis = 0> (v{depth}, x)"
    for i in range(depth, 0, -1):
        body = f"""w{i - 1} = Loop (n, "", {f"own{i}"}) <body = b{i} (int64 i{i}, bool c{i}, v{i})
            => (c{i}, w{i}) {{ {body} }}>"""
        body = f"own{i} = Concat <axis = 0> (v{i - 1}, x) {body}"
    return text_model(f"g (int64 n, float[2] x, float[1] v0) => (w0) {{ {body} }}")


def test_nested_loops_whose_values_grow_are_built_a_few_times_only(monkeypatch):
    def primitives_built(depth):
        built.clear()
        assert elaborate(nested(depth)).tensor
        return len(built)

    built, result_type = [], kiln.result_type
    monkeypatch.setattr(kiln, "result_type", lambda *given: built.append(1) or result_type(*given))
    assert primitives_built(12) < 5 * primitives_built(6)
    (grown,) = prepare(nested(3))([2, np.ones(2), np.ones(1)])
    assert grown.shape == (1 + 2 * (1 + 2 + 4 + 8),)
