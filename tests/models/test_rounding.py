"""No rewrite changes the rounding of a value that the graph then rounds, compares or truncates."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxkiln
from support.libraries import model_text
from support.peers import compiled

RNG = np.random.default_rng(0)
F32, F16 = np.float32, np.float16


def model(graph, **weights):
    proto = onnx.parser.parse_model(model_text(graph).decode())
    proto.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    return proto.SerializeToString()


def fused(content, tmp_path):
    onnxkiln.compile(content, emit="fused", elide=True).save(tmp_path / "dump")
    return (tmp_path / "dump").read_text()


def test_a_quantiser_divides_plain_arithmetic_as_written():
    content = model("""g (uint8[n] r, uint8[n] g) => (uint8[n] y)
        <float a = {299}, float b = {701}, float s = {1000}> {
        rf = Cast <to = 1> (r)  gf = Cast <to = 1> (g)
        p = Mul(rf, a)  q = Mul(gf, b)  t = Add(p, q)  y = QuantizeLinear(t, s)
    }""")
    r, g = np.indices((256, 256), np.uint8).reshape(2, -1)
    want = np.rint((F32(r) * 299 + F32(g) * 701) / F32(1000)).astype(np.uint8)
    np.testing.assert_array_equal(compiled(content).run({"r": r, "g": g})[0], want)


def test_a_product_that_is_a_node_of_its_own_is_rounded_before_the_sum():
    content = model("""g (float[2, n] x, float[2, n] w) => (float[1, n] y) <int64[1] a = {0}> {
        p = Mul(x, w)  y = ReduceSum(p, a)
    }""")
    x, w = RNG.standard_normal((2, 2, 999), F32)
    np.testing.assert_array_equal(compiled(content).run({"x": x, "w": w})[0][0], (x * w).sum(0))


@pytest.mark.parametrize("last", ["Floor(p)", "Cast <to = 6> (p)", "Less(p, half)", "Tanh(p)"])
def test_scaled_bytes_are_multiplied_in_floats_where_the_result_is_rounded(last, tmp_path):
    graph = f"""g (uint8[9, 64] x) => (y) <float s = {{0.1}}, float half = {{0.5}}> {{
        xf = Cast <to = 1> (x)  a = Mul(xf, s)  wf = Cast <to = 1> (w)  b = Mul(wf, s)
        p = MatMul(a, b)  y = {last}
    }}"""
    content = model(graph, w=RNG.integers(-99, 99, (64, 32), np.int8))
    assert ('"u8_i8"' in fused(content, tmp_path)) == last.startswith("Tanh")


def test_two_scales_of_a_table_are_applied_in_turn():
    codes, scales = RNG.integers(-99, 99, (64, 32), np.int8), RNG.uniform(1, 2, (64, 1)).astype(F32)
    graph = """g (int64[64] i, float[64, 32] x) => (y) <float s = {0.1}> {
        f = Cast <to = 1> (codes)  a = Mul(f, scales)  b = Mul(a, s)
        rows = Gather(b, i)  y = Equal(rows, x)
    }"""
    feeds = {"i": np.arange(64), "x": F32(codes) * scales * F32(0.1)}
    assert compiled(model(graph, codes=codes, scales=scales)).run(feeds)[0].all()


@pytest.mark.parametrize(
    ("last", "is_transformed"),
    [
        *((each, False) for each in ("Round(r)", "Sign(r)", "ArgMax(r)", "Cast <to = 2> (r)")),
        *((each, True) for each in ("LeakyRelu(r)", "Elu(r)", "Sigmoid(r)")),
    ],
)
def test_winograd_feeds_no_step(last, is_transformed, tmp_path):
    graph = f"""g (float[1, 64, 24, 24] x) => (y) {{
        h = Conv(x, mix)  c = Conv(h, w)  r = Neg(c)  y = {last}
    }}"""
    mix, w = (RNG.standard_normal((64, 64, n, n), F32) for n in (1, 3))
    assert ("kiln.transform" in fused(model(graph, mix=mix, w=w), tmp_path)) == is_transformed


@pytest.mark.parametrize(
    ("node", "rule"),
    [
        ("Floor(s)", np.floor),
        ("Ceil(s)", np.ceil),
        ("Round(s)", np.rint),
        ("IsInf(s)", np.isinf),
        ("Sign(s)", np.sign),
        ("Cast <to = 9> (s)", lambda s: s != 0),
        ("Equal(s, t)", lambda s: s == s),
        ("Less(s, t)", lambda s: s < s),
        ("ArgMax <axis = 1, keepdims = 0> (s)", lambda s: s.argmax(1)),
        ("Hardmax(s)", lambda s: np.eye(2, dtype=F16)[s.argmax(1)]),
        ("ThresholdedRelu(s)", lambda s: np.where(s > 1, s, 0)),
    ],
)
def test_an_operator_that_is_not_continuous_sees_f16(node, rule):
    content = model(f"""g (float16[n, 2] a, float16[n, 2] b, float16[n, 2] t) => (y) {{
        s = Mul(a, b)  y = {node}
    }}""")
    a = np.array([[300, 1e-4], [1, 1.001], [0.3333, 0.1], [2.5, 0.8335]], F16)
    b = np.array([[300, 1e-4], [1.002, 1.001], [3, 10.01], [1, 3]], F16)
    with np.errstate(over="ignore"):
        s = a * b
    np.testing.assert_array_equal(compiled(content).run({"a": a, "b": b, "t": s})[0], rule(s))


@pytest.mark.parametrize(
    ("node", "rule"),
    [
        ("Pow(x, two)", lambda x: x * x),
        ("Pow(x, three)", lambda x: x**3),
        ("Pow(squares, half)", lambda x: x),
        ("Pow(two, small)", lambda x: 2 ** (x % 8)),
        ("Pow(ten, small)", lambda x: 10 ** (x % 8)),
        ("Mean(x, x, x)", lambda x: x),
        ("AveragePool <kernel_shape = [7]> (sevens)", lambda x: x[:, None, None]),
        ("ReduceMean(sevens, last)", lambda x: x[:, None, None]),
    ],
)
def test_exact_integers_stay_exact(node, rule):
    content = model(f"""g (float[n] x, float[n] squares, float[n] small, float[n, 1, 7] sevens)
        => (y) <float two = {{2}}, float three = {{3}}, float half = {{0.5}}, float ten = {{10}},
        int64[1] last = {{2}}> {{ y = {node} }}""")
    x = np.arange(256.0)
    feeds = {"x": x, "squares": x * x, "small": x % 8, "sevens": np.tile(x[:, None, None], 7)}
    (got,) = compiled(content).run({name: F32(each) for name, each in feeds.items()})
    np.testing.assert_array_equal(got, rule(x))
