"""`InferenceSession`, beside ONNX Runtime's."""

import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnxkiln
from onnxkiln import api
from support.libraries import model_text, run_program

CLASSIFIER = """classify (float[N, 2] x, string[?] words)
    => (string[N] label, seq(map(string, float[])) maps, int64[?] codes) {
    label, scores = ai.onnx.ml.LinearClassifier<classlabels_strings = ["cat", "grün"],
        coefficients = [1.0, 2.0, -1.0, 0.5], intercepts = [0.0, 1.0]>(x)
    maps = ai.onnx.ml.ZipMap<classlabels_strings = ["cat", "grün"]>(scores)
    codes = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "b"], values_int64s = [1, 2]>(words)
}"""
FEEDS = {"x": np.float32([[1, 2], [-3, 0]]), "words": np.array(["b", "?", "a"], object)}
ONES = {"x": np.ones(2, np.float32)}


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setattr("onnxkiln.library_cache.cache_folder", lambda: folder)
        yield folder


@pytest.fixture
def compiles(monkeypatch):
    calls, compile = [], api.compile
    monkeypatch.setattr(api, "compile", lambda *a, **k: calls.append(k) or compile(*a, **k))
    return calls


@pytest.fixture(scope="module")
def model():
    model = onnx.parser.parse_model(model_text(CLASSIFIER).decode())
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "about it", "about its graph"
    onnx.helper.set_model_props(model, {"names": '{0: "cat"}\nü', "empty": ""})
    return model.SerializeToString()


@pytest.fixture(scope="module")
def sessions(model):
    providers = ["CUDAExecutionProvider", ("CPUExecutionProvider", {})]
    ours = onnxkiln.InferenceSession(model, providers=providers)
    return ours, onnxruntime.InferenceSession(model)


def save_scaling(path, factor):
    text = model_text("g (float[2] x) => (float[2] y) { y = Mul(x, k) }")
    model = onnx.parser.parse_model(text.decode())
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([factor] * 2), "k"))
    path.with_name("k.bin").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="k.bin", size_threshold=0)
    return path


@pytest.mark.parametrize("names", [None, [], ["maps"], ["codes", "label", "codes"]])
def test_outputs(sessions, names):
    ours, theirs = (session.run(names, FEEDS) for session in sessions)
    for actual, expected in zip(ours, theirs, strict=True):
        assert type(actual) is type(expected)
        assert_array_equal(actual, expected, strict=True)  # every score is exact in binary


def test_descriptions(sessions):
    def described(session):
        ports = [*session.get_inputs(), *session.get_outputs()]
        meta = session.get_modelmeta()
        facts = {name: getattr(meta, name) for name in dir(meta) if name[0] != "_"}
        return [(port.name, port.type, port.shape) for port in ports], facts

    ours, theirs = sessions
    assert described(ours) == described(theirs)
    assert ours.get_providers() == ["CPUExecutionProvider"]


def test_mistakes(sessions, model):
    ours, _ = sessions
    with pytest.raises(ValueError, match="input 'words' is missing"):
        ours.run(None, {"x": FEEDS["x"]})
    with pytest.raises(onnxkiln.RunError, match="no output 'map'; its outputs: 'label'"):
        ours.run(["map"], FEEDS)
    with pytest.raises(onnxkiln.RunError, match="'x' is float64"):
        ours.run(None, {**FEEDS, "x": np.ones((1, 2))})
    with pytest.raises(ValueError, match="presicion"):
        onnxkiln.InferenceSession(model, presicion="strict")
    with pytest.raises(onnxkiln.CompileError, match="not an ONNX model"):
        onnxkiln.InferenceSession(b"hello")


@pytest.mark.parametrize("kind", [onnxruntime.SessionOptions, onnxkiln.SessionOptions])
def test_threads_come_from_the_options(model, kind):
    options = kind()
    options.intra_op_num_threads = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    assert onnxkiln.InferenceSession(model, options)._model._threads == 3


def test_what_is_compiled_already(model, sessions, tmp_path, compiles):
    artifact = onnxkiln.compile(model, target="host")
    path = artifact.save(tmp_path / "model.so")
    for source in (artifact, path, path.read_bytes()):
        session = onnxkiln.InferenceSession(source)
        assert session.run(["maps"], FEEDS) == sessions[1].run(["maps"], FEEDS)
    assert len(compiles) == 1
    script = "import sys, onnxkiln; onnxkiln.InferenceSession('model.so'); print(*sys.modules)"
    assert not {"onnx", "pydantic"} & {
        *run_program(sys.executable, "-c", script, cwd=tmp_path).split()
    }


def test_a_model_is_compiled_again_only_if_it_must_be(tmp_path, compiles, cache):
    def result(**options):
        return onnxkiln.InferenceSession(path, **options).run(None, ONES)[0][0], len(compiles)

    path = save_scaling(tmp_path / "model.onnx", 2)
    assert [result(), result()] == [(2, 1), (2, 1)]
    save_scaling(path, 3)  # only its external data differs
    assert [result(), result(), result(precision="strict")] == [(3, 2), (3, 2), (3, 3)]
    (stale := cache / "models" / "stale").mkdir()
    os.utime(stale, (0, 0))
    for library in cache.glob("models/*/*.so"):
        library.write_bytes(library.read_bytes()[:5000])
    assert [result(), result()] == [(3, 4), (3, 4)]
    assert not stale.exists()


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    path = save_scaling(tmp_path / "model.onnx", 5)
    monkeypatch.setattr("onnxkiln.library_cache.cache_folder", lambda: path)
    assert onnxkiln.InferenceSession(path).run(["y"], ONES)[0].tolist() == [5, 5]


def test_a_real_client_with_only_its_session_swapped(monkeypatch, compiles):
    import magika

    root = Path(__file__).parents[2]
    files = [root / "docs/screenshot.png", root / "README.md", root / "Makefile", Path(__file__)]
    theirs = magika.Magika().identify_paths(files)
    monkeypatch.setattr(onnxruntime, "InferenceSession", onnxkiln.InferenceSession)
    ours = magika.Magika().identify_paths(files)
    assert len(compiles) == 1
    assert [each.output.label for each in ours] == ["png", "markdown", "makefile", "python"]
    assert_allclose([each.score for each in ours], [each.score for each in theirs], atol=1e-4)


@pytest.mark.parametrize("kind", ["strings", "int64s"])
def test_a_large_vocabulary(kind):
    numbers = np.random.default_rng(0).permutation(300) * 7 - 1000
    keys, sought = numbers[:200], numbers[100:]
    if kind == "strings":
        keys, sought = (np.char.mod("wört %d", each).astype(object) for each in (keys, sought))
    attributes = {
        f"keys_{kind}": keys.tolist(),
        "values_strings": [f"wört {n}" for n in numbers[:-201:-1]],
    }
    graph = f"g ({kind[:-1]}[N] x) => (string[N] y) {{ y = ai.onnx.ml.LabelEncoder(x) }}"
    model = onnx.parser.parse_model(model_text(graph).decode())
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(*a) for a in attributes.items())
    ours, theirs = (
        each.InferenceSession(model.SerializeToString()).run(None, {"x": sought})
        for each in (onnxkiln, onnxruntime)
    )
    assert_array_equal(ours, theirs)
