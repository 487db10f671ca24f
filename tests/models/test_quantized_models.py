"""Quantised and half-precision models: what they compute, and that they stay narrow."""

import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxkiln
from support.peers import compiled, onnx_runtime, relative_error

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>\n'
rng = np.random.default_rng(0)


def model_of(text, **constants):
    model = onnx.parser.parse_model(HEADER + text)
    arrays = (numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    model.graph.initializer.extend(arrays)
    return model


def artifact(model, emit, **options):
    with tempfile.TemporaryDirectory() as folder:
        return onnxkiln.compile(model, emit=emit, **options).save(Path(folder, "a")).read_bytes()


def dump(model, emit="fused", **options):
    return artifact(model, emit, elide=True, **options).decode()


def qdq_network(activations, filters, zero_of_filters):
    """A residual block, a depthwise layer, pools, a join and a classifier, with each result
    quantised. The scales are powers of two, so that no order of operations rounds otherwise."""
    middle = 128 if activations == np.uint8 else 0
    constants = {"z": activations(middle - 28), "z2": activations(middle + 9)}
    constants |= {"s": np.float32(2**-4), "s2": np.float32(2**-3)}
    lines = []

    def node(name, text, end=""):
        lines.append(f"""{name}_real = {text}
            {name}_codes = QuantizeLinear({name}_real, s{end}, z{end})
            {name} = DequantizeLinear({name}_codes, s{end}, z{end})""")

    def weights(name, *shape, axis=0):
        limits, count = np.iinfo(filters), shape[axis]
        constants[f"{name}_q"] = rng.integers(limits.min, limits.max + 1, shape).astype(filters)
        constants[f"{name}_s"] = (2.0 ** rng.integers(-11, -8, count)).astype("f")
        constants[f"{name}_z"] = np.resize(np.array(zero_of_filters, filters), count)
        constants[f"{name}_b"] = rng.integers(-64, 64, count).astype("f") / 64
        lines.append(f"{name} = DequantizeLinear <axis = {axis}> ({name}_q, {name}_s, {name}_z)")

    for name, shape in ("wa", (19, 3, 3, 3)), ("wb", (19, 19, 1, 1)), ("wc", (19, 1, 3, 3)):
        weights(name, *shape)
    weights("wd", 38, 7, axis=1)
    node("a", "Identity(x)")
    lines.append("linear = Conv <pads = [1, 1, 1, 1], strides = [2, 1]> (a, wa, wa_b)")
    node("b", "Relu(linear)")
    node("c", "MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (b)")
    node("d", "Conv(c, wb, wb_b)", "2")
    node("e", "Add(c, d)")
    node("f", "Conv <group = 19, pads = [1, 1, 1, 1]> (e, wc)", "2")
    node("g", "Concat <axis = 1> (e, f)")
    node("h", "GlobalAveragePool(g)")
    node("i", "Flatten(h)")
    node("y", "Gemm(i, wd, wd_b)")
    body = "\n".join(lines)
    return model_of(f"qdq (float[N, 3, 8, 8] x) => (float y, float g) {{ {body} }}", **constants)


@pytest.mark.parametrize(
    "types", [(np.uint8, np.int8, [0]), (np.int8, np.int8, [0]), (np.uint8, np.uint8, [120, 131])]
)
def test_a_qdq_graph_runs_in_integers(types):
    model = qdq_network(*types)
    library, peer = compiled(model), onnx_runtime(model.SerializeToString())
    feeds = {"x": 2 * rng.standard_normal((3, 3, 8, 8), "f")}
    for got, want in zip(library.run(feeds), peer.run(None, feeds), strict=True):
        assert len(np.unique(want)) > 8
        np.testing.assert_array_equal(got, want)
    text = dump(model)
    products = [line for line in text.splitlines() if "kiln.contract" in line]
    assert len(products) >= 3 and all("xi32" in line for line in products)
    assert "byte_mul" in text
    assert "xi32" not in dump(model, precision="strict")


@pytest.mark.parametrize("zeros", [(np.uint8(7), np.int8(-3)), (np.int8(0), np.uint8(200))])
@pytest.mark.parametrize("depth", [22, "K"])
def test_two_quantised_activations_are_multiplied_in_integers(zeros, depth):
    model = product_of_activations(zeros, depth)
    feeds = {"a": rng.standard_normal((2, 9, 22), "f"), "b": rng.standard_normal((2, 22, 35), "f")}
    (want,) = onnx_runtime(model.SerializeToString()).run(None, feeds)
    np.testing.assert_array_equal(compiled(model).run(feeds)[0], want)
    assert set(re.findall(r'form = "(\w+)"', dump(model))) == {"u8_i8"}


def test_a_sum_of_quantised_activations_may_pass_32_bits():
    library = compiled(product_of_activations((np.uint8(0), np.uint8(255)), "K"))
    for depth in (0, 1, 33_024, 33_025, 100_003):
        feeds = {"a": np.full((2, 3, depth), 99, "f"), "b": np.full((2, depth, 5), -99, "f")}
        np.testing.assert_allclose(library.run(feeds)[0], -depth * (255 / 32) ** 2, rtol=1e-6)


def product_of_activations(zeros, depth):
    return model_of(
        f"""g (float[2, M, {depth}] a, float[2, {depth}, N] b) => (float y) {{
        aq = QuantizeLinear(a, s, za) ad = DequantizeLinear(aq, s, za)
        bq = QuantizeLinear(b, s, zb) bd = DequantizeLinear(bq, s, zb)
        y = MatMul(ad, bd)
    }}""",
        s=np.float32(2**-5),
        **dict(zip(("za", "zb"), zeros, strict=True)),
    )


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(7), np.int8(-127), np.int8(100)])
def test_a_quantiser_rounds_ties_to_even_before_it_adds_the_zero_point(zero):
    text = "g (float[N] x) => (y) { y = QuantizeLinear(x, s, z) }"
    model, limits = model_of(text, s=np.float32(2), z=zero), np.iinfo(zero.dtype)
    x = np.array([*range(-600, 600), 1e30, -1e30, np.inf, -np.inf], "f")
    want = np.clip(np.rint(x / 2) + int(zero), limits.min, limits.max)
    np.testing.assert_array_equal(compiled(model).run({"x": x})[0], want)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("half", [False, True], ids=["f32", "f16"])
