"""Pools and reductions along rows, also of values that are not finite."""

import numpy as np
import pytest

from onnxkiln.ir import DType
from onnxkiln.ops.activations import log_softmax, softmax
from onnxkiln.prims import matmul
from onnxkiln.schedules.reductions import Rows
from support.kernels import (
    assert_close,
    assert_matches_numpy,
    build,
    every_target,
    expected_results,
    fuse,
    run,
    trace,
)

F32 = DType.f32


def with_outliers(shape, share):
    rng = np.random.default_rng(0)
    outliers = rng.choice([np.nan, np.inf, -np.inf], shape)
    return np.where(rng.random(shape) < share, outliers, rng.standard_normal(shape)).astype("f")


def kernels_of(module):
    return [op for op in fuse(module).entries[0].body.ops if op.name == "kiln.kernel"]


def pooled(x, size, stride, dilation, before, after, fill=-np.inf):
    x = x.pad([0, 0, before, after], [0, 0, after, before], fill)
    return x.window(2, size, stride, dilation).window(3, size, stride, dilation).max([-2, -1])


@every_target
def test_pools_of_planes_and_of_pixels(target):
    windows = (3, 2, 1, 1, 1), (9, 1, 1, 4, 4), (2, 1, 1, 0, 1), (3, 1, 2, 1, 1), (2, 2, 1, 2, 1)

    def pools(x):
        images = x, x.transpose([0, 3, 1, 2])
        results = [pooled(image, *window) for image in images for window in windows]
        return [*results, pooled(x, *windows[0], fill=0.5), x.window(3, 3).min(-1)]

    module = trace(pools, (F32, 2, 9, "h", "w"))
    library = build(module, target)
    for height, width in (3, 3), (4, 37), (21, 8):
        x = with_outliers((2, 9, height, width), 0.02)
        for got, want in zip(run(library, x), expected_results(module, [x]), strict=True):
            np.testing.assert_array_equal(got, want)


def test_a_pool_of_planes_copies_no_image_and_has_its_vectors_across_windows():
    kernels = kernels_of(trace(lambda x: pooled(x, 9, 1, 1, 4, 4), (F32, 1, 1, 48, 64)))
    assert len(kernels) == 2
    for kernel in kernels:
        (schedule,) = kernel.attrs["schedules"].values()
        assert schedule["loops"][-1][0] not in Rows.of(kernel.regions[0]).axes


@every_target
@pytest.mark.parametrize("length", [3, 200, "n"])
def test_one_nan_reaches_all_of_its_softmax_and_no_other(length, target):
    def both(x):
        return [f(each, axis) for f in (softmax, log_softmax) for each, axis in ((x, 1), (-x, 0))]

    x = with_outliers((70, 77 if length == "n" else length), 0.01)
    x[5], x[6, 1:] = np.nan, -np.inf
    results = iter(run(build(trace(both, (F32, 70, length)), target), x))
    for finish in np.exp, np.asarray:
        for each, axis in (x.astype("d"), 1), (-x.astype("d"), 0):
            with np.errstate(invalid="ignore"):
                shifted = each - each.max(axis, keepdims=True)
                want = finish(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))
            assert_close(next(results), want.astype("f"), 1e-6)


def test_reductions_share_a_pass_unless_one_needs_another():
    def moments(x):
        x = x - x.max(1, keepdims=True)
        mean, squares = x.mean(1, keepdims=True), (x * x).mean(1, keepdims=True)
        return abs(x - mean).sum(1, keepdims=True) + squares

    module = trace(moments, (F32, 5, 300))
    (kernel,) = kernels_of(module)
    assert list(map(len, Rows.of(kernel.regions[0]).passes())) == [1, 2, 1]
    x = with_outliers((5, 300), 0)
    assert_close(*run(build(module), x), *expected_results(module, [x]))


@every_target
@pytest.mark.parametrize("finish", [softmax, log_softmax])
def test_short_rows_that_go_together_stay_apart(finish, target):
    """Between two products, the last row of a block may also stand in for those that it lacks."""

    def alone_and_chained(x, keys):
        return [finish(x), matmul(finish(matmul(x, keys)), keys)]

    module = trace(alone_and_chained, (F32, 2, "rows", 21), (F32, 2, 21, 21))
    assert any(op.name == "kiln.chain" for op in fuse(module).entries[0].body.ops)
    assert_matches_numpy(module, [{"rows": n} for n in (1, 2, 5, 26, 403)], target)
