"""Small products, whose tiles are part of their kernels, against NumPy and the micro-kernels."""

import itertools
import re
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxkiln import prims as p
from onnxkiln.ir import DType
from onnxkiln.target import resolve_target
from support.arm import assert_matches_on_arm
from support.assembly import assembly_of, loops_in
from support.kernels import (
    assert_matches_numpy,
    build,
    fuse,
    random_inputs,
    run,
    trace,
    tuned,
    weights,
)

F32 = DType.f32
AVX2, AVX512, NEON = map(resolve_target, ("x86-64-v3", "x86-64-v4", "aarch64"))
IMAGES = [
    {"batch": batch, "h": h, "w": w}
    for batch, h, w in ((1, 1, 1), (2, 3, 5), (0, 4, 4), (1, 2, 0), (3, 9, 23), (1, 70, 67))
]


def inline_axes(module, target):
    """Of each product."""
    kernels = (op for op in fuse(module, target).entries[0].body.walk() if "schedules" in op.attrs)
    schedules = (each for op in kernels for each in op.attrs["schedules"].values())
    return [each.get("inline_axes") for each in schedules if "microkernel" in each]


def convolution(x, filters, taps=1, stride=1, groups=1):
    """Channels-last, with a bias and a clamp."""
    w = weights(x, filters * groups, x.shape[-1] // groups, taps, taps)
    x = x.pad([0, 0, 0, 0], [0, taps - 1, taps - 1, 0]).transpose([0, 3, 1, 2])
    y = p.conv(x, w, [stride] * 2, [1, 1], groups).transpose([0, 2, 3, 1])
    return p.clip(y + weights(x, filters * groups), -1, 6)


EPILOGUES = (
    lambda y: y,
    lambda y: p.tanh(y).pad([0, 1, 2, 0], [0, 2, 1, 3]),
    lambda y: (y.transpose([0, 3, 1, 2]), y < 0),
    lambda y: y * y.graph.iota(y.shape[0], 0, 4).cast(F32),
    lambda y: y + p.matmul(y, weights(y, y.shape[-1], y.shape[-1])),
)


@settings(max_examples=30)
@given(
    space=st.sampled_from([("h", "w"), (3, 13), (5, 48), ("h", 29)]),
    groups=st.sampled_from((1, 1, 3)),
    channels=st.sampled_from((5, 8, 19)),
    filters=st.sampled_from((9, 12, 16, 23, 24, 33, 58, 96)),
    window=st.sampled_from([(1, 1), (1, 2), (2, 1), (3, 2)]),
    epilogue=st.sampled_from(EPILOGUES),
    target=st.sampled_from((AVX2, AVX2, AVX512)),
)
def test_every_row_and_column(space, groups, channels, filters, window, epilogue, target):
    def layer(x):
        return epilogue(convolution(x, filters, *window, groups))

    module = trace(layer, (F32, "batch", *space, groups * channels))
    assert_matches_numpy(module, IMAGES, tuned(target, inlined_panel_bytes=1 << 20), 1e-4)


@pytest.mark.parametrize("dtype", [F32, DType.f64, DType.i32, DType.i64], ids=str)
def test_every_number_of_last_columns(dtype):
    def products(x):
        return [p.matmul(x, weights(x, 7, columns, dtype=dtype)) for columns in range(2, 18)]

    module = trace(products, (dtype, "m", 7))
    assert set(inline_axes(module, AVX2)) == {1}
    assert_matches_numpy(module, [{"m": m} for m in (0, 1, 9, 1000)], AVX2)


@pytest.mark.parametrize("name", ["x86-64-v3+avxvnni", "x86-64-v4+avx512vnni"])
def test_bytes_where_one_instruction_multiplies_them(name):
    def products(x):
        sizes = itertools.product((3, 16, 27), (5, 24, 50, 96))
        return [p.matmul(x[:, :k], weights(x, k, n, dtype=DType.i8)) + 7 for k, n in sizes]

    module, target = trace(products, (DType.u8, "m", 27)), resolve_target(name)
    assert all(inline_axes(module, target))
    assert_matches_numpy(module, [{"m": m} for m in (0, 1, 9, 1000)], target)


def test_a_tile_takes_rows_that_lie_evenly():
    def axes(width, **window):
        module = trace(lambda x: convolution(x, 16, **window), (F32, "batch", 20, width, 8))
        return inline_axes(module, AVX2)

    assert axes(7) == [3]
    assert axes(40, taps=2) == axes("w", taps=2) == [1]
    assert axes(7, taps=2) == [None]


def test_sums_are_those_of_the_micro_kernels():
    def layers(x):
        return convolution(convolution(x, 24, 3, 2), 40)

    module, calling = trace(layers, (F32, 2, 31, 47, 5)), tuned(AVX2, inlined_panel_bytes=0)
    assert all(inline_axes(module, AVX2))
    inputs = random_inputs(np.random.default_rng(0), module, {})
    ours, theirs = (run(build(module, target), *inputs) for target in (AVX2, calling))
    np.testing.assert_array_equal(ours[0], theirs[0])


def test_a_residual_is_added_once_in_place():
    def layers(x):
        y = convolution(x, 20)
        return convolution(y + convolution(x * 2, 20), 9)

    module = trace(layers, (F32, "batch", "h", "w", 8))
    assert_matches_numpy(module, IMAGES, AVX2, guards=nullcontext)


def test_neon_under_emulation(tmp_path):
    module = trace(lambda x: convolution(convolution(x, 27, 3), 14), (F32, 2, 5, "w", 6))
    assert all(inline_axes(module, NEON))
    assert_matches_on_arm(module, [{"w": 3}, {"w": 37}], tmp_path)


@pytest.mark.parametrize("target", [AVX2, AVX512, NEON], ids=lambda target: target.name)
def test_the_sums_stay_in_registers(target):
    def layers(x, y):
        return [convolution(each, n) for each in (x, y) for n in (8, 9, 16, 24, 48, 64)]

    module = trace(layers, *[(F32, 1, 9, "w", channels) for channels in (19, 32)])
    bodies = loops_in(assembly_of(module, target))
    summing = [body for body in bodies if re.search("vfmadd|fmla", body)]
    assert len(summing) >= 12
    assert not [body for body in summing if re.search(r"mm\d+, .*\(%rsp\)|str\sq\d+, \[sp", body)]
