"""Each way to compute a convolution, against NumPy."""

from contextlib import nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxkiln import prims as p
from onnxkiln.ir import DType
from onnxkiln.schedules.kernels import kind_of
from support.guard_pages import guarded_libraries
from support.kernels import (
    TARGETS,
    assert_matches_numpy,
    every_target,
    fuse,
    fused_ops,
    targets,
    trace,
    weights,
)

F32 = DType.f32


@settings(max_examples=30)
@given(
    space=st.lists(st.sampled_from((7, 8, 13, 30, "n")), min_size=1, max_size=2),
    groups=st.sampled_from((1, 1, 2, 19)),
    channels=st.sampled_from((1, 3, 17, 64)),
    filters=st.sampled_from((1, 2, 4, 5, 8, 24, 80)),
    window=st.sampled_from([(1, 1, 1), (1, 2, 1), (3, 1, 1), (3, 2, 1), (3, 1, 2), (5, 1, 1)]),
    padding=st.integers(0, 2),
    target=targets,
)
def test_convolutions(space, groups, channels, filters, window, padding, target):
    (taps, stride, dilation), rank = window, len(space)

    def layer(x):
        x = x.pad([0, 0] + [padding] * rank, [0, 0] + [padding + 1] * rank)
        w = weights(x, groups * filters, channels, *[taps] * rank)
        y = p.conv(x, w, [stride] * rank, [dilation] * rank, groups)
        return p.maximum(y + weights(x, groups * filters, *[1] * rank), 0)

    sizes = [{"batch": batch, "n": n} for batch, n in ((1, 9), (2, 17), (0, 5), (1, 1))]
    assert_matches_numpy(trace(layer, (F32, "batch", groups * channels, *space)), sizes, target)


@every_target
@pytest.mark.parametrize(
    ("filters", "taps", "dilations"),
    [(3, (3, 3), (1, 1)), (3, (9, 9), (1, 1)), (2, (7,), (3,)), (2, (2, 3, 2), (2, 1, 1))],
)
def test_the_taps_of_a_few_filters_fill_a_vector(filters, taps, dilations, target):
    def layer(x):
        x = x.pad([0, 0] + [4] * len(taps), [0, 0] + [5] * len(taps), 0.5)
        return p.maximum(
            p.conv(x, weights(x, filters, 96, *taps), [1] * len(taps), dilations, 1), 0
        )

    module = trace(layer, (F32, "batch", 96, *["n"] * len(taps)))
    assert fused_ops(module, "kiln.contract")[0].attrs["columns"] > filters
    sizes = [{"batch": batch, "n": n} for batch, n in ((1, 1), (2, 11), (0, 5))]
    assert_matches_numpy(module, sizes, target)


@every_target
@pytest.mark.parametrize(("channels", "taps", "stride"), [(256, 3, 1), (128, 5, 2), (64, 7, 1)])
def test_depthwise_windows_whose_pixels_would_share_cache_sets(channels, taps, stride, target):
    def layers(x):
        x = p.conv(x, weights(x, channels, 9, 1, 1), [1, 1], [1, 1], 1)
        x = x.pad([0, 0, 3, 2], [0, 0, 3, 4])
        return p.conv(x, weights(x, channels, 1, taps, taps), [stride] * 2, [1, 1], channels)

    module = trace(layers, (F32, "batch", 9, "h", "w"))
    pads = fused_ops(module, "kiln.pad")
    assert [op.result.type.shape[-1] for op in pads] == [channels + 16]
    sizes = [
        {"batch": batch, "h": h, "w": w} for batch, h, w in ((1, 1, 1), (2, 9, 13), (1, 40, 5))
    ]
    assert_matches_numpy(module, sizes, target)


