"""An output depends on its own window alone, however the convolution is computed."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxkiln
from support.libraries import model_text
from support.peers import compiled, onnx_runtime

RNG = np.random.default_rng(0)


def model(graph, **weights):
    proto = onnx.parser.parse_model(model_text(graph).decode())
    arrays = {name: array.astype(np.float32) for name, array in weights.items()}
    proto.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in arrays.items())
    return proto.SerializeToString()


def two_layers(filters, first="Conv(x, mix)", groups=1):
    rank, channels = filters.ndim - 2, groups * filters.shape[1]
    space = ", ".join(["24"] * rank if rank > 1 else ["n"])
    graph = f"""g (float[1, {channels}, {space}] x) => (float[1, ?, {space}] y) {{
        h = {first}
        y = Conv <auto_pad = "SAME_UPPER", group = {groups}> (h, w)
    }}"""
    return model(graph, mix=RNG.standard_normal((channels, channels, *[1] * rank)), w=filters)


def uses_winograd(content, tmp_path, **options):
    onnxkiln.compile(content, emit="fused", elide=True, **options).save(tmp_path / "dump")
    return "kiln.transform" in (tmp_path / "dump").read_text()


@pytest.mark.parametrize(("taps", "groups"), [((3, 3), 1), ((5,), 1), ((3, 3), 4)])
def test_winograd_keeps_outliers_and_zeros_to_their_windows(taps, groups, tmp_path):
    content = two_layers(RNG.standard_normal((72, 64 // groups, *taps)), groups=groups)
    assert uses_winograd(content, tmp_path)
    library, session = compiled(content, target=None), onnx_runtime(content)
    space = (24, 24) if len(taps) > 1 else (101,)
    for odd in (-9999, -1e9, 3e30, np.inf, np.nan, 0):
        x = RNG.standard_normal((1, 64, *space), np.float32)
        x[(0, 5, *[9] * len(space))] = odd
        if odd == 0:
            x[(..., *[slice(6, 15)] * len(space))] = 0
        (got,), (want,) = library.run({"x": x}), session.run(None, {"x": x})
        finite = np.isfinite(want)
        np.testing.assert_array_equal(np.isfinite(got), finite)
        pixel_scale = np.where(finite, abs(want), 0).max(1, keepdims=True)
        with np.errstate(invalid="ignore"):
            assert (abs(got - want) <= 2e-4 * pixel_scale)[finite].all(), odd


def test_winograd_is_for_learned_layers_only(tmp_path):
    learned = RNG.standard_normal((64, 64, 3, 3))
    assert not uses_winograd(two_layers(learned), tmp_path, precision="strict")
    assert not uses_winograd(two_layers(learned, first="Relu(x)"), tmp_path)
    for made_by_hand in (np.ones_like(learned) / 9, np.rint(learned * 99), learned * np.eye(3)):
        assert not uses_winograd(two_layers(made_by_hand), tmp_path)


@pytest.mark.parametrize(
    ("taps", "strides", "dilations"),
    [((3, 3), (2, 2), (1, 1)), ((2, 5), (3, 2), (1, 3)), ((4, 3), (2, 4), (2, 6))],
)
def test_conv_transpose_spreads_an_infinity_only_where_it_has_taps(taps, strides, dilations):
    w = RNG.uniform(1, 2, (4, 3, *taps))
    content = model(
        f"""g (float[1, 4, H, 6] x) => (float[1, 6, ?, ?] y) {{
        y = ConvTranspose <strides = {list(strides)}, dilations = {list(dilations)}, group = 2,
            pads = [1, 2, 0, 1], output_padding = [1, 0]> (x, w)
    }}""",
        w=w,
    )
    x = RNG.standard_normal((1, 4, 5, 6), np.float32)
    x[0, 1, 2, 3] = np.inf
    (got,), (want,) = compiled(content).run({"x": x}), onnx_runtime(content).run(None, {"x": x})
    assert np.isinf(want).any() and not np.isnan(want).any()
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)
