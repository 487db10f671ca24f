"""Fourier transforms, windows and mel filters."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnxkiln.ir import DType
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import (
    around_axis,
    checked_axes,
    checked_shape,
    element_type,
    integer,
    require_rank,
    spread,
    with_shape,
)
from onnxkiln.ops.support.fourier import Complex, transform
from onnxkiln.prims import Tensor, apply, cos, floor, kiln, stack, where
from onnxkiln.symbolic import Size, equal, less, size_max, size_min


def _size(scalar: Tensor, what: str) -> Size:
    return scalar.graph.as_size(integer(scalar, what), what)


def _complex(x: Tensor) -> Complex:
    """From a last axis that holds the real part, and perhaps the imaginary one."""
    x, parts = x.cast(DType.f64), x.shape[-1]
    message = "the last axis of a signal has size 1 (real) or 2 (complex), not {}"
    x.graph.require(equal(parts, 1) + equal(parts, 2), message, parts, culprits=[(x, x.rank - 1)])
    if parts == 1:
        return Complex(x.squeeze(-1), x.graph.full(x.shape[:-1], 0, x.dtype))
    both = x.pad_axis(-1, 0, 2 - parts)
    return Complex(both[..., 0], both[..., 1])


def _is_zero(x: Tensor) -> bool:
    """Also through the views and the padding that frame a signal."""
    if (op := x.value.op) and (op.name in kiln.VIEWS or op.name == kiln.PAD):
        return all(_is_zero(x.operand(position)) for position in range(len(op.operands)))
    return bool(x.uniform == 0)


def _resized(x: Tensor, length: Size) -> Tensor:
    """The last axis cut or padded with zeros to `length`."""
    kept = size_min(x.shape[-1], length)
    return x.slice(-1, 0, kept).pad_axis(-1, 0, length - kept)


def _forward(x: Complex, onesided: int) -> Tensor:
    length = x.real.shape[-1]
    spectrum = transform(x).map(lambda part: part[..., : length // 2 + 1] if onesided else part)
    imag = spectrum.imag
    if _is_zero(x.imag):
        # A bin that is its own mirror image is real. Rounding noise there would decide its phase.
        twice = imag.graph.iota(imag.shape[-1]) * 2
        imag = where(twice.eq(0) | twice.eq(length), 0, imag)
    return stack([spectrum.real, imag], -1)


def _inverse(x: Complex, onesided: int) -> Tensor:
    length = x.real.shape[-1]
    if onesided:
        # A bin stands for its mirror image too, unless it is its own.
        twice = x.real.graph.iota(length) * 2
        weights = where(twice.eq(0) | twice.eq(length), 1, where(twice < length, 2, 0, DType.f64))
        x = x.map(lambda part: part * weights)
    signal = transform(x.conjugate()).conjugate()
    return stack([signal.real] if onesided else [signal.real, signal.imag], -1) / length


def _dft(x: Tensor, dft_length: Tensor | None, axis: Size, inverse: int, onesided: int) -> Tensor:
    """`axis` may be unknown until run time, so the signal is viewed as [before, axis, after]."""
    graph, sizes = x.graph, x.shape[:-1]
    require_rank("the signal", x, 2, or_more=True)
    (position,) = checked_axes(graph, [axis], x.rank)
    message = "axis {} holds the real and imaginary parts, and cannot be transformed"
    graph.require(less(position, len(sizes)), message, axis, code="invalid-axis")
    signal = _complex(x).map(lambda part: around_axis(part, position).moveaxis(1, 2))
    given = signal.real.shape[2]
    length = size_max(2 * (given - 1), 0) if inverse and onesided else given
    if dft_length is not None:
        length = _size(dft_length, "dft_length")
    graph.require(less(0, length), "a DFT needs a positive length", code="invalid-value")
    checked_shape(graph, [*signal.real.shape[:2], length], "a size")
    signal = signal.map(lambda part: _resized(part, length))
    result = (_inverse if inverse else _forward)(signal, onesided).moveaxis(2, 1)
    shape = spread([position], [result.shape[1]], sizes)
    return result.reshape_unchecked([*(graph.as_size(n, "a size") for n in shape), result.shape[3]])


@op("DFT", since=20)
def dft(
    x: Tensor, dft_length: Tensor | None, axis: Tensor | None, *, inverse: int, onesided: int
) -> Tensor:
    return _dft(x, dft_length, -2 if axis is None else integer(axis, "axis"), inverse, onesided)


@op("DFT", since=17)
def dft_with_axis_attribute(
    x: Tensor, dft_length: Tensor | None, *, axis: int, inverse: int, onesided: int
) -> Tensor:
    return _dft(x, dft_length, axis, inverse, onesided)


@op("STFT", since=17)
def stft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None,
    frame_length: Tensor | None,
    *,
    onesided: int,
) -> Tensor:
    graph = x.graph
    x = x.unsqueeze(2) if x.rank == 2 else x  # as PyTorch's exporter writes a real signal
    require_rank("the signal", x, 3)
    step, length = _size(frame_step, "frame_step"), x.shape[1]
    if frame_length is not None:
        length = _size(frame_length, "frame_length")
    if window is not None:
        with_shape("the window", window, [window.size if frame_length is None else length])
        length = window.size
    message = "frame_step and the frame length must be positive, but are {} and {}"
    graph.require(less(0, step) * less(0, length), message, step, length, code="invalid-value")
    frames = _complex(x).map(lambda part: part.window(1, length, step))
    if window is not None:
        frames = frames.map(lambda part: part if _is_zero(part) else part * window.cast(DType.f64))
    return _forward(frames, onesided)


def _cosine_window(size: Tensor, terms: Sequence[float], periodic: int, code: int) -> Tensor:
    length = _size(size, "the size of a window")
    angle = size.graph.iota(length).cast(DType.f64) * math.tau / (length - (not periodic))
    window = cos(angle) * terms[1] + terms[0]
    for harmonic, weight in enumerate(terms[2:], start=2):
        window += cos(angle * harmonic) * weight
    return window.cast(element_type(code))


@op("HannWindow", since=17)
def hann_window(size: Tensor, *, periodic: int, output_datatype: int) -> Tensor:
    return _cosine_window(size, (0.5, -0.5), periodic, output_datatype)


@op("HammingWindow", since=17)
def hamming_window(
    size: Tensor,
    *,
    periodic: int,
    output_datatype: int,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
) -> Tensor:
    return _cosine_window(size, (alpha, -beta), periodic, output_datatype)


@op("BlackmanWindow", since=17)
def blackman_window(size: Tensor, *, periodic: int, output_datatype: int) -> Tensor:
    return _cosine_window(size, (0.42, -0.5, 0.08), periodic, output_datatype)


@op("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int,
) -> Tensor:
    """Triangles whose corners are evenly spaced in mels, then rounded down to bins of the DFT."""
    graph = num_mel_bins.graph
    bands, length = _size(num_mel_bins, "num_mel_bins"), _size(dft_length, "dft_length")
    checked_shape(graph, [length, bands], "a size")
    rate, low, high = (
        each.reshape(()).cast(DType.f64)
        for each in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    low, high = apply("log1p", low / 700), apply("log1p", high / 700)  # mels, but for a factor
    mels = graph.iota(bands + 2).cast(DType.f64) * ((high - low) / (bands + 2)) + low
    corners = floor(apply("expm1", mels) * 700 * (length + 1) / rate)
    left, peak, right = (corners.slice(0, start, bands) for start in range(3))
    bins = graph.iota(length // 2 + 1, 0, 2).cast(DType.f64)
    slope = where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = where(bins.eq(peak), 1, where((bins > left) & (bins < right), slope, 0))
    return weights.cast(element_type(output_datatype))
