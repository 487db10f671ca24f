"""Products of u8 and i8 are exact, whichever way their steps are summed."""

import numpy as np
import pytest

from onnxkiln import prims as p
from onnxkiln.ir import DType
from support.kernels import EVERY_TARGET, build, expected_results, run, trace

# Each has a way of its own to sum bytes, or another width.
every_target = pytest.mark.parametrize(
    "target",
    [each for each in EVERY_TARGET if not each.cpus[0].bf16_dot],
    ids=lambda target: target.name,
)
rng = np.random.default_rng(0)


def assert_exact(library, module, *inputs):
    for got, want in zip(run(library, *inputs), expected_results(module, inputs), strict=True):
        np.testing.assert_array_equal(got, want)


@every_target
def test_sums_on_each_side_of_every_limit(target):
    """With weights of one sign, each level of activations makes some run of steps just overflow."""
    module = trace(p.matmul, (DType.u8, "m", 44), (DType.i8, 44, 56))
    library = build(module, target)
    for weight in (127, -128, 64, -65):
        for level in (1, 31, 32, 33, 63, 64, 65, 127, 128, 129, 248, 249, 255):
            x, w = np.full((7, 44), level, np.uint8), np.full((44, 56), weight, np.int8)
            assert_exact(library, module, x, w)


@every_target
def test_one_large_byte_anywhere_in_a_block(target):
    w = rng.choice(np.array([127, 120, -128, 3], np.int8), (4200, 40))
    module = trace(lambda x: p.matmul(x, x.graph.constant(w)), (DType.u8, "m", 4200))
    library = build(module, target)
    for rows in (1, 2, 3, 4, 8, 301):
        x = rng.integers(0, rng.choice([16, 64, 128], 4200 // 8).repeat(8), (rows, 4200), np.uint8)
        for row, start in zip(rng.integers(0, rows, 40), rng.integers(0, 4190, 40), strict=True):
            x[row, start : start + 2] = 255
        assert_exact(library, module, x)


@every_target
@pytest.mark.parametrize(("depth", "columns"), [(4, 64), (24, 144), (44, 72), (128, 136)])
def test_rows_that_lie_far_above_zero(target, depth, columns):
    """Each depth has a floor of its own, as where a quantiser has a zero point."""
    module = trace(p.matmul, (DType.u8, "m", depth), (DType.i8, depth, columns))
    library = build(module, target)
    w = rng.choice(np.array([127, 120, -128, 3], np.int8), (depth, columns))
    for rows, spread in ((2, 9), (3, 1), (7, 32), (50, 64), (301, 128), (5, 200)):
        floors = rng.integers(0, 257 - spread, depth)
        x = (floors + rng.integers(0, spread, (rows, depth))).astype(np.uint8)
        assert_exact(library, module, x, w)


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "stride"), [(3, 32, 1, 2), (20, 48, 1, 1), (24, 24, 3, 1)]
)
def test_windows_of_bytes(channels, filters, groups, stride):
    w = rng.integers(-128, 128, (groups * filters, channels, 3, 3), np.int8)

    def layer(x):
        x = x.pad([0, 0, 1, 1], [0, 0, 1, 1], 200)
        return p.conv(x, x.graph.constant(w), [stride] * 2, [1, 1], groups)

    module = trace(layer, (DType.u8, 2, groups * channels, "n", "n"))
    library = build(module)
    for size, limit in ((1, 256), (9, 20), (21, 100), (12, 256)):
        x = rng.integers(0, limit, (2, groups * channels, size, size), np.uint8)
        assert_exact(library, module, x)


@every_target
def test_depthwise_sums_of_bytes(target):
    layers = [  # channels, filters for each, taps, stride, dilation
        *((24, 1, (3, 3), 1, 1), (19, 1, (3, 3), 2, 1), (16, 1, (5, 5), 1, 1)),
        *((3, 1, (2, 4), 1, 2), (8, 2, (1, 1), 1, 1), (32, 1, (1, 7), 1, 1)),
        *((4, 1, (3, 3), 1, 1), (7, 1, (3, 3), 1, 1), (12, 1, (3, 3), 2, 1)),
    ]

    def convolutions(x):
        for channels, each, taps, stride, dilation in layers:
            w = rng.choice(np.array([127, -128, 5], np.int8), (each * channels, 1, *taps))
            image, w = x.slice(1, 0, channels), x.graph.constant(w)
            yield p.conv(image, w, [stride] * 2, [dilation] * 2, channels)

    module = trace(lambda x: list(convolutions(x)), (DType.u8, 2, 32, 9, 16))
    x = rng.choice(np.array([255, 254, 0, 77], np.uint8), (2, 32, 9, 16))
    assert_exact(build(module, target), module, x)
