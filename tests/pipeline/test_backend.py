import numpy as np
import onnx
import pytest

from onnxkiln import CompileError, RunError, backend
from support.libraries import model_text


def test_one_prepare_serves_any_inputs():
    text = model_text("g (float[N] x, int64[2] to) => (float[?, ?] y) { y = Reshape(x, to) }")
    prepared = backend.prepare(onnx.parser.parse_model(text.decode()), rtol=1e-3)
    x = np.arange(6, dtype=np.float32)
    assert prepared.run([x, np.array([2, -1])])[0].shape == (2, 3)
    assert prepared.run({"to": np.array([4, 1]), "x": x[:4]})["y"].shape == (4, 1)
    with pytest.raises(RunError, match="takes 2 inputs, but got 3"):
        prepared.run([x, x, x])


def test_run_node():
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    (y,) = backend.run_node(node, [np.arange(4, dtype=np.int32), np.int32(2)])
    assert y.tolist() == [0, 1, 2, 2]


def test_devices():
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    with pytest.raises(ValueError, match="CUDA"):
        backend.prepare(onnx.ModelProto(), "CUDA")


def test_no_keyword_that_could_change_a_result_is_ignored():
    model = onnx.parser.parse_model(
        model_text("g (float[1] x) => (y) { t = Neg(x) y = Abs(t) }").decode()
    )
    with pytest.raises(CompileError, match="number of nodes"):
        backend.prepare(model, max_nodes=1)
    for keywords, message in [
        ({"presicion": "strict"}, "did you mean"),
        ({"emit": "asm"}, "`emit`"),
    ]:
        with pytest.raises(ValueError, match=message):
            backend.prepare(model, **keywords)