@pytest.mark.parametrize(
    ("space", "taps", "dilation", "channels", "filters", "groups"),
    [
        ((29, 23), 3, 1, 33, 50, 1),
        (("n", "n"), 3, 2, 64, 64, 1),
        ((9, 9), 3, 1, 160, 200, 1),
        (("n",), 3, 1, 96, 70, 1),
        (("n",), 5, 3, 64, 64, 1),
        ((301,), 7, 2, 128, 128, 1),
        ((24, "n"), 3, 1, 72, 63, 3),
    ],
)
@pytest.mark.parametrize("target", (TARGETS[0], TARGETS[-1]), ids=lambda target: target.name)
def test_winograd(space, taps, dilation, channels, filters, groups, target):
    rank, border = len(space), [0, 0] + [dilation * (taps // 2)] * len(space)

    def layer(x):
        x = p.conv(x, weights(x, channels, channels, *[1] * rank), [1] * rank, [1] * rank)
        w = weights(x, filters, channels // groups, *[taps] * rank)
        y = p.conv(x.pad(border, border), w, [1] * rank, [dilation] * rank, groups)
        y = p.maximum(y + weights(x, filters, *[1] * rank), 0)
        return y, y.pad(border, border).window(2, 3).max(-1)

    module = trace(layer, (F32, "batch", channels, *space))
    assert "kiln.transform" in {op.name for op in fuse(module, target).entries[0].body.walk()}
    sizes = [{"batch": batch, "n": n} for batch, n in ((1, 1), (2, 17), (0, 5), (1, 0), (1, 53))]
    assert_matches_numpy(module, sizes, target)


@settings(max_examples=12)
@given(
    space=st.sampled_from([(16,), (75,), ("n",), (5, 41), ("n", "n"), (3, 4, 35)]),
    groups=st.sampled_from((1, 3, 5)),
    channels=st.sampled_from((1, 3, 8)),
    filters=st.sampled_from((1, 2, 7, 20)),
    window=st.sampled_from([(1, 1, 1), (3, 1, 1), (3, 2, 1), (2, 2, 2)]),
    target=targets,
)
def test_narrow_convolutions_between_planes(space, groups, channels, filters, window, target):
    (taps, stride, dilation), rank = window, len(space)

    def layer(x):
        w = weights(x, groups * filters, channels, *[taps] * rank)
        x = x.pad([0, 0] + [1] * rank, [0, 0] + [2] * rank)
        return p.maximum(p.conv(x, w, [stride] * rank, [dilation] * rank, groups), 0)

    sizes = [{"n": n} for n in (1, 15, 32, 33, 70)]
    assert_matches_numpy(trace(layer, (F32, 2, groups * channels, *space)), sizes, target)


def test_large_windows_on_images_of_any_width():
    def layer(x):
        x = x.pad([0, 3, 3, 0], [0, 3, 3, 0]).transpose([0, 3, 1, 2])
        return p.conv(x, weights(x, 24, 1, 7, 7), [1, 1], [1, 1], 24)

    assert_matches_numpy(trace(layer, (F32, 1, 3, "n", 24)), [{"n": n} for n in range(16)])


@settings(max_examples=10)
@given(
    space=st.sampled_from([("h", "w"), ("h", 37), (101, 67)]),
    window=st.sampled_from([(3, 1, 1), (3, 2, 1), (5, 1, 1), (3, 1, 2), (2, 2, 1), (2, 3, 1)]),
    padding=st.sampled_from([(0, 0), (1, 1), (0, 1), (6, 7)]),
    first_taps=st.sampled_from((1, 3)),
    pools=st.booleans(),
    guards=st.sampled_from((guarded_libraries, nullcontext)),  # only the second keeps scratch
    target=targets,
)
def test_layers_that_hand_on_lines(space, window, padding, first_taps, pools, guards, target):
    taps, stride, dilation = window
    before, after = ([0, 0, each, each] for each in padding)

    def block(x):
        w = weights(x, 24, 6, first_taps, first_taps)
        y = p.maximum(p.conv(x, w, [1, 1], [1, 1]), 0).pad(before, after, 0.5)
        if pools:
            y = y.window(2, *window).window(3, *window).max([-2, -1])
        else:
            y = p.conv(y, weights(x, 24, 1, taps, taps), [stride] * 2, [dilation] * 2, 24)
        y = p.conv(p.minimum(y, 6), weights(x, 20, 24, 1, 1), [1, 1], [1, 1])
        return y.pad(before, after).window(2, 1).max(-1) + 1

    module = trace(block, (F32, "batch", 6, *space))
    assert "kiln.chain" in {op.name for op in fuse(module, target).entries[0].body.walk()}
    sizes = [(1, 7, 7), (3, 40, 29), (0, 9, 9), (2, 1, 8), (2, 150, 90)]
    sizes = [dict(zip(("batch", "h", "w"), each, strict=True)) for each in sizes]
    assert_matches_numpy(module, sizes, target, guards=guards)


def test_a_stream_from_a_product_turns_channels_last_between_convolutions():
    def stream(count):
        def layers(x):
            x = p.matmul(x, weights(x, 20, 20))
            for _ in range(count):
                x = x + p.conv(x, weights(x, 32, 32, 1, 1) / 9, [1, 1], [1, 1])
            return x

        return trace(layers, (F32, 1, 32, 9, 20))

    def copies(module):
        kernels = (op for op in fuse(module).entries[0].body.walk() if op.name == "kiln.kernel")
        return sum(kind_of(op.regions[0]) == "map" for op in kernels)

    assert copies(stream(3)) == copies(stream(6))
    assert_matches_numpy(stream(3))


@pytest.mark.parametrize("space", [("h", "w"), (1, 1), (5, 19), ("w",)])
def test_a_grouped_convolution_keeps_its_epilogue(space):
    ones = [1] * len(space)

    def grouped(x, groups):
        return p.conv(x, weights(x, 48, 18 // groups, *ones), ones, ones, groups)

    def layers(x):
        x = p.conv(x, weights(x, 18, 20, *ones), ones, ones)
        earlier = grouped(x, 2)
        y = grouped(x, 3) + weights(x, 48, *ones)
        z = p.maximum(y * p.tanh(y) + earlier, 0) * x.max(1, keepdims=True)
        return p.conv(z, weights(x, 20, 48, *ones), ones, ones), y.max(-1)

    module = trace(layers, (F32, "batch", 20, *space))
    bodies = [{op.name for op in each.regions[0].ops} for each in fused_ops(module, "kiln.kernel")]
    if 1 not in space:  # else nothing has to move
        assert any({"kiln.contract", "kiln.map", "kiln.copy"} <= names for names in bodies)
    sizes = [{"batch": batch, "h": h, "w": w} for batch, h, w in ((1, 1, 1), (2, 9, 13), (0, 4, 5))]
    assert_matches_numpy(module, sizes)


def test_later_layers_keep_their_maps_after_a_grouped_convolution():
    def layers(x):
        y = p.maximum(p.conv(x, weights(x, 32, 16, 2, 2), [1, 1], [1, 1], 2), 0)
        z = y + p.conv(y, weights(x, 32, 32, 1, 1), [1, 1], [1, 1])
        z = p.conv(z, weights(x, 32, 16, 2, 2), [1, 1], [1, 1], 2)
        return p.conv(z - z.mean(1, keepdims=True), weights(x, 32, 32, 1, 1), [1, 1], [1, 1])

    module = trace(layers, (F32, 1, 32, 9, 11))
    kinds = [kind_of(op.regions[0]) for op in fused_ops(module, "kiln.kernel")]
    assert kinds[1:6] == ["contract", "contract", "contract", "reduce", "contract"]
    assert_matches_numpy(module)
