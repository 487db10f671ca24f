"""`emit=onnxruntime`: a library that ONNX Runtime runs as a custom operator."""

import ctypes
import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import onnxkiln
from onnxkiln.linking.toolchain import RUNTIME_SOURCES
from support import cases
from support.command_line import ROOT
from support.custom_ops import check_elsewhere, input_names, open_session, unpack
from support.libraries import build_program, model_text, run_program
from support.programs import require_folder
from support.sessions import CLASSIFIER, ONES, binary, described, proto_of, save_scaling

SQUARE = "g (float[N, N] x) => (float[N, N] y) { y = MatMul(x, x) }"
X = np.arange(256**2, dtype=np.float32).reshape(256, 256) % 7  # its products are exact


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("square"), model_text(SQUARE))


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.NAMES)
def test_a_case_that_compilers_get_wrong(tmp_path, name):
    case = cases.read_case(name)
    session = open_session(unpack(tmp_path, case.model, **case.options))

    def run(inputs):
        try:
            return session.run(None, dict(zip(input_names(case.model), inputs, strict=True)))
        except InvalidArgument as error:
            raise onnxkiln.RunError(str(error)) from None

    case.check(run)


@pytest.mark.parametrize("version", ["1.16", "installed"])
def test_the_oldest_and_the_newest_onnx_runtime(tmp_path, version):
    found = require_folder(ROOT / ".ci/onnxruntime-oldest") if version == "1.16" else ""
    environment = {**os.environ, "PYTHONPATH": str(found)}

    def start(*arguments):
        run_program(sys.executable, *arguments, env=environment)

    ran_in = check_elsewhere(tmp_path, start)
    assert ran_in.startswith(version if found else onnxruntime.__version__)


def test_it_looks_like_the_original(tmp_path):
    model = proto_of(CLASSIFIER)
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "about it", "about its graph"
    onnx.helper.set_model_props(model, {"names": '{0: "cat"}\nü', "empty": ""})
    ours = open_session(unpack(tmp_path, model))
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    assert described(ours) == described(theirs)
    assert (tmp_path / "model.onnx").stat().st_size < 1000
    feeds = {"x": np.float32([[1, 2], [-3, 0]]), "words": np.array(["b", "?", "a"], object)}
    for actual, expected in zip(ours.run(None, feeds), theirs.run(None, feeds), strict=True):
        assert_array_equal(actual, expected, strict=True)
    with pytest.raises(InvalidArgument, match="input 'words' holds a string with a NUL"):
        ours.run(None, {**feeds, "words": np.array(["a\0b"], object)})


def test_a_size_that_an_option_opens_is_open_in_the_outputs_too(tmp_path):
    graph = model_text("g (float[1, 2] x) => (float[1, 2] y) { y = Neg(x) }")
    session = open_session(unpack(tmp_path, graph, shape={"x": ["batch", 2]}))
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == ["batch", 2]


def test_every_type_passes_both_ways(tmp_path):
    plain = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    names = [*plain, "bool", "float16", "float", "double", "bfloat16", "float8e4m3fn", "float8e5m2"]
    names += ["int4", "uint4"]
    ports = [", ".join(f"{name}[5] {side}_{name}" for name in names) for side in "xy"]
    nodes = "\n".join(
        f"wide_{name} = Cast<to = 1>(x_{name})  turned_{name} = Gather(wide_{name}, back)"
        f"  y_{name} = CastLike(turned_{name}, x_{name})"
        for name in names
    )
    graph = f"g ({ports[0]}) => ({ports[1]}) <int64[5] back = {{4, 3, 2, 1, 0}}> {{ {nodes} }}"
    session = open_session(unpack(tmp_path, model_text(graph)))
    binding, buffers = session.io_binding(), {}
    for name in names:
        code = getattr(onnx.TensorProto, name.upper())
        values = np.array([0, 1, 3, -2 if name[0] != "u" else 2, 7])
        array = values.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
        given, wanted = (onnx.numpy_helper.from_array(x).raw_data for x in (array, array[::-1]))
        buffers[name] = [
            ctypes.create_string_buffer(given),
            ctypes.create_string_buffer(40),
            wanted,
        ]
        binding.bind_input(f"x_{name}", "cpu", 0, code, [5], ctypes.addressof(buffers[name][0]))
        binding.bind_output(f"y_{name}", "cpu", 0, code, [5], ctypes.addressof(buffers[name][1]))
    session.run_with_iobinding(binding)
    for name, (_, output, wanted) in buffers.items():
        assert output.raw == wanted.ljust(40, b"\0"), name


