"""`emit=weights`: what fits a library with separate weights, and what does not."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxkiln
from support.retraining import LAYERS, X, assert_computes, layers, normal, with_weights

ZEROS, ONE = np.zeros(40, np.float32), np.float32(1)


def library_of(model, **options):
    return onnxkiln.compile(model, weights="separate", **{"target": "host", **options})


def assert_refits(old, new, feeds=None, tolerance=1e-5, **options):
    """Each model's weights, in the other's library, give what a fresh compile gives."""
    libraries = [library_of(each, **options) for each in (old, new)]
    for model, own, other in zip((old, new), libraries, libraries[::-1], strict=True):
        weights = onnxkiln.compile(model, emit="weights", library=other)
        outputs = onnxkiln.load(other, weights=weights).run(feeds or {"x": X})
        for have, want in zip(outputs, onnxkiln.load(own).run(feeds or {"x": X}), strict=True):
            np.testing.assert_array_equal(have, want)
        assert_computes(outputs, model, feeds, tolerance)


def refusal(library, model, **options):
    with pytest.raises(onnxkiln.CompileError) as caught:
        onnxkiln.compile(model, emit="weights", library=library, **options)
    (error,) = caught.value.diagnostics
    return error


@pytest.fixture(scope="module")
def library():
    return library_of(layers(1))


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("f32", 1e-5), ("strict", 1e-5), ("bf16", 2e-2), ("i16", 1e-3)]
)
def test_each_precision(precision, tolerance):
    assert_refits(layers(1), layers(2), tolerance=tolerance, precision=precision)


def test_values_that_were_neutral_or_equal_by_chance():
    same = normal(3, w=(40, 40))["w"]
    assert_refits(layers(1, w1=same, w2=same, b1=-ZEROS, b2=-ZEROS, gain=ONE), layers(2))


def test_a_weight_that_pytorch_wrote_as_an_identity_of_its_equal():
    shared = LAYERS.replace("{\n", "{\n b2 = Identity(b1)\n")
    old = with_weights(shared, **normal(1, w1=(40, 40), gain=(), w2=(40, 40)), b1=ZEROS)
    assert_refits(old, layers(2))


def test_an_embedding_that_was_tied_by_chance_and_one_that_is_tied():
    graph = "g (int64[n] i) => (float[n, 1100] y) { e = Gather(table, i) %s y = MatMul(e, head) }"
    first, second = (normal(seed, table=(1100, 64), head=(64, 1100)) for seed in (1, 2))
    feeds, tied = {"i": np.array([3, 1099, 0])}, graph % "head = Transpose(table)"
    first["head"] = first["table"].T
    assert_refits(with_weights(graph % "", **first), with_weights(graph % "", **second), feeds)
    old, new = (with_weights(tied, table=each["table"]) for each in (first, second))
    assert_refits(old, new, feeds)
    weights = onnxkiln.compile(old, emit="weights", weights="separate")
    assert weights._temporary_file.stat().st_size < 1.1 * first["table"].nbytes


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-5), ("i16", 5e-3)])
def test_filters_that_become_pruned(precision, tolerance):
    graph = """g (float[1, 64, 24, 24] x) => (float[1, 64, 24, 24] y) {
        a = Conv(x, w1)
        y = Conv<pads = [1, 1, 1, 1]>(a, w2)
    }"""
    old, new = (normal(seed, w1=(64, 64, 1, 1), w2=(64, 64, 3, 3)) for seed in (1, 2))
    new["w2"][new["w2"] < 0.5] = 0
    feeds = normal(0, x=(1, 64, 24, 24))
    assert_refits(
        with_weights(graph, **old),
        with_weights(graph, **new),
        feeds,
        tolerance,
        precision=precision,
    )


QUANTIZED = """g (float[n, 40] x) => (float[n, 40] y) {
    q = QuantizeLinear(x, xs, xz)
    d = DequantizeLinear(q, xs, xz)
    w = DequantizeLinear(codes, ws, wz)
    b = DequantizeLinear(bias, bs)
    a = Gemm(%s, w, b)
    r = QuantizeLinear(a, ys, yz)
    e = DequantizeLinear(r, ys, yz)
    s = QuantizeLinear(e, zs, zz)
    y = DequantizeLinear(s, zs, zz)
}"""


@pytest.mark.parametrize("left", ["x", "d"])
@pytest.mark.parametrize("codes", [np.int8, np.uint8])
def test_a_model_that_is_calibrated_again(left, codes):
    def calibrated(seed, scales, zeros, weight_scales, weight_zeros):
        rng = np.random.default_rng(seed)
        return with_weights(
            QUANTIZED % left,
            codes=rng.integers(0, 256, (40, 40)).astype(codes),
            bias=rng.integers(-99, 99, 40).astype(np.int32) * (seed - 1),
            ws=np.float32(weight_scales) + ZEROS,
            wz=(weight_zeros * (codes is np.uint8) + ZEROS).astype(codes),
            **dict(zip(("xs", "bs", "ys", "zs"), np.float32(scales), strict=True)),
            **dict(zip(("xz", "yz", "zz"), np.uint8(zeros), strict=True)),
        )

    old = calibrated(1, [0.03125, 1, 0.5, 0.5], [0, 128, 128], 2**-7, 0)
    steps = np.arange(40)
    new = calibrated(2, [0.027, 0.01, 0.21, 0.33], [120, 131, 99], 0.007 + steps / 9e3, 100 + steps)
    assert_refits(old, new, tolerance=5e-3)


def test_strings_and_control_flow():
    graph = """g (float[n, 40] x, bool go) => (float[n, 40] y, string[2] s)
            <string[2] names = {"cat", "dog"}> {
        y = If(go) <then_branch = t () => (float[n, 40] a) { a = MatMul(x, w1) },
                    else_branch = e () => (float[n, 40] b) { b = MatMul(x, w2) }>
        s = Identity(names)
    }"""
    old, new = (with_weights(graph, **normal(seed, w1=(40, 40), w2=(40, 40))) for seed in (1, 2))
    library = library_of(old)
    model = onnxkiln.load(library, weights=onnxkiln.compile(new, emit="weights", library=library))
    y, names = model.run({"x": X, "go": np.array(False)})
    np.testing.assert_allclose(y, X @ normal(2, w1=(40, 40), w2=(40, 40))["w2"], atol=1e-4)
    assert names.tolist() == ["cat", "dog"]
    new.graph.initializer[0].string_data[1] = b"eel"
    assert "'names'" in refusal(library, new).message


def test_names_and_the_order_of_weights_mean_nothing(library):
    model = layers(2, LAYERS.replace("first", "renamed"))
    model.graph.initializer.reverse()
    weights = onnxkiln.compile(model, emit="weights", library=library)
    assert_computes(onnxkiln.load(library, weights=weights).run({"x": X}), model)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (layers(2, LAYERS.replace("Relu", "Tanh")), "no node like 'rectify'"),
        (layers(2, LAYERS.replace("y = Gemm", "y = Gemm<alpha = 2.0>")), "no node like 'second'"),
        (layers(2, **normal(2, w1=(40, 41), b1=41, w2=(41, 40))), "the weight 'w1' is f32[40, 41]"),
        (layers(2, LAYERS.replace("[n, 40] x", "[5, 40] x")), "needs other code|inputs or outputs"),
        (layers(2, LAYERS.replace("x", "z")), "inputs or outputs have other names"),
    ],
)
def test_another_graph_is_refused(library, model, words):
    error = refusal(library, model)
    assert error.code == "weights-misfit"
    assert any(each in error.message for each in words.split("|")), error.message


def test_a_value_in_the_code_is_named():
    graph = LAYERS.replace("Mul(a, gain)", "Pow(a, gain)")
    library = library_of(layers(1, graph, gain=np.float32(2)))
    error = refusal(library, layers(2, graph, gain=np.float32(3)))
    assert "'gain' has another value" in error.message and error.location.node == "gain"


def test_weights_that_the_code_cannot_hold_are_refused():
    library = library_of(layers(1), precision="bf16")
    error = refusal(library, layers(2, w2=np.full((40, 40), np.inf, np.float32)))
    assert error.code == "weights-misfit" and "'w2' is not finite" in error.notes[0].message


def test_the_library_has_the_options(tmp_path):
    library = library_of(layers(1), dim={"n": 5}, precision="strict", emit="bundle")
    weights = onnxkiln.compile(
        layers(2), emit="weights", library=library, dim={"n": 5}, target="host"
    )
    assert_computes(onnxkiln.load(library, weights=weights).run({"x": X}), layers(2))
    assert "compiled with 'strict'" in refusal(library, layers(2), precision="bf16").message


def test_what_is_no_such_library_is_refused(tmp_path):
    assert "inside it" in refusal(onnxkiln.compile(layers(1), target="host"), layers(2)).message
    onnx.save(layers(1), tmp_path / "m.onnx")
    assert "not made by onnxkiln" in refusal(tmp_path / "m.onnx", layers(2)).message
    assert "needs the library" in refusal(None, layers(2)).message


def test_a_damaged_library_is_refused(library, tmp_path):
    path = library.save(tmp_path / "model.so")
    whole = path.read_bytes()
    for content in (b"", whole[:100], whole.replace(b'"steps"', b'"stepz"')):
        path.write_bytes(content)
        assert refusal(path, layers(2)).code == "invalid-option"


def test_an_early_dump_is_as_good_as_its_model(library):
    model = layers(2)
    dump = onnxkiln.compile(model, emit="inferred")
    weights = onnxkiln.compile(dump._temporary_file, emit="weights", library=library)
    assert_computes(onnxkiln.load(library, weights=weights).run({"x": X}), model)
    late = onnxkiln.compile(model, emit="tensor")
    assert refusal(library, late._temporary_file).code == "dump-mismatch"


def test_it_needs_no_llvm(library, tmp_path):
    library.save(tmp_path / "model.so")
    onnx.save(layers(2), tmp_path / "v2.onnx")
    script = "import sys; sys.modules['llvmlite'] = None; from onnxkiln.cli import main; "
    line = [sys.executable, "-c", script + "sys.exit(main(sys.argv[1:]))", "compile", "v2.onnx"]
    subprocess.run([*line, "--emit", "weights", "--library", "model.so"], cwd=tmp_path, check=True)
    model = onnxkiln.load(tmp_path / "model.so", weights=tmp_path / "v2.safetensors")
    assert_computes(model.run({"x": X}), layers(2))
