"""`onnxkiln.accelerate`, beside the same sessions without it."""

import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnxruntime import InferenceSession, OrtValue
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, NoSuchFile

import onnxkiln
from onnxkiln import acceleration
from onnxkiln.basics.plain_sessions import plain_session
from support.libraries import COUNTING
from support.server import Server
from support.sessions import CLASSIFIER, ONES, SCALING, binary, described, save_scaling

SECRET = "a-secret-of-the-test"
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _accelerated(monkeypatch):
    for name in acceleration._WRAPPERS:  # so that they are put back afterwards
        monkeypatch.setattr(InferenceSession, name, getattr(InferenceSession, name))
    onnxkiln.accelerate()


def is_compiled(session):
    return hasattr(session, acceleration._STATE)


def test_a_session_is_onnx_runtimes_own_and_runs_one_node(tmp_path):
    class Subclass(InferenceSession):
        pass

    path, options = save_scaling(tmp_path / "model.onnx", 3), onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    onnxkiln.accelerate(precision="strict")  # which wraps nothing twice
    session = Subclass(path, options, providers=onnxruntime.get_available_providers())
    assert session.run(None, ONES)[0].tolist() == [3, 3]
    profile = Path(session.end_profiling()).read_text()
    assert "onnxkiln_kernel_time" in profile and "Mul" not in profile
    assert session._model_path == str(path)
    session.set_providers(["CPUExecutionProvider"])
    assert is_compiled(session) and session.run(["y"], ONES)[0].tolist() == [3, 3]


def test_it_describes_the_original():
    model = binary(CLASSIFIER)
    session = InferenceSession(model)
    assert is_compiled(session) and described(session) == described(plain_session(model))


def test_binding_values_asynchronous_runs_and_exceptions():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    session, x = InferenceSession(binary(SCALING), options), OrtValue.ortvalue_from_numpy(ONES["x"])
    assert session.run_with_ort_values(None, {"x": x})[0].numpy().tolist() == [2, 2]
    binding, y = session.io_binding(), np.zeros(2, np.float32)
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("y", "cpu", 0, np.float32, [2], y.ctypes.data)
    session.run_with_iobinding(binding)
    assert y.tolist() == [2, 2]
    results, done = [], threading.Event()
    session.run_async(None, ONES, lambda outputs, *_: (results.extend(outputs), done.set()), None)
    assert done.wait(60) and results[0].tolist() == [2, 2]
    with pytest.raises(InvalidArgument, match="Got invalid dimensions for input: x"):
        session.run(None, {"x": np.ones(3, np.float32)})
    with pytest.raises(NoSuchFile):
        InferenceSession("absent.onnx")


def test_terminate_reaches_into_the_one_node():
    session, options = InferenceSession(binary(COUNTING)), onnxruntime.RunOptions()
    options.log_severity_level = 4
    threading.Timer(0.3, setattr, (options, "terminate", True)).start()
    with pytest.raises(Fail, match=r"cancelled|terminate"):
        session.run(None, {"n": np.array(2**62)}, options)


def test_an_initializer_in_the_options_is_compiled_in():
    options, k = onnxruntime.SessionOptions(), OrtValue.ortvalue_from_numpy(np.float32([5, 6]))
    options.add_initializer("k", k)
    session = InferenceSession(binary(SCALING), options)
    assert is_compiled(session) and session.run(None, ONES)[0].tolist() == [5, 6]


def test_sizes_apply_to_the_models_that_have_them():
    onnxkiln.accelerate(dim={"N": 2, "absent": 1}, shape={"words": [3]})
    assert is_compiled(InferenceSession(binary(SCALING)))
    assert [x.shape for x in InferenceSession(binary(CLASSIFIER)).get_inputs()] == [[2, 2], [3]]


