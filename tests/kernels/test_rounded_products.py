"""Products whose floats are rounded to 16-bit and 8-bit integers, against NumPy on the floats."""

from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxkiln import prims as p
from onnxkiln.ir import DType
from onnxkiln.passes import run_pass
from onnxkiln.prims import kiln
from onnxkiln.prims.evaluate import evaluate
from support.guard_pages import guarded_libraries
from support.kernels import (
    HOST,
    assert_close,
    assert_matches_numpy,
    build,
    fuse,
    random_inputs,
    run,
    trace,
)

F32, F64 = np.float32, np.float64
RNG = np.random.default_rng(0)
TOLERANCES = {"i16": 5e-4, "i8": 4e-2}
precisions = st.sampled_from(("i16", "i16", "i8"))
each_precision = pytest.mark.parametrize("precision", TOLERANCES)


def rounded(function, *shapes, precision="i16"):
    module = trace(function, *((DType.f32, *shape) for shape in shapes))
    module.attrs["kiln.plan"] = {"test": precision}
    return module


def forms_in(module):
    ops = fuse(module).entries[0].body.walk()
    return [op.attrs["form"] for op in ops if op.name == kiln.CONTRACT]


def weights(x, *shape):
    return x.graph.constant(np.random.default_rng(1).standard_normal(shape, F32))


def by(w):
    return lambda x: p.matmul(x, x.graph.constant(w))


def row_errors(got, want):
    return np.linalg.norm(got - want, axis=-1) / np.linalg.norm(want, axis=-1)


@settings(max_examples=12)
@given(
    st.sampled_from((1, 7, "m")),
    st.sampled_from((1, 3, 31, 64, 513, 1100)),
    st.sampled_from((2, 16, 33, 200)),
    precisions,
    st.sampled_from((guarded_libraries, nullcontext)),  # only the second keeps scratch
)
def test_products_with_weights(m, k, n, precision, guards):
    module = rounded(lambda x: p.matmul(x, weights(x, k, n)) + 1, (m, k), precision=precision)
    assert forms_in(module) == [precision]
    sizes = [{"m": rows} for rows in (0, 1, 5, 13, 600)] if m == "m" else [{}]
    assert_matches_numpy(module, sizes, tolerance=TOLERANCES[precision], guards=guards)


@settings(max_examples=10)
@given(
    st.sampled_from([(9, 8), ("n", "n"), ("n",)]),
    st.sampled_from((1, 1, 3)),
    st.sampled_from((3, 17, 64)),
    st.sampled_from([(1, 2, 1), (3, 1, 1), (3, 2, 1), (3, 1, 2)]),
    precisions,
)
def test_convolutions(space, groups, channels, window, precision):
    (taps, stride, dilation), rank = window, len(space)

    def layer(x):
        w = weights(x, groups * 24, channels, *[taps] * rank)
        x = x.pad([0, 0] + [2] * rank, [0, 0] + [1] * rank)
        return p.conv(x, w, [stride] * rank, [dilation] * rank, groups)

    module = rounded(layer, ("batch", groups * channels, *space), precision=precision)
    assert forms_in(module) == [precision]
    sizes = [{"batch": batch, "n": n} for batch, n in ((1, 9), (2, 17), (0, 5), (1, 2))]
    assert_matches_numpy(module, sizes, tolerance=TOLERANCES[precision])


@each_precision
def test_attention_is_still_blockwise(precision):
    def attend(q, k, v):
        scores = p.matmul(q, k.transpose([0, 2, 1])) * 0.05
        e = p.exp(scores - scores.max(-1, keepdims=True))
        return p.matmul(e / e.sum(-1, keepdims=True), v)

    module = rounded(attend, (2, "m", 131), (2, "n", 131), (2, "n", 130), precision=precision)
    assert forms_in(module) == [precision] * 2
    assert kiln.CHAIN in {op.name for op in fuse(module).entries[0].body.ops}
    sizes = [{"m": m, "n": n} for m, n in ((1, 1), (7, 65), (50, 1031), (0, 3), (3, 0))]
    assert_matches_numpy(module, sizes, tolerance=TOLERANCES[precision])


