"""What must hold alike on every platform that can be run here."""

import numpy as np
import onnx
import pytest

from onnxkiln import RunError
from support import peers
from support.libraries import model_text
from support.platforms import unpack

pytestmark = pytest.mark.parametrize("system", ["wine", "musl", "node"], indirect=True)

# The C library's mathematics, text, trees, sorting, containers, a product and a check.
FUNCTIONS = [
    "Exp",
    "Log",
    "Sin",
    "Cos",
    "Tan",
    "Asin",
    "Acos",
    "Atan",
    "Sinh",
    "Cosh",
    "Tanh",
    "Asinh",
    "Atanh",
]
EVERYTHING = model_text(f"""
g (double[N] d, float[N, 64] x, string[S] words, string[S] numbers, seq(float[?]) s,
   optional(float[2]) o, int64[1] at, uint8[N, 64] codes, int8[64, 40] signed)
  => (double[] maths, float[] floats, float[] product, int32[] dots, string[] joined, double[] read,
      string[] written, float[] scores, int64[] order, seq(float[?]) s2, optional(float[2]) o2,
      float[] picked, float[] random) <int64[2] size = {{64, 48}}, int64[1] k = {{3}}> {{
    f = Cast <to = 1> (d)
    {" ".join(f"d{name} = {name}(d) f{name} = {name}(f)" for name in FUNCTIONS)}
    dPow = Pow(d, d)
    fPow = Pow(f, f)
    dMod = Mod <fmod = 1> (dExp, d)
    fMod = Mod <fmod = 1> (fCosh, f)
    maths = Concat <axis = 0> ({", ".join(f"d{name}" for name in FUNCTIONS)}, dPow, dMod)
    floats = Concat <axis = 0> ({", ".join(f"f{name}" for name in FUNCTIONS)}, fPow, fMod)
    w = ConstantOfShape <value = float[1] {{0.5}}> (size)
    product = MatMul(x, w)
    dots = MatMulInteger(codes, signed)
    joined = StringConcat(words, numbers)
    read = Cast <to = 11> (numbers)
    written = Cast <to = 8> (read)
    scores = ai.onnx.ml.TreeEnsembleRegressor <
        n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2],
        nodes_featureids = [5, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_values = [0.0, 0.0, 0.0], nodes_truenodeids = [1, 0, 0],
        nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0], target_nodeids = [1, 2],
        target_ids = [0, 0], target_weights = [-1.0, 2.0]> (x)
    top, order = TopK(x, k)
    s2 = Identity(s)
    o2 = Identity(o)
    [pick] picked = Gather(f, at)
    random = RandomUniform <shape = [4]> ()
}}""")
D, X = np.linspace(0.11, 0.9, 37), np.random.default_rng(0).standard_normal((37, 64), np.float32)
FEEDS = {
    "d": D,
    "x": X,
    "words": np.array(["schön", "", "🙂", "a"], object),
    "numbers": np.array(["1.5", "-2e-30", "INF", "7"], object),
    "s": [X[0, :3], X[0, :0]],
    "o": X[1, :2],
    "at": np.array([3]),
    "codes": np.random.default_rng(1).integers(0, 256, (37, 64), np.uint8),
    "signed": np.random.default_rng(2).integers(-128, 128, (64, 40), np.int8),
}


@pytest.fixture(scope="module")
def bundles():
    return {}


@pytest.fixture
def bundle(system, bundles, tmp_path_factory):
    if system not in bundles:
        bundles[system] = unpack(tmp_path_factory.mktemp("all"), EVERYTHING, **dict(system.options))
    return bundles[system]


def mathematics(x):
    names = [name.lower().replace("a", "arc", name[0] == "A") for name in FUNCTIONS]
    return [*(getattr(np, name)(x) for name in names), x**x]


def test_every_service_of_the_runtime(system, bundle):
    maths, floats, product, dots, joined, read, written, *others = system.run(bundle, FEEDS)
    scores, order, s, o, picked, _ = others
    f = D.astype(np.float32)
    expected = np.concatenate([*mathematics(D), np.fmod(np.exp(D), D)])
    np.testing.assert_allclose(maths, expected, rtol=1e-12)
    expected = np.concatenate([*mathematics(f), np.fmod(np.cosh(f), f)])
    np.testing.assert_allclose(floats, expected, atol=2e-6)
    assert peers.relative_error(product, X @ np.full((64, 48), 0.5, np.float32)) < 1e-6
    assert (dots == FEEDS["codes"].astype(int) @ FEEDS["signed"]).all()
    assert joined.tolist() == ["schön1.5", "-2e-30", "🙂INF", "a7"]
    assert read.tolist() == [1.5, -2e-30, np.inf, 7]
    assert written.tolist() == ["1.5", "-2e-30", "INF", "7"]
    assert scores.ravel().tolist() == np.where(X[:, 5] <= 0, -1, 2).tolist()
    assert order.tolist() == np.argsort(-X)[:, :3].tolist()
    assert [each.tolist() for each in s] == [X[0, :3].tolist(), []]
    assert (o.tolist(), picked.tolist()) == (X[1, :2].tolist(), [f[3]])


def test_each_process_draws_its_own_random_numbers(system, bundle):
    first, second = (system.run(bundle, {**FEEDS, "o": None}) for _ in range(2))
    assert first[-3] is None and set(first[-1]).isdisjoint(second[-1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[:5]}, "input 'x' has size 5 on dimension 0, but 'N' is 37"),
        ({"at": np.array([1 << 40])}, "pick"),
    ],
)
def test_bad_inputs_are_refused(system, bundle, change, message):
    with pytest.raises(RunError, match=message):
        system.run(bundle, FEEDS | change)


def test_products_of_16_bit_integers(system, tmp_path):
    rng = np.random.default_rng(3)
    weights = rng.standard_normal((256, 200), np.float32)
    text = model_text("g (float[N, 256] x) => (float[N, 200] y) { y = MatMul(x, w) }")
    model = onnx.parser.parse_model(text.decode())
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    bundle = unpack(tmp_path, model, precision="i16", **dict(system.options))
    for rows in (1, 37):
        x = rng.standard_normal((rows, 256), np.float32)
        (got,), expected = system.run(bundle, {"x": x}), x.astype(np.float64) @ weights
        error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
        assert 1e-5 < error < 5e-4  # f32 would be more exact
