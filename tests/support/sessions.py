"""Small models for sessions."""

import numpy as np
import onnx

from support.libraries import model_text

CLASSIFIER = """classify (float[N, 2] x, string[?] words)
    => (string[N] label, seq(map(string, float[])) maps, int64[?] codes) {
    label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings = ["cat", "grün"],
        coefficients = [1.0, 2.0, -1.0, 0.5], intercepts = [0.0, 1.0]>(x)
    maps = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "grün"]>(scores)
    codes = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b"], values_int64s = [1, 2]>(words)
}"""
ONES = {"x": np.ones(2, np.float32)}
SCALING = "g (float[2] x) => (float[2] y) <float[2] k = {2, 2}> { y = Mul(x, k) }"


def proto_of(graph):
    return onnx.parser.parse_model(model_text(graph).decode())


def binary(graph):
    return proto_of(graph).SerializeToString()


def save_scaling(path, factor):
    """Its weight `k` is external data."""
    model = proto_of(SCALING)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([factor] * 2), "k"))
    path.with_name("k.bin").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="k.bin", size_threshold=0)
    return path


def described(session):
    ports = [*session.get_inputs(), *session.get_outputs()]
    meta = session.get_modelmeta()
    facts = {name: getattr(meta, name) for name in dir(meta) if name[0] != "_"}
    return [(port.name, port.type, port.shape) for port in ports], facts
