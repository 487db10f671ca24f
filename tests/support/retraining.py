"""Small models, each of which can be trained anew."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from support.libraries import model_text

LAYERS = """g (float[n, 40] x) => (float[n, 40] y) {
    ["first"] a = Gemm(x, w1, b1)
    ["scale"] b = Mul(a, gain)
    ["rectify"] c = Relu(b)
    ["second"] y = Gemm(c, w2, b2)
}"""
X = np.random.default_rng(0).standard_normal((5, 40), np.float32)


def with_weights(graph, **weights):
    model = onnx.parser.parse_model(model_text(graph).decode())
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def normal(seed, **shapes):
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def layers(seed, graph=LAYERS, **fixed):
    weights = normal(seed, w1=(40, 40), b1=40, gain=(), w2=(40, 40), b2=40)
    return with_weights(graph, **weights | fixed)


def assert_computes(outputs, model, feeds=None, tolerance=1e-5):
    """As ONNX Runtime does, by the relative L2 error."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for have, want in zip(outputs, session.run(None, feeds or {"x": X}), strict=True):
        have, want = np.asarray(have, np.float64), np.asarray(want, np.float64)
        assert have.shape == want.shape
        assert np.linalg.norm(have - want) <= tolerance * np.linalg.norm(want)


def encoder_and_decoder(seed):
    """As exporters write them: each file has its own copy of the weights that they share."""
    encoder = """g (int64[n] ids) => (float[n, 64] state) {
        e = Gather(table, ids)
        state = MatMul(e, w)
    }"""
    decoder = """g (int64[m] ids, float[m, 64] state) => (float[m, 1100] logits, float[m, 64] h) {
        e = Gather(table, ids)
        s = Add(e, state)
        h = MatMul(s, w)
        head = Transpose(table)
        logits = MatMul(h, head)
    }"""
    weights = normal(seed, table=(1100, 64), w=(64, 64))
    return {
        "encoder": with_weights(encoder, **weights),
        "decoder": with_weights(decoder, **weights),
    }
