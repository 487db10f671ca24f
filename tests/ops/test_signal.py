"""Fourier transforms against NumPy; windows, filters and suppression against ONNX Runtime."""

import numpy as np
import pytest

from onnxkiln.prims.evaluate import CheckFailed
from support.operators import (
    FORMS,
    Data,
    assert_matches,
    case,
    data,
    floats,
    run_compiled,
    run_in_numpy,
    weights,
)


def as_pairs(z):
    return np.stack([z.real, z.imag], -1)


def assert_gives(subject, expected, compiled="static"):
    for form in FORMS:
        assert_matches(run_in_numpy(*subject.build(form)), expected)
    assert_matches(run_compiled(*subject.build(compiled)), expected)


@pytest.mark.parametrize("length", [1, 2, 67, 400, 2 * 257, 30011, 1 << 16])
@pytest.mark.parametrize("form", ["static", "dynamic"])
def test_a_transform_is_accurate_at_any_length(length, form):
    x = data(2, length, 2, dtype=np.float64)
    expected = as_pairs(np.fft.fft(x.array[..., 0] + 1j * x.array[..., 1]))
    (result,) = run_in_numpy(*case("DFT", x).build(form))
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("length", "axis"), [(None, 1), (5, 2), (90, -3)])
def test_real_transforms(length, axis):
    x, z = data(2, 8, 7, 1), data(2, 8, 7, 2)
    spectrum = np.fft.rfft(x.array[..., 0].astype(float), length, axis % 4)
    assert_gives(case("DFT", x, length, axis, onesided=1), [as_pairs(spectrum).astype(np.float32)])
    signal = np.fft.irfft(z.array[..., 0] + 1j * z.array[..., 1].astype(float), length, axis % 4)
    inverse = case("DFT", z, length, axis, onesided=1, inverse=1)
    assert_gives(inverse, [signal[..., None].astype(np.float32)])


def test_inverse_transform():
    z = data(3, 100, 2)
    signal = np.fft.ifft(z.array[..., 0] + 1j * z.array[..., 1].astype(float))
    assert_gives(
        case("DFT", z, opset=17, inverse=1), [as_pairs(signal).astype(np.float32)], "dynamic"
    )


@pytest.mark.parametrize("window", [None, weights(80)])
def test_short_time_transform(window):
    x = data(2, 500, 1, fixed=(2,))
    frames = np.lib.stride_tricks.sliding_window_view(x.array[..., 0].astype(float), 80, 1)[:, ::33]
    spectra = np.fft.rfft(frames * (1 if window is None else window))
    assert_gives(case("STFT", x, 33, window, 80), [as_pairs(spectra).astype(np.float32)])


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        (case("DFT", data(2, 8, 1), None, 2), "axis 2 holds the real and imaginary parts"),
        (case("DFT", data(2, 8, 1), -4), "dft_length cannot be negative"),
        (case("STFT", data(1, 9, 1), 0), "must be positive, but are 0 and 9"),
    ],
    ids=str,
)
def test_bad_run_time_values_are_errors(subject, message):
    with pytest.raises(CheckFailed, match=message):
        run_in_numpy(*subject.build("run-time"))


def suppression(limit, overlap, score, **attributes):
    boxes, scores = data(2, 60, 4, low=0.5, high=4), data(2, 3, 60, low=0, high=1)
    scores = Data(scores.array.round(1))  # so that there are ties
    thresholds = [each and floats(each) for each in (overlap, score)]
    return case("NonMaxSuppression", boxes, scores, [limit], *thresholds, **attributes)


@pytest.mark.parametrize(
    "subject",
    [
        case("HannWindow", 9, periodic=0),
        case("HammingWindow", 8, output_datatype=11),
        case("BlackmanWindow", 7),
        case("MelWeightMatrix", 20, 256, 16000, *map(np.asarray, floats(20, 7600))),
        suppression(2**63 - 1, 0.3, None),
        suppression(4, 0.5, 0.6, center_point_box=1),
        suppression(5, None, 2.0),
        suppression(0, 0.5, 0.1),
    ],
    ids=str,
)
def test_against_onnx_runtime(subject):
    assert_gives(subject, subject.onnx_runtime())


@pytest.mark.parametrize("threshold", [(), (floats(-np.inf),)], ids=["none", "lowest"])
def test_only_a_threshold_removes_a_box_for_its_score(threshold):
    boxes = Data(np.float32([[[i, i, i + 1, i + 1] for i in (0, 2, 4, 4)]]), fixed=(2,))
    scores = Data(np.float32([[[-np.inf, 0.5, -np.inf, -np.inf]]]))
    subject = case("NonMaxSuppression", boxes, scores, [9], floats(0.5), *threshold)
    (expected,) = subject.onnx_runtime()
    assert expected[:, 2].tolist() == ([1] if threshold else [1, 0, 2])
    assert_gives(subject, [expected])
