"""`onnxkiln.load` and `run`."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import onnxkiln
from onnxkiln import RunError
from onnxkiln.runtime import loader
from support.libraries import compile_to, model_text, run_program

SUM = """g (float[N, M] a, float[N, M] b) => (float[N, M] sum, int64[2] shape) {
    sum = Add(a, b)
    shape = Shape(a)
}"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def scaling(factor):
    return f"g (float[1] x) => (float[1] y) <float[1] k = {{{factor}}}> {{ y = Mul(x, k) }}"


def identity(type):
    return f"g ({type} x) => ({type} y) {{ y = Identity(x) }}"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_to(tmp_path_factory.mktemp("sum") / "sum.so", SUM)


@pytest.fixture(scope="module")
def model(library):
    return onnxkiln.load(library)


@pytest.fixture
def load(tmp_path):
    return lambda graph: onnxkiln.load(compile_to(tmp_path / "model.so", graph))


def test_ports(model):
    assert model.inputs[1] == ("b", "tensor", np.float32, ("N", "M"))
    assert model.outputs[1] == ("shape", "tensor", np.int64, (2,))


@pytest.mark.parametrize(
    "a",
    [
        X,
        X.T,
        X[:, ::-2],
        X[:0],
        np.broadcast_to(X[0], (2, 3)),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        np.arange(4092, dtype=np.float32)[None],
        np.arange(4096, dtype=np.float32)[None],
        np.arange(3_000_000, dtype=np.float32).reshape(3, -1),
    ],
    ids=lambda a: f"{a.shape}{a.strides}",
)
def test_any_layout_and_size(model, a):
    total, shape = model.run({"b": np.ones(a.shape, np.float32), "a": a})
    assert_array_equal(total, a + 1, strict=True)
    assert shape.tolist() == list(a.shape)
    assert total.flags.writeable and total.flags.aligned


def test_python_numbers_are_converted(model):
    assert model.run({"a": [[1, 2]], "b": [[0.5, True]]})[0].tolist() == [[1.5, 3]]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": X}, "input 'b' is missing; the model's inputs: 'a', 'b'"),
        ({"a": X, "B": X}, "no input 'B'; its inputs: 'a', 'b'"),
        ([X, X], "must map names to arrays"),
        ({"a": X, "b": X.astype(float)}, "input 'b' is float64, but the model takes float32"),
        ({"a": X, "b": X.astype(">f4")}, "input 'b' is >f4"),
        ({"a": X, "b": None}, "input 'b' is NoneType"),
        ({"a": X, "b": [[1], [2, 3]]}, "input 'b' is no float32 array"),
        ({"a": X, "b": X[0]}, "input 'b' has rank 1, but the model takes rank 2"),
        ({"a": X, "b": X.T}, "input 'b' has size 3 on dimension 0, but 'N' is 2"),
    ],
)
def test_wrong_inputs(model, inputs, message):
    with pytest.raises(RunError, match=message):
        model.run(inputs)


def test_numbers_that_do_not_fit_are_refused(load):
    model = load(identity("uint8[1]"))
    for value in ([256], [-1], [1.5]):
        with pytest.raises(RunError, match="input 'x'"):
            model.run({"x": value})


def test_outputs_outlive_later_runs_and_the_library(library):
    model = onnxkiln.load(library)
    arrays = [X, np.ones((100, 1000), np.float32)]
    sums = [model.run({"a": x, "b": x})[0] for x in arrays]
    model.run({"a": -X, "b": -X})
    del model
    gc.collect()
    for x, total in zip(arrays, sums, strict=True):
        assert_array_equal(total, 2 * x)


def test_runs_from_several_threads(library):
    model = onnxkiln.load(library, threads=2)

    def work(seed):
        for i in range(50):
            x = np.full((seed + 1, 20_000 if i % 5 == 0 else 3), seed * i, np.float32)
            assert_array_equal(model.run({"a": x, "b": x})[0], 2 * x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize(
    ("type", "dtype", "values"),
    [
        ("bfloat16", ml_dtypes.bfloat16, [-1.5, 3]),
        ("float16", np.float16, [-1.5, 3]),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn, [-1.5, 3]),
        ("int4", ml_dtypes.int4, [-8, 7]),
        ("uint4", ml_dtypes.uint4, [0, 15]),
    ],
)
def test_narrow_types(load, type, dtype, values):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model = load(f"""g ({type}[N] x, float[N] f) => (float[N] wide, {type}[N] narrow) {{
        wide = Cast<to = 1>(x)
        narrow = Cast<to = {code}>(f)
    }}""")
    for repeats in (1, 10_000):
        floats = np.array(values * repeats, np.float32)
        wide, narrow = model.run({"x": floats.astype(dtype), "f": floats})
        assert_array_equal(wide, floats)
        assert narrow.dtype == dtype
        assert_array_equal(narrow.astype(np.float32), floats)


def test_scalars(load):
    (y,) = load(identity("int32")).run({"x": np.int32(7)})
    assert_array_equal(y, np.array(7, np.int32), strict=True)


def test_strings(load):
    model = load(identity("string[N, M]"))
    texts = np.array([["é", ""], ["b", "é"]])
    for given in (texts, texts.astype(object).T, texts[:0], texts.tolist()):
        assert_array_equal(model.run({"x": given})[0], np.array(given, object), strict=True)
    for wrong, message in [(X, "holds float"), ([["a\0b"]], "NUL")]:
        with pytest.raises(RunError, match=message):
            model.run({"x": wrong})


