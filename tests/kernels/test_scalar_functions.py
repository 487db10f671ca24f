"""Every scalar function in every type, on the values where they tend to go wrong."""

import itertools
import math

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
    for name, got, want in zip(chosen, results, evaluate(module.main, inputs), strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-37, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_casts(dtype):
    module = trace(lambda x: [x.cast(to) for to in DTYPES], (dtype, "n"))
    x = np.array([0, 0.5, 1, 2.9, 127], dtype.numpy) if dtype.is_float else edge_values(dtype)
    for got, want in zip(run(build(module), x), evaluate(module.main, [x]), strict=True):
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


def test_f64_approximations_are_within_a_few_units():
    names = ("exp", "expm1", "log", "log1p", "tanh", "atanh")
    library = build(trace(lambda x: [prims.apply(n, x) for n in names], (DType.f64, "n")))
    every_magnitude = np.arange(0, 2**64 - 2**47, 2**47 - 1, np.uint64).view(np.float64)
    x = np.concatenate([every_magnitude, *(np.linspace(-n, n, 50_001) for n in (2, 750))])
    for name, got in zip(names, run(library, x), strict=True):
        with np.errstate(all="ignore"):
            want = getattr(np, name)(x)
        np.testing.assert_allclose(got, want, rtol=9e-16, atol=5e-324, err_msg=name)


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
