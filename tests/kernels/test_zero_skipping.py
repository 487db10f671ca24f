"""Products that skip the zeros of a Relu give what plain ones give."""

from contextlib import nullcontext

import numpy as np
import pytest

from onnxkiln import prims as p
from onnxkiln.ir import DType
from onnxkiln.target import resolve_target
from support.kernels import assert_close, assert_matches_numpy, build, fuse, run, trace

F32, AVX2 = DType.f32, resolve_target("x86-64-v3")


def normal(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def skips(module):
    schedules = [op.attrs.get("schedules") for op in fuse(module, AVX2).entries[0].body.walk()]
    return "f32_skipping" in str(schedules)


def product(w, rectify=lambda x: p.maximum(x, 0)):
    return trace(lambda x: p.matmul(rectify(x), x.graph.constant(w)), (F32, "m", len(w)))


@pytest.mark.parametrize(
    ("depth", "columns"), [(32, 64), (50, 96), (104, 80), (200, 119), (1030, 264), (64, 211)]
)
def test_the_sums_are_those_of_a_plain_product(depth, columns):
    w, rng = normal(depth, columns), np.random.default_rng(0)
    assert skips(product(w))
    skipping, plain = build(product(w), AVX2), build(product(w, abs), AVX2)
    for rows in 0, 1, 2, 5, 6, 13, 301:
        # Each row has a share of zeros of its own, from none to all.
        is_kept = rng.random((rows, depth)) < rng.choice([0, 0.1, 0.5, 1, 1, 1], (rows, 1))
        x = abs(normal(rows, depth)) * is_kept
        x[3:4, -1], x[7:8, 0] = np.nan, np.inf
        (got,), (want,) = run(skipping, x), run(plain, x)
        np.testing.assert_array_equal(got, want)
        assert_close(got, (x.astype("d") @ w).astype("f"))


@pytest.mark.parametrize("outlier", [np.inf, np.nan])
def test_a_zero_times_a_weight_that_is_not_finite_is_nan(outlier):
    w = normal(64, 64)
    w[5, 9] = outlier
    (got,) = run(build(product(w), AVX2), np.zeros((20, 64), "f"))
    np.testing.assert_array_equal(np.isnan(got), np.broadcast_to(np.arange(64) == 9, got.shape))


@pytest.mark.parametrize(("taps", "stride", "groups"), [(1, 1, 1), (3, 2, 1), (3, 2, 2)])
def test_convolutions_with_a_residual(taps, stride, groups):
    def layers(x):
        def conv(x, *shape, stride=1, groups=1):
            return p.conv(x, x.graph.constant(normal(*shape) / 9), [stride] * 2, [1, 1], groups)

        x = p.clip(conv(x, 96, 8, 1, 1), 0, 6).pad([0, 0, 1, 1], [0, 0, 1, 1])
        y = conv(x, 152 * groups, 96 // groups, taps, taps, stride=stride, groups=groups)
        return (y + conv(p.maximum(y, 0), 152 * groups, 152 * groups, 1, 1)).sum(2)

    module = trace(layers, (F32, 2, 8, "n", 19))
    assert skips(module)
    assert_matches_numpy(module, [{"n": n} for n in (1, 30)], AVX2, guards=nullcontext)


@pytest.mark.parametrize(
    ("rectify", "expected"),
    [
        (lambda x: p.clip(x, 0, 6), True),
        (lambda x: p.maximum(x, 0) * p.sigmoid(x[:1]), True),
        (lambda x: p.concat([p.maximum(x, 0), p.maximum(-x, 0)], 0), True),
        (lambda x: x * p.clip(x + 3, 0, 6), False),
        (lambda x: p.maximum(x, 0) + 1, False),
    ],
)
def test_which_values_are_taken_to_have_zeros(rectify, expected):
    assert skips(product(normal(64, 64), rectify)) == expected
