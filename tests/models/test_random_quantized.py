"""Random graphs of quantised values. Scales are powers of two, so every order of work is exact."""

import random

import numpy as np
import pytest

from onnxkiln import prims as p
from onnxkiln.ir import DType
from onnxkiln.ops.quantized.linear import from_codes, to_codes
from support.kernels import assert_matches_numpy, trace


class Layers:
    """Each method takes an image [N, C, H, W] of dequantised values, and gives one of floats."""

    def __init__(self, seed):
        self.draw, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.earlier = []

    def parameters(self, graph, dtype, shape, exponents):
        middle = 0 if dtype.kind == "signed" else 1 << dtype.bits - 1
        zero = middle + self.rng.integers(-7, 8, shape) * self.draw.choice([0, 1])
        scale = 2.0 ** self.rng.choice(exponents, shape)
        return graph.constant(scale, DType.f32), graph.constant(zero.astype(dtype.numpy))

    def requantized(self, x):
        dtype = self.draw.choice([DType.u8, DType.i8])
        scale, zero = self.parameters(x.graph, dtype, (), [-3, -4])
        return from_codes(to_codes(x / scale, zero, dtype), scale, zero)

    def weights(self, graph, *shape):
        dtype = self.draw.choice([DType.i8, DType.i8, DType.u8, DType.i4])
        codes = self.rng.integers(0, 256, shape).astype(dtype.numpy)
        along = self.draw.choice([0, 0, 1, None])
        sizes = [n if axis == along else 1 for axis, n in enumerate(shape)]
        exponents = [-dtype.bits, -dtype.bits - 1]
        return from_codes(graph.constant(codes), *self.parameters(graph, dtype, sizes, exponents))

    def padded(self, x, taps, fill):
        amounts = ([0, 0, *(self.draw.randrange(taps) for _ in range(2))] for _ in range(2))
        return x.pad(*amounts, fill)

    def conv(self, x):
        channels, taps = x.shape[1], min(self.draw.choice([1, 2, 3]), *x.shape[2:])
        groups = self.draw.choice([n for n in (1, 1, 2, channels) if channels % n == 0])
        filters = groups * self.draw.choice([1, 2, 5] if groups > 2 else [1, 7, 18])
        w = self.weights(x.graph, filters, channels // groups, taps, taps)
        x = self.padded(x, taps, self.draw.choice([0, 0, 1]))
        y = p.conv(x, w, [self.draw.choice([1, 2]), 1], [1, 1], groups)
        y += x.graph.constant(self.rng.integers(-9, 9, (filters, 1, 1)) / 8, DType.f32)
        return p.maximum(y, 0) if self.draw.random() < 0.5 else y

    def dense(self, x):
        w = self.weights(x.graph, self.draw.choice([3, 40]), x.shape[1])
        return p.matmul(x.moveaxis(1, -1), w.transpose([1, 0])).moveaxis(-1, 1)

    def pool(self, x):
        taps = min(2, *x.shape[2:])
        x = self.padded(x, taps, -np.inf)
        return x.window(2, taps).window(3, taps).max([-2, -1])

    def add(self, x):
        return x + self.draw.choice([y for y in self.earlier if y.shape == x.shape])

    def join(self, x):
        other = self.draw.choice([y for y in self.earlier if y.shape[2:] == x.shape[2:]])
        return p.concat([x, -other], 1) if x.shape[1] < 40 else x

    def move(self, x):
        return x.transpose([0, 1, 3, 2]).flip(2) * self.draw.choice([1, -1, 2])

    def __call__(self, x):
        for _ in range(6):
            self.earlier.append(x := self.requantized(x))
            steps = [self.conv, self.conv, self.dense, self.pool, self.add, self.join, self.move]
            x = self.draw.choice(steps)(x)
        return [x, self.draw.choice(self.earlier)]


@pytest.mark.parametrize("seed", [*range(6), 25])
def test_the_result_is_exact(seed):
    module = trace(Layers(seed), (DType.f32, "n" if seed % 2 else 2, 6 + seed % 23, 7, 6))
    assert_matches_numpy(module, [{"n": 0}, {"n": 1}, {"n": 3}], tolerance=0)