def test_accuracy_level_decides_whether_rows_are_rounded(bits, half):
    def model_at(level, type):
        own, dtype = np.random.default_rng(0), {"float": "f4", "float16": "f2"}[type]
        text = f"""nbits ({type}[N, 200] x) => ({type} y) {{ y = com.microsoft.MatMulNBits
            <K = 200, N = 45, bits = {bits}, block_size = 64, accuracy_level = {level}> (x, w, s, z)
        }}"""
        return model_of(
            text,
            w=own.integers(0, 256, (45, 4, 8 * bits), np.uint8),
            s=(own.integers(1, 999, 45 * 4) / 2**14).astype(dtype),
            z=own.integers(0, 256, 45 * bits // 2, np.uint8),
        )

    type, x = "float16" if half else "float", rng.standard_normal((5, 200)).astype("f2")
    (want,) = onnx_runtime(model_at(0, "float").SerializeToString()).run(None, {"x": x.astype("f")})

    def error(level, **options):
        (got,) = compiled(model_at(level, type), **options).run({"x": x if half else x.astype("f")})
        return relative_error(got.astype("f"), want)

    assert max(error(0), error(4, precision="strict")) < (5e-4 if half else 1e-6)
    assert 2e-3 < error(4) < 8e-3


def test_a_tied_table_of_4_bits_is_stored_once():
    text = """tied (int64[N] ids) => (float rows, float y) <int64[2] shape = {12000, 128}> {
        table = Reshape(w, shape)
        rows = com.microsoft.GatherBlockQuantized <block_size = 32> (table, ids, s)
        y = com.microsoft.MatMulNBits <K = 256, N = 12000, block_size = 32, accuracy_level = 4>
            (rows, w, s)
    }"""
    w, s = rng.integers(0, 256, (12000, 8, 16), np.uint8), rng.random((12000, 8), "f")
    model, feeds = model_of(text, w=w, s=s), {"ids": np.array([11999, 0, -7, 1234])}
    (rows, y), want = (
        compiled(model).run(feeds),
        onnx_runtime(model.SerializeToString()).run(None, feeds),
    )
    np.testing.assert_array_equal(rows, want[0])
    assert relative_error(y, want[1]) < 1e-2
    assert len(artifact(model, "so")) < 1.25 * model.ByteSize()


SQUARES = """squares (float16[2] x) => (float16 kept, float16 cast, float16 square) {
    square = Mul(x, x)
    moved = Transpose(square)
    kept = Sqrt(moved)
    wide = Cast <to = 1> (square)
    narrow = Cast <to = 10> (wide)
    cast = Sqrt(narrow)
}"""


@pytest.mark.parametrize(("precision", "kept"), [("f32", 600), ("strict", np.inf)])
def test_halves_are_rounded_by_a_cast_and_at_outputs(precision, kept):
    outputs = compiled(model_of(SQUARES), precision=precision).run({"x": np.array([3, 600], "f2")})
    np.testing.assert_array_equal(outputs, [[3, kept], [3, np.inf], [9, np.inf]])


def test_an_unrounded_dump_cannot_become_strict():
    with pytest.raises(onnxkiln.CompileError, match="cannot be `strict`"):
        onnxkiln.compile(dump(model_of(SQUARES), "tensor").encode(), precision="strict")


def test_bf16_halves_the_weights():
    w, x = rng.standard_normal((500, 900), "f"), rng.standard_normal((7, 500), "f")
    model = model_of("g (float[7, 500] x) => (float y) { y = MatMul(x, w) }", w=w)
    assert 1e-3 < relative_error(compiled(model, precision="bf16").run({"x": x})[0], x @ w) < 4e-3
    assert len(artifact(model, "so", precision="bf16")) < 0.6 * w.nbytes


def test_verify_allows_for_amplified_rounding():
    layer = """m{0} = MatMul(x{0}, w) t{0} = Tanh(m{0})
        q{0} = QuantizeLinear(t{0}, s, z) x{1} = DequantizeLinear(q{0}, s, z)"""
    body = "\n".join(layer.format(i, i + 1) for i in range(20))
    w = np.random.default_rng(0).standard_normal((64, 64), "f") / 3
    text = f"deep (float[900, 64] x0) => (float x20) {{ {body} }}"
    model = model_of(text, w=w, s=np.float32(1 / 30), z=np.uint8(128))
    report = onnxkiln.compile(model, verify=True).reports["verify"]
    assert report["passed"] and 0.05 < report["tolerance"] <= 0.25
    assert "rounds its activations" in report["note"] and "itself by" in report["note"]
    assert onnxkiln.compile(model, verify=True, tolerance=0.3).reports["verify"]["tolerance"] == 0.3
