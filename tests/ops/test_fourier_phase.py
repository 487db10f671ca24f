"""PyTorch's export of an angle means the true angle where it reads a Fourier transform."""

import numpy as np
import pytest

import onnxkiln
from support.elaboration import run, text_model

ANGLE = """
    re = Gather<axis = 3>(parts, first)  im = Gather<axis = 3>(parts, second)
    slope = Div(im, re)  a = Atan(slope)
    is_above = Greater(im, zero)  upper = Add(a, pi)  lower = Sub(a, pi)
    turned = Where(is_above, upper, lower)
    is_left = Less(re, zero)
    y = Where(is_left, turned, a)
"""
CONSTANTS = "int64 first = {0}, int64 second = {1}, float zero = {0}, float pi = {3.1415927}"


@pytest.mark.parametrize(
    ("length", "nodes"),
    [
        (20, "parts = STFT(x, n, , n)"),
        (400, "w = ConstantOfShape<value = float[1] {2}>(ns)  parts = STFT(x, n, w)"),
        (20, "frames = Reshape(x, shape)  s = DFT<onesided = 1>(frames)  parts = Mul(s, pi)"),
    ],
)
@pytest.mark.parametrize("weights", ["embedded", "separate"])
def test_real_and_silent_bins(length, nodes, weights):
    sizes = f"int64 n = {{{length}}}, int64[1] ns = {{{length}}}"
    sizes += f", int64[4] shape = {{1, -1, {length}, 1}}"
    graph = f"g (float[1, T, 1] x) => (float[] y) <{CONSTANTS}, {sizes}> {{ {nodes} {ANGLE} }}"
    frames = np.random.default_rng(0).standard_normal((1, 12, length), "f")
    frames[0, 3] = 0
    spectrum = np.fft.rfft(frames.astype(float))
    expected = np.arctan2(spectrum.imag + 0.0, spectrum.real + 0.0)
    assert (expected[..., 0] == np.pi).any() and (expected[..., -1] == np.pi).any()
    library = onnxkiln.compile(text_model(graph).encode(), target="host", weights=weights)
    (y,) = onnxkiln.load(library).run({"x": frames.reshape(1, -1, 1)})
    np.testing.assert_allclose(y, expected, atol=1e-5)


def test_other_data_keeps_to_the_letter_of_the_graph():
    graph = f"g (float[1, 1, 2, 2] parts) => (float[] y) <{CONSTANTS}> {{ {ANGLE} }}"
    (y,) = run(text_model(graph), [[[[-1, 0], [0, 0]]]])
    np.testing.assert_allclose(y, [[[-np.pi, np.nan]]])
