"""The discrete Fourier transform along the last axis, as matrix products in f64.

A short transform multiplies by its whole matrix. A long one splits into two shorter ones
(Cooley-Tukey). A length that is prime, or unknown until run time, becomes a convolution of a
length that does split (Bluestein). So memory stays proportional to the signal's length.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from onnxkiln.basics.records import record
from onnxkiln.ir import DType
from onnxkiln.prims import Tensor, apply, ceil, cos, matmul, minimum, sin, sqrt
from onnxkiln.symbolic import Size

_SHORT = 64
_LONGEST_PRIME = 256  # beyond it Bluestein's three transforms cost less than the matrix


@record
class Complex:
    real: Tensor
    imag: Tensor

    def __mul__(self, other: Complex) -> Complex:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Complex(a * c - b * d, a * d + b * c)

    def __matmul__(self, other: Complex) -> Complex:
        real, imag = matmul(self.real, other.real), matmul(self.real, other.imag)
        if self.imag.uniform == 0:
            return Complex(real, imag)
        return Complex(real - matmul(self.imag, other.imag), imag + matmul(self.imag, other.real))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def map(self, function: Callable[[Tensor], Tensor]) -> Complex:
        return Complex(function(self.real), function(self.imag))


def transform(x: Complex) -> Complex:
    length = x.real.shape[-1]
    if isinstance(length, int):
        rows = max((n for n in range(1, math.isqrt(length) + 1) if length % n == 0), default=1)
        if length <= (_LONGEST_PRIME if rows == 1 else _SHORT):
            return _by_matrix(x)
        if rows > 1:
            return _by_factors(x, rows, length // rows, transform)
    return _by_convolution(x)


def _roots(powers: Tensor, order: Size) -> Complex:
    """exp(-2 pi i powers / order). Whole turns are dropped while that is still exact."""
    angle = apply("rem", powers, order).cast(DType.f64) * -math.tau / order
    return Complex(cos(angle), sin(angle))


def _by_matrix(x: Complex) -> Complex:
    length = x.real.shape[-1]
    steps = x.real.graph.iota(length)
    rows = x.map(lambda part: part.flatten(-1))
    product = rows @ _roots(steps[:, None] * steps, length)
    return product.map(lambda part: part.reshape(x.real.shape))


def _by_factors(
    x: Complex, rows: Size, columns: Size, shorter: Callable[[Complex], Complex]
) -> Complex:
    def swap(part: Tensor) -> Tensor:
        return part.moveaxis(-1, -2)

    graph = x.real.graph
    twiddles = _roots(graph.iota(columns)[:, None] * graph.iota(rows), rows * columns)
    halfway = shorter(x.map(lambda part: swap(part.split_axis(-1, rows, columns)))) * twiddles
    return shorter(halfway.map(swap)).map(lambda part: swap(part).merge_axes(-2))


def _by_convolution(x: Complex) -> Complex:
    """As 2jk = j**2 + k**2 - (k - j)**2, the transform is a convolution with a chirp."""
    graph, length = x.real.graph, x.real.shape[-1]
    root = ceil(sqrt(graph.from_dim(2 * length, DType.f64)))
    side = graph.as_size(graph.to_dim(root), "the length of a transform")
    padded = side * side

    def square_transform(z: Complex) -> Complex:
        return _by_factors(z, side, side, _by_matrix)

    def extend(part: Tensor) -> Tensor:
        return part.pad_axis(-1, 0, padded - length)

    steps, around = graph.iota(length), graph.iota(padded)
    distances = minimum(around, padded - around)
    chirp = _roots(steps * steps, 2 * length)
    kernel = _roots(distances * distances, 2 * length).conjugate()
    spectrum = square_transform((x * chirp).map(extend)) * square_transform(kernel)
    convolved = square_transform(spectrum.conjugate()).conjugate()
    return convolved.map(lambda part: part.slice(-1, 0, length) / padded) * chirp
