"""Every scalar function in every type, on the values where they tend to go wrong."""

import itertools
import math
from decimal import Decimal

import numpy as np
import pytest

from onnxkiln import prims
from onnxkiln.ir import DType
from onnxkiln.prims.evaluate import evaluate
from onnxkiln.prims.scalar import SCALAR_FUNCTIONS
from support.kernels import TARGETS, build, run, trace

DTYPES = [dtype for dtype in DType if not dtype.is_narrow and dtype is not DType.string]


def edge_values(dtype):
    if dtype.is_float:
        return np.array(
            [0, -0.0, 0.5, -1, 1.5, 2.5, -7.25, 100, np.inf, -np.inf, np.nan], dtype.numpy
        )
    if dtype is DType.bool:
        return np.array([False, True])
    limits = np.iinfo(dtype.numpy)
    values = [limits.min, -7, -1, 0, 1, 2, 7, dtype.bits - 1, dtype.bits, limits.max]
    return np.array([value for value in values if value >= limits.min], dtype.numpy)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_functions(dtype):
    chosen = {n: f for n, f in SCALAR_FUNCTIONS.items() if dtype.kind in f.kinds and f.arity < 3}
    module = trace(
        lambda *xs: [prims.apply(name, *xs[: f.arity]) for name, f in chosen.items()],
        *[(dtype, "n")] * 2,
    )
    inputs = np.array(list(itertools.product(edge_values(dtype), repeat=2))).T.copy()
    results = run(build(module), *inputs)
    for name, got, want in zip(chosen, results, evaluate(module.entries[0], inputs), strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-37, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_casts(dtype):
    module = trace(lambda x: [x.cast(to) for to in DTYPES], (dtype, "n"))
    x = np.array([0, 0.5, 1, 2.9, 127], dtype.numpy) if dtype.is_float else edge_values(dtype)
    for got, want in zip(run(build(module), x), evaluate(module.entries[0], [x]), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_approximations_keep_their_error_bounds(target):
    bounds = dict.fromkeys(("exp", "log", "sin", "cos"), 2e-7)
    bounds |= dict.fromkeys(("expm1", "log1p", "tanh", "erf"), 5e-7)
    bounds |= dict.fromkeys(("tan", "asin", "acos", "atan", "atanh"), 5e-7)
    bounds |= dict.fromkeys(("sinh", "cosh", "asinh", "acosh"), 1e-7)
    exact = {name: getattr(np, name, np.vectorize(math.erf)) for name in bounds}
    library = build(trace(lambda x: [prims.apply(n, x) for n in bounds], (DType.f32, "n")), target)
    every_magnitude = np.arange(0, 2**32, 21_601, np.uint32).view(np.float32)
    x = np.concatenate([every_magnitude, np.linspace(-110, 110, 200_001, dtype=np.float32)])
    results = dict(zip(bounds, run(library, x), strict=True))
    for name, bound in bounds.items():
        with np.errstate(all="ignore"):
            want = exact[name](x.astype(np.float64))
            want[np.isinf(want.astype(np.float32))] *= np.inf
        np.testing.assert_allclose(results[name], want, rtol=bound, atol=2.0**-148, err_msg=name)
    for name, limit in (("tanh", 11), ("erf", 4.5)):
        far = np.abs(x) >= limit
        np.testing.assert_array_equal(results[name][far], np.sign(x[far]))


@pytest.mark.parametrize("target", [TARGETS[0], TARGETS[-1]], ids=lambda target: target.name)
def test_f64_approximations_are_within_a_few_units(target):
    names = ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "erf")
    names += ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
    library = build(trace(lambda x: [prims.apply(n, x) for n in names], (DType.f64, "n")), target)
    every_magnitude = np.arange(0, 2**64 - 2**47, 2**47 - 1, np.uint64).view(np.float64)
    spans = [np.linspace(-n, n, 50_001) for n in (2, 7, 750)]
    near_zeros = np.arange(0, 660_000, 11) * (np.pi / 2)
    x = np.concatenate([every_magnitude, *spans, near_zeros, 1 + np.arange(-99, 99) * 2.0**-52])
    for name, got in zip(names, run(library, x), strict=True):
        with np.errstate(all="ignore"):
            want = getattr(np, name, np.vectorize(math.erf))(x)
        np.testing.assert_allclose(got, want, rtol=9e-16, atol=5e-324, err_msg=name)


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64], ids=str)
def test_odd_functions_keep_the_sign_of_zero_and_cosines_start_at_one(dtype):
    odd = ("sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "erf")
    module = trace(lambda x: [prims.apply(n, x) for n in (*odd, "cos", "cosh")], (dtype, "n"))
    *zeros, cos, cosh = run(build(module), np.array([0.0, -0.0], dtype.numpy))
    assert [np.signbit(each).tolist() for each in zeros] == [[False, True]] * len(odd)
    np.testing.assert_array_equal([*zeros, cos - 1, cosh - 1], 0)


@pytest.mark.parametrize(("dtype", "bound"), [(DType.f32, 3e-7), (DType.f64, 6e-16)], ids=str)
def test_exponentials_below_the_greatest_reach_the_subnormals(dtype, bound):
    library = build(trace(lambda x: prims.exp(x - x.max(1, keepdims=True)), (dtype, 2, "n")))
    least = np.finfo(dtype.numpy).smallest_subnormal
    row = np.array([*np.linspace(0, 1.1 * np.log(least), 100_000), -1e30, -np.inf], dtype.numpy)
    (got,) = run(library, np.stack([row, np.where(row == row[5], np.nan, row)]))
    np.testing.assert_allclose(got[0], np.exp(row.astype("d")), rtol=bound, atol=least)
    assert not got[0, -2:].any() and np.isnan(got[1]).all()


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_powers_in_f64(target):
    module = trace(lambda *xs: prims.apply("pow", *xs), *[(DType.f64, "n")] * 2)
    library, rng = build(module, target), np.random.default_rng(0)
    x = np.concatenate([np.exp(rng.uniform(-700, 700, 900)), rng.uniform(0.7, 1.42, 900)])
    y = rng.uniform(-705, 705, len(x)) / np.log(x)
    want = [float(Decimal(a) ** Decimal(b)) for a, b in zip(x, y, strict=True)]
    np.testing.assert_array_max_ulp(run(library, x, y)[0], np.array(want), 1)
    exact = [(a, n, a**n) for a in range(-99, 100) for n in range(54) if abs(a**n) < 2**53]
    exact += [(a * a, 0.5, a) for a in range(999)] + [(2, n, 2.0**n) for n in range(-1074, 1024)]
    x, y, want = np.array(exact, float).T.copy()
    np.testing.assert_array_equal(run(library, x, y)[0], want)


def test_powers_are_rounded_from_the_exact_value():
    rng = np.random.default_rng(0)
    x = np.concatenate([np.exp(rng.uniform(-90, 88, 9000)), rng.integers(-40, 40, 9000)])
    y = np.concatenate([rng.uniform(-3, 3, 9000), rng.integers(-8, 10, 9000) / 2])
    x, y = x.astype("f"), y.astype("f")
    (got,) = run(build(trace(lambda *xs: prims.apply("pow", *xs), *[(DType.f32, "n")] * 2)), x, y)
    with np.errstate(all="ignore"):
        want = (x.astype("d") ** y).astype("f")
    np.testing.assert_allclose(got, want, rtol=1.2e-7, atol=2.0**-149)
    is_whole = (y >= 0) & (y % 1 == 0) & (abs(want) < 2**24)
    np.testing.assert_array_equal(got[is_whole], want[is_whole])


@pytest.mark.parametrize("dtype", [DType.f32, DType.f64], ids=str)
def test_the_denominator_of_a_sigmoid(dtype):
    limits = np.finfo(dtype.numpy)
    ends = [np.inf, -np.inf, np.nan, limits.max, limits.min]
    x = np.append(np.linspace(-1.2, 1.2, 100_001) * np.log(limits.max), ends).astype(dtype.numpy)
    (got,) = run(build(trace(lambda x: 1 + prims.exp(x), (dtype, "n"))), x)
    with np.errstate(over="ignore"):
        want = (1 + np.exp(x.astype(np.longdouble))).astype(dtype.numpy)
    np.testing.assert_allclose(got, want, rtol=2 * limits.eps)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_a_sigmoid_keeps_its_relative_error_in_the_tail(target):
    ends = [0, 30, np.inf, -200, -np.inf, np.nan]
    x = np.append(np.linspace(-100, 20, 400_001), ends).astype("f")
    (got,) = run(build(trace(prims.sigmoid, (DType.f32, "n")), target), x)
    limits = np.finfo("f")
    want = 1 / (1 + np.exp(-x.astype("d")))
    np.testing.assert_allclose(got, want, rtol=2.5 * limits.eps, atol=limits.tiny / 2)
    np.testing.assert_array_equal(got[-len(ends) :], [0.5, 1, 1, 0, 0, np.nan])