def test_a_constant_with_a_nul_is_never_cut_short():
    graph = 'g (int64[1] i) => (string[1] y) <string[2] t = {"", "b"}> { y = Gather(t, i) }'
    proto = onnx.parser.parse_model(model_text(graph).decode())
    proto.graph.initializer[0].string_data[0] = b"a\0b"
    model = onnxkiln.load(onnxkiln.compile(proto, target="host"))
    assert model.run({"i": [1]})[0].tolist() == ["b"]
    with pytest.raises(RunError, match="a string of the model has a NUL character"):
        model.run({"i": [0]})


def test_sequences(load):
    model = load(identity("seq(float[?, ?])"))
    for arrays in ([], [X], [X.T, X[:0], X]):
        (result,) = model.run({"x": arrays})
        assert [each.tolist() for each in result] == [each.tolist() for each in arrays]
    for wrong, message in [(X, "a list of arrays"), ([X, X[0]], "element 1 of input 'x' has rank")]:
        with pytest.raises(RunError, match=message):
            model.run({"x": wrong})


def test_optionals(load):
    model = load(identity("optional(float[2, 3])"))
    assert model.run({}) == model.run({"x": None}) == [None]
    assert_array_equal(model.run({"x": X})[0], X)

    model = load(identity("optional(seq(string[?]))"))
    assert model.run({}) == [None]
    assert model.run({"x": []}) == [[]]
    assert [each.tolist() for each in model.run({"x": [["a"], ["b", "a"]]})[0]] == [
        ["a"],
        ["b", "a"],
    ]


@pytest.mark.parametrize("copied_bytes", [0, loader._COPIED_BYTES])
def test_a_replaced_file_loads_anew(tmp_path, monkeypatch, copied_bytes):
    monkeypatch.setattr(loader, "_COPIED_BYTES", copied_bytes)
    path = tmp_path / "model.so"
    models = [onnxkiln.load(compile_to(path, scaling(factor))) for factor in (2, 3, 4)]
    models.append(onnxkiln.load(path))
    assert [model.run({"x": [1]})[0].item() for model in models] == [2, 3, 4, 4]
    assert len({model._library.name for model in models}) == 4


def test_a_small_file_may_be_written_over(tmp_path):
    path = compile_to(tmp_path / "model.so", scaling(2))
    old = onnxkiln.load(path)
    path.write_bytes(compile_to(tmp_path / "other.so", scaling(3)).read_bytes())
    assert [model.run({"x": [1]})[0].item() for model in (old, onnxkiln.load(path))] == [2, 3]


def test_a_dropped_model_is_unloaded(library):
    def copies():
        gc.collect()
        return Path("/proc/self/maps").read_text().count("memfd:onnxkiln")

    before = copies()
    model = onnxkiln.load(library)
    assert copies() > before
    del model
    assert copies() == before


def test_files_that_are_not_ours(library, tmp_path):
    other = Path(np.random.mtrand.__file__).read_bytes()
    for content, message in [
        (b"", "not a shared library"),
        (model_text(SUM), "not a shared library"),
        (library.read_bytes()[:9000], "truncated"),
        (compile_to(tmp_path / "o", SUM, emit="obj").read_bytes(), "cannot load .*wrong.so"),
        (other, "not made by onnxkiln"),
    ]:
        (tmp_path / "wrong.so").write_bytes(content)
        with pytest.raises(RunError, match=message):
            onnxkiln.load(tmp_path / "wrong.so")
    with pytest.raises(FileNotFoundError):
        onnxkiln.load(tmp_path / "absent.so")


def test_loading_does_not_import_the_compiler(library):
    script = f"import sys, onnxkiln; onnxkiln.load({str(library)!r}); print(*sys.modules)"
    modules = set(run_program(sys.executable, "-c", script).split())
    assert not modules & {"onnx", "llvmlite", "pydantic", "onnxkiln.ir"}


@pytest.mark.parametrize(
    "texts", [[], [""], ["", "grün", ""], [b"\xff", "\udcfe"], np.array(["a", "bc", "d"])[::-2]]
)
def test_strings_cross_in_one_piece(echo, texts):
    expected = [t.decode(errors="surrogateescape") if isinstance(t, bytes) else t for t in texts]
    assert echo.run({"x": texts})[0].tolist() == expected


@pytest.mark.parametrize("words", [[""], ["", "grün", "\udcfe"], list(map(str, range(900)))])
def test_many_strings_that_repeat(echo, words):
    texts = [words[i] for i in np.random.default_rng(0).integers(0, len(words), 5000)]
    for last in (texts[0], "only here"):
        (result,) = echo.run({"x": [*texts, last]})
        assert result.tolist() == [*texts, last]
        assert len(set(map(id, result))) <= len(words) + 1
    with pytest.raises(RunError, match="NUL"):
        echo.run({"x": [*texts, "a\0b"]})


@pytest.fixture(scope="module")
def echo():
    graph = "g (string[N] x) => (string[N] y) { y = Identity(x) }"
    return onnxkiln.load(onnxkiln.compile(model_text(graph), target="host"))