def test_a_scalar_may_come_as_one_element(tmp_path):
    graph = "g (int64 rate, int64[1] x) => (int64[1] y) { y = Add(x, rate) }"
    session = open_session(unpack(tmp_path, model_text(graph)))
    assert session.run(None, {"rate": np.int64([7]), "x": np.int64([1])})[0].tolist() == [8]


def test_one_buffer_may_be_an_input_and_an_output(square):
    session, state = open_session(square), onnxruntime.OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    session.run_with_iobinding(binding)
    assert_array_equal(state.numpy(), X @ X)


def test_a_cache_that_is_bound_as_both_is_extended_in_place(tmp_path):
    model = b"""<ir_version: 11, opset_import: ["" : 24]>
        g (float[1, 2, 4, 3] past, float[1, 2, 1, 3] new, int64[1] at) => (float[1, 2, 4, 3] now) {
            now = TensorScatter(past, new, at)
        }"""
    session, wanted = open_session(unpack(tmp_path, model)), np.zeros((1, 2, 4, 3), np.float32)
    binding, cache = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy(wanted.copy())
    binding.bind_ortvalue_input("past", cache)
    binding.bind_ortvalue_output("now", cache)
    for step in range(3):
        wanted[:, :, step] = step + 1
        binding.bind_cpu_input("new", new := wanted[:, :, step : step + 1].copy())
        binding.bind_cpu_input("at", at := np.int64([step]))
        session.run_with_iobinding(binding)
        assert_array_equal(cache.numpy(), wanted)
    (apart,) = session.run(None, {"past": wanted, "new": -new, "at": at})
    assert (apart[:, :, 2] == -3).all() and (wanted[:, :, 2] == 3).all()


def test_models_that_differ_only_in_their_weights_are_told_apart(tmp_path):
    libraries = [unpack(tmp_path / str(n), save_scaling(tmp_path / "m.onnx", n)) for n in (2, 3)]
    options = onnxruntime.SessionOptions()
    sessions = [open_session(library, options) for library in libraries * 2]
    del options
    gc.collect()
    assert [session.run(None, ONES)[0][0] for session in sessions] == [2, 3, 2, 3]
    (wrong := onnxruntime.SessionOptions()).register_custom_ops_library(str(libraries[0]))
    with pytest.raises(Fail, match="is not a registered function/op"):
        onnxruntime.InferenceSession(libraries[1].with_name("model.onnx"), wrong)


@pytest.mark.parametrize("threads", [1, 3])
def test_concurrent_runs_use_the_sessions_threads_alone(square, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    sessions = [open_session(square, options) for _ in range(2)]

    def work(seed):
        for i in range(10):
            x = X[: 256 - seed - i, : 256 - seed - i].copy()
            assert_array_equal(sessions[i % 2].run(None, {"x": x})[0], x @ x)

    before = set(os.listdir("/proc/self/task"))
    sessions[0].run(None, {"x": X})
    assert set(os.listdir("/proc/self/task")) <= before
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ("g (seq(float[2]) s) => (n) { n = SequenceLength(s) }", {}, "'s' is a sequence"),
        (SQUARE, {"target": "wasm32"}, "no `onnxruntime` for wasm32"),
    ],
)
def test_what_onnx_runtime_cannot_call_is_refused(graph, options, message):
    with pytest.raises(onnxkiln.CompileError, match=message):
        onnxkiln.compile(binary(graph), emit="onnxruntime", **options)


def test_the_c_example_of_the_docs(tmp_path):
    prefix = require_folder(ROOT / ".ci/onnxruntime-c")
    include = f"-I{prefix}/include/onnxruntime/core/session"
    unpack(tmp_path, ROOT / "examples/classifier.onnxtxt")
    (tmp_path / "main.c").write_text((ROOT / "examples/in_onnxruntime.c").read_text())
    linking = (f"-L{prefix}/lib", "-lonnxruntime", f"-Wl,-rpath,{prefix}/lib")
    program = build_program(tmp_path, include, "main.c", *linking)
    assert run_program(program, cwd=tmp_path) == "0.9997 0.0003\n"


def test_our_table_of_onnx_runtimes_functions_is_its_own(tmp_path):
    include = f"-I{require_folder(ROOT / '.ci/onnxruntime-c')}/include/onnxruntime/core/session"
    ours = (RUNTIME_SOURCES / "onnxruntime/api.h").read_text()
    (tmp_path / "table.h").write_text(ours[ours.index("#define ORT_FUNCTIONS") :])
    source = Path(__file__).with_name("clients") / "check_api.c"
    assert build_program(tmp_path, include, "-include", "table.h", "-c", source).exists()
