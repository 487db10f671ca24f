"""`InferenceSession`, beside ONNX Runtime's."""

import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import onnxkiln
from support.libraries import COUNTING, model_text, run_program
from support.sessions import CLASSIFIER, ONES, SCALING, binary, described, proto_of, save_scaling

FEEDS = {"x": np.float32([[1, 2], [-3, 0]]), "words": np.array(["b", "?", "a"], object)}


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


@pytest.mark.parametrize("names", [None, [], ["maps"], ["codes", "label", "codes"]])
def test_outputs(sessions, names):
    ours, theirs = (session.run(names, FEEDS) for session in sessions)
    for actual, expected in zip(ours, theirs, strict=True):
        assert type(actual) is type(expected)
        assert_array_equal(actual, expected, strict=True)  # every score is exact in binary


def test_descriptions(sessions):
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
    with pytest.raises(ValueError, match="no option `presicion`; did you mean `precision`"):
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
    for source in (artifact, path, onnxkiln.load(path)):
        session = onnxkiln.InferenceSession(source)
        assert session.run(["maps"], FEEDS) == sessions[1].run(["maps"], FEEDS)
    assert len(compiles) == 1
    script = "import sys, onnxkiln; onnxkiln.InferenceSession('model.so'); print(*sys.modules)"
    assert not {"onnx", "pydantic"} & {
        *run_program(sys.executable, "-c", script, cwd=tmp_path).split()
    }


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


def test_native_code_is_never_run_for_a_model(tmp_path):
    library = onnxkiln.compile(binary(SCALING), target="host").save(tmp_path / "library.onnx")
    sources = [library, library.read_bytes(), bytearray(library.read_bytes())]
    for emit, name in [("bundle", "a.zip"), ("bundle", "b.onnx"), ("wheel", "c.whl")]:
        sources.append(onnxkiln.compile(binary(SCALING), emit=emit).save(tmp_path / name))
    for source in sources:
        with pytest.raises(onnxkiln.CompileError, match="runs native code only from a path"):
            onnxkiln.InferenceSession(source)


@pytest.mark.parametrize("stage", ["inferred", "tensor", "loops"])
def test_a_dump_that_can_address_any_memory_is_no_model_either(tmp_path, stage):
    dump = onnxkiln.compile(binary(SCALING), emit=stage, target="host").save(tmp_path / "x.onnx")
    if stage == "inferred":
        assert onnxkiln.InferenceSession(dump).run(None, ONES)[0].tolist() == [2, 2]
        return
    with pytest.raises(onnxkiln.CompileError, match=f"is a `{stage}` dump"):
        onnxkiln.InferenceSession(dump)


@pytest.mark.parametrize("kind", [onnxruntime.SessionOptions, onnxkiln.SessionOptions])
@pytest.mark.parametrize("is_external", [False, True])
def test_an_initializer_in_the_options_replaces_the_models(tmp_path, kind, is_external):
    model = save_scaling(tmp_path / "model.onnx", 2) if is_external else binary(SCALING)

    def result(**arrays):
        values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x) for name, x in arrays.items()}
        options = kind()
        for name, value in values.items():
            options.add_initializer(name, value)
        return onnxkiln.InferenceSession(model, options).run(None, ONES)[0].tolist()

    assert result(k=np.float32([5, 6])) == [5, 6]
    assert result(k=np.float32([7, 8]), absent=np.float32([1])) == [7, 8]
    assert result() == [2, 2]
    with pytest.raises(ValueError, match=r"'k' is float\[2\], but the one given is int64\[2\]"):
        result(k=np.int64([5, 6]))


def test_settings_that_cannot_be_honoured_are_refused(tmp_path):
    path, array = save_scaling(tmp_path / "model.onnx", 2), np.float32([5, 6])
    value = onnxruntime.OrtValue.ortvalue_from_numpy(array)
    folder_entry = "session.model_external_initializers_file_folder_path"
    for method, arguments, message in [
        ("add_external_initializers", (["k"], [value]), "use `onnxkiln.SessionOptions`"),
        ("add_external_initializers_from_files_in_memory", (["k.bin"], [array], [8]), "in memory"),
        ("add_session_config_entry", (folder_entry, str(tmp_path)), "give the files as `data`"),
    ]:
        getattr(options := onnxruntime.SessionOptions(), method)(*arguments)
        with pytest.raises(ValueError, match=message):
            onnxkiln.InferenceSession(path, options)
    (ours := onnxkiln.SessionOptions()).add_external_initializers(["k"], [value])
    assert onnxkiln.InferenceSession(path, ours).run(None, ONES)[0].tolist() == [5, 6]
    with pytest.raises(ValueError, match="`add_initializer` needs the model"):
        onnxkiln.InferenceSession(onnxkiln.compile(path, target="host"), ours)