@pytest.mark.parametrize(
    ("graph", "providers", "reason"),
    [
        (SCALING, ["CUDAExecutionProvider", "CPUExecutionProvider"], "asks for CUDAExecution"),
        (SCALING.replace("float[2] x", "float[] x"), None, "input 'x' declares no shape"),
        (
            SCALING.replace("y)", "y, seq(float[2]) s)").replace(
                "k) }", "k) s = SequenceConstruct(x) }"
            ),
            None,
            "'s' is a sequence",
        ),
    ],
)
def test_what_cannot_be_served_runs_as_before_with_one_warning(graph, providers, reason):
    with pytest.warns(Warning) as caught:
        session = InferenceSession(binary(graph), providers=providers)
    (ours,) = [each for each in caught if "onnxkiln" in str(each.message)]
    assert reason in str(ours.message) and ours.filename == __file__
    assert not is_compiled(session) and session.run(None, ONES)[0].tolist() == [2, 2]


def test_an_optimised_model_is_saved_whole(tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "saved.onnx"), 4
    with pytest.warns(RuntimeWarning, match="is to save its optimised model"):
        InferenceSession(binary(SCALING), options)
    assert plain_session(str(tmp_path / "saved.onnx")).run(None, ONES)[0].tolist() == [2, 2]


def test_a_session_can_opt_out():
    (options := onnxruntime.SessionOptions()).add_session_config_entry("onnxkiln.accelerate", "0")
    assert not is_compiled(InferenceSession(binary(SCALING), options))


@pytest.mark.parametrize(
    ("graph", "usual", "reason"),
    [
        (
            "g (float[N] x, float[N] k) => (float[N] y) { y = Mul(x, k) }",
            {"k": ONES["x"]},
            "'N' is 2",
        ),
        (
            "g (float[2] x, float[1] k) => (float[2] y) <float[1] k = {1}> { y = Mul(x, k) }",
            {},
            "overrides",
        ),
    ],
)
def test_runs_that_only_onnx_runtime_accepts_still_work(graph, usual, reason):
    session, feeds = InferenceSession(binary(graph)), {**ONES, "k": np.float32([7])}
    assert is_compiled(session) and session.run(None, ONES | usual)[0].tolist() == [1, 1]
    with pytest.warns(RuntimeWarning, match=reason):
        assert session.run(None, feeds)[0].tolist() == [7, 7]
    assert session.run(None, feeds)[0].tolist() == [7, 7]
    assert [x.name for x in session.get_overridable_initializers()] == ([] if usual else ["k"])


def test_verify_still_compares_with_onnx_runtime_itself(compiles):
    onnxkiln.accelerate(verify=True, inputs=ONES)
    assert is_compiled(InferenceSession(binary(SCALING)))
    assert len(compiles) == 1


@pytest.mark.parametrize("options", [{"precision": "f99"}, {"whatever": 1}, {"emit": "asm"}])
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        onnxkiln.accelerate(**options)


def test_a_server_compiles_for_any_thread(tmp_path, compiles, cache):
    path, sessions = save_scaling(tmp_path / "model.onnx", 3), []
    with Server(tmp_path / "data", tokens=SECRET) as server:
        onnxkiln.accelerate(server=server.url, token="wrong")
        with pytest.warns(RuntimeWarning, match="the server answered 401"):
            InferenceSession(path)
        onnxkiln.accelerate(server=server.url, token=SECRET, verify=True, inputs=[ONES])
        thread = threading.Thread(target=lambda: sessions.append(InferenceSession(binary(SCALING))))
        thread.start()
        thread.join()
        InferenceSession(path)
    sessions.append(InferenceSession(path))  # from the cache
    assert all(map(is_compiled, sessions)) and not compiles
    assert [session.run(None, ONES)[0][0] for session in sessions] == [2, 3]


def test_a_real_package(monkeypatch):
    import magika

    root = Path(__file__).parents[2]
    files = [root / "docs/screenshot.png", root / "README.md", root / "Makefile", Path(__file__)]
    ours = (identifier := magika.Magika()).identify_paths(files)
    assert is_compiled(identifier._onnx_session)
    monkeypatch.undo()
    theirs = magika.Magika().identify_paths(files)
    assert [each.output.label for each in ours] == [each.output.label for each in theirs]
    assert_allclose([each.score for each in ours], [each.score for each in theirs], atol=1e-4)