def test_winograd_keeps_a_fault_to_its_windows():
    def layers(x):
        x = p.conv(x, weights(x, 128, 128, 1, 1), [1, 1], [1, 1])
        return p.conv(x, weights(x, 128, 128, 3, 3), [1, 1], [1, 1])

    module = rounded(layers, (1, 128, 26, 26))
    assert forms_in(module) == ["i16"] * 2
    assert kiln.TRANSFORM in {op.name for op in fuse(module).entries[0].body.walk()}
    library, (x,) = build(module), random_inputs(RNG, module, {})
    for odd in (1, 1e9, np.nan):
        x[0, 5, 9, 9] = odd
        (got,), (want,) = run(library, x), evaluate(module.entries[0], [x])
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
        assert np.nanmax(row_errors(*(np.moveaxis(F64(y), 1, -1) for y in (got, want)))) < 5e-3


@each_precision
def test_a_row_depends_on_no_other(precision):
    library = build(
        rounded(by(RNG.standard_normal((700, 40), F32)), ("m", 700), precision=precision)
    )
    x = RNG.standard_normal((9, 700), F32)
    x[0], x[1, 699], x[2, 0], x[3, 5], x[4] = 0, np.nan, np.inf, -np.inf, x[4] * 1e30
    (together,) = run(library, x)
    assert not together[0].any() and np.isnan(together[1:4]).all()
    np.testing.assert_array_equal(together, [run(library, row[None])[0][0] for row in x])


@pytest.mark.parametrize("is_weight", [True, False])
@pytest.mark.parametrize(
    ("left", "right"), [(3e38, 1e-4), (1e-4, 3e38), (1e-42, 1e20), (1e20, 1e-42), (1e-19, 1e-15)]
)
def test_the_whole_range_of_floats(left, right, is_weight):
    x, w = F32(RNG.uniform(-1, 1, (9, 600)) * left), F32(RNG.uniform(-1, 1, (600, 20)) * right)
    operands = [x] if is_weight else [x, w]
    module = rounded(by(w) if is_weight else p.matmul, *(each.shape for each in operands))
    assert forms_in(module) == ["i16"]
    assert row_errors(F64(run(build(module), *operands)[0]), F64(x) @ F64(w)).max() < 1e-3


def test_no_sum_overflows_at_a_depth_of_a_million():
    """Rows and columns that point the same way give the greatest sums."""
    w = np.ones((1_000_003, 4), F32)
    w[:, 1], w[1:, 2], w[:, 3] = -1, 0, RNG.standard_normal(len(w))
    x = np.ascontiguousarray(w.T)
    (got,) = run(build(rounded(by(w), x.shape)), x)
    assert row_errors(got, F64(x) @ F64(w)).max() < 1e-3


def test_a_tied_embedding_is_stored_once():
    table = RNG.standard_normal((1003, 600), F32)

    def language_model(ids):
        embedded = p.gather(ids.graph.constant(table), [ids * 7])
        return embedded, p.matmul(embedded, ids.graph.constant(table.T.copy()))

    module = trace(language_model, (DType.i64, 9))
    module.attrs["kiln.precision"] = "i16"
    types = [op.result.type for op in fuse(module).entries[0].body.ops if op.name == kiln.CONSTANT]
    assert sum(np.prod(each.shape) * each.dtype.itemsize for each in types) < 0.52 * table.nbytes
    assert_matches_numpy(module, tolerance=TOLERANCES["i16"])


def test_weights_that_are_not_finite_stay_f32():
    w = np.ones((640, 64), F32)
    w[3, 5] = np.inf
    assert forms_in(rounded(by(w), (9, 640))) == ["f32"]


@each_precision
def test_the_numpy_rule_reads_the_panels(precision):
    module = rounded(by(RNG.standard_normal((601, 21), F32)), (3, 601), precision=precision)
    inputs, packed = random_inputs(RNG, module, {}), module
    for name in ("simplify", "plan-products", "choose-layouts"):
        packed = run_pass(name, packed, HOST)
    got, want = (evaluate(each.entries[0], inputs)[0] for each in (packed, module))
    assert_close(got, want, TOLERANCES[precision])


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_bytes_by_weights_of_one_sign_fit_their_sums_of_16_bits(sign):
    w = sign * np.random.default_rng(2).uniform(0.97, 1, (96, 32)).astype(F32)
    x = np.ones((7, 96), F32)
    (got,) = run(build(rounded(by(w), (7, 96), precision="i8")), x)
    assert row_errors(got, x @ w).max() < TOLERANCES["i8"]