def test_reading_the_options_writes_no_file(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.enable_profiling = str(tmp_path / "kept"), True
    options.profile_file_prefix = str(tmp_path / "profile")
    onnxkiln.InferenceSession(binary(SCALING), options)
    assert not list(tmp_path.iterdir()) and options.enable_profiling


def test_an_adapter_is_refused(tmp_path):
    model = binary(SCALING.replace("float[2] x", "float[2] x, float[2] k"))
    value, written = onnxruntime.OrtValue.ortvalue_from_numpy(np.float32([5, 6])), tmp_path / "lora"
    (content := onnxruntime.AdapterFormat()).set_parameters({"k": value})
    content.export_adapter(str(written))
    (adapter := onnxruntime.LoraAdapter()).Load(str(written))
    session, options = onnxkiln.InferenceSession(model), onnxruntime.RunOptions()
    assert session.run(None, ONES, options)[0].tolist() == [2, 2]
    options.add_active_adapter(adapter)
    with pytest.raises(onnxkiln.RunError, match="weights are compiled in"):
        session.run(None, ONES, options)


@pytest.mark.parametrize("kind", [onnxruntime.RunOptions, onnxkiln.RunOptions])
def test_terminate_ends_a_run_before_it_or_during_it(kind):
    session, options, ended = onnxkiln.InferenceSession(binary(COUNTING)), kind(), []

    def run_for_ever():
        with pytest.raises(onnxkiln.RunError, match=r"the run was cancelled$"):
            session.run(None, {"n": 2**62}, options)
        ended.append(True)

    (thread := threading.Thread(target=run_for_ever, daemon=True)).start()
    thread.join(0.3)
    options.terminate = True
    thread.join(60)
    assert ended
    with pytest.raises(onnxkiln.RunError, match="`terminate` is set"):
        session.run(None, {"n": 1}, options)
    options.terminate = False
    assert session.run(None, {"n": 3}, options) == [3]


@pytest.mark.parametrize("kind", [onnxruntime.SessionOptions, onnxkiln.SessionOptions])
def test_free_dimensions_are_fixed(kind):
    model = proto_of("g (float[N, ?, M] x) => (float[N, ?, M] y) { y = Neg(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    options = kind()
    options.add_free_dimension_override_by_name("N", 4)
    options.add_free_dimension_override_by_name("absent", 9)
    options.add_free_dimension_override_by_denotation("DATA_CHANNEL", 3)
    session = onnxkiln.InferenceSession(model.SerializeToString(), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [4, 3, "M"]
    with pytest.raises(onnxkiln.RunError, match="size 1 on dimension 0, but the model takes 4"):
        session.run(None, {"x": np.ones((1, 3, 1), np.float32)})
    with pytest.raises(ValueError, match="'N' is given twice"):
        onnxkiln.InferenceSession(model.SerializeToString(), options, dim={"N": 5})


def test_sizes_are_reported_as_onnx_runtime_does():
    model = binary("""g (float["?", "None", N, ?, 3] x)
        => (float[?, ?, ?, ?, ?] same, float[a, b, c, d, e] named, float[?, ?, ?, ?, ?] twice) {
        same = Neg(x)
        named = Abs(x)
        twice = Concat<axis = 2>(x, x)
    }""")
    ours, theirs = (each.InferenceSession(model) for each in (onnxkiln, onnxruntime))
    assert described(ours)[0] == described(theirs)[0]


def test_inputs_that_onnx_runtime_converts():
    model = binary("""g (int64 rate, bool[N] mask, string[M] words, float[2] x)
        => (int64[1] y, bool[N] others, string[M] same, float[2] minus) <int64[1] one = {1}> {
        y = Add(rate, one)
        others = Not(mask)
        same = Identity(words)
        minus = Neg(x)
    }""")
    feeds = {
        "rate": np.int64([16000]),
        "mask": [1, 0, 2],
        "words": np.array(["a", None, np.nan, 7], object),
        "x": onnxruntime.OrtValue.ortvalue_from_numpy(ONES["x"]),
    }
    ours, theirs = (each.InferenceSession(model, whatever=1) for each in (onnxkiln, onnxruntime))
    for _ in range(2):
        for actual, expected in zip(ours.run(None, feeds), theirs.run(None, feeds), strict=True):
            assert_array_equal(actual, expected, strict=True)
    with pytest.raises(onnxkiln.RunError, match="'rate' has rank 1, but the model takes rank 0"):
        ours.run(None, {**feeds, "rate": np.int64([1, 2])})
