"""Evens out a product's two sides before both are rounded to bytes.

Each input channel loses its mean, whose product with the weights is added back in f32. That also
takes out the bias that rounding the weights would cause. A channel that is large, for its weights,
then hands them half of that excess, as SmoothQuant does.
"""

from __future__ import annotations

import base64
from typing import NamedTuple

import numpy as np

from onnxkiln.ir import Array, Op
from onnxkiln.passes.products import stored
from onnxkiln.prims import Tensor, concat, kiln, sqrt, where
from onnxkiln.prims.constants import is_constant
from onnxkiln.prims.index_maps import shape_of

# A channel takes two signed bytes: the logarithm of its spread, and its mean in such spreads.
_STEPS_IN_AN_OCTAVE, _STEPS_IN_A_SPREAD, _MOST_CODE = 4, 8, 127
_FRACTIONS = np.array([1, 1.1892071, 1.4142135, 1.6817929], np.float32)  # of an octave
_FLOOR = 0.1  # of the mean over all channels, added to each so that none is scaled without bound


class Statistics(NamedTuple):
    """Of the left side, for each input channel."""

    means: Array
    spreads: Array

    @property
    def channels(self) -> int:
        return len(self.means)

    @staticmethod
    def of_moments(means: Array, squares: Array) -> Statistics:
        spreads = np.sqrt(np.maximum(squares - means**2, 0))
        # A channel that was quiet in the samples may not stay so. Only outliers are told apart.
        spreads += np.median(spreads) + _FLOOR * spreads.mean()
        least = np.abs(means) * _STEPS_IN_A_SPREAD / _MOST_CODE
        return Statistics(means, np.maximum(spreads, least))

    def encode(self) -> str:
        with np.errstate(divide="ignore"):
            logarithms = _codes(np.log2(self.spreads) * _STEPS_IN_AN_OCTAVE)
        means = _codes(self.means / _spreads(logarithms) * _STEPS_IN_A_SPREAD)
        return base64.b64encode(np.stack([logarithms, means], -1).tobytes()).decode()

    @staticmethod
    def decode(text: str) -> Statistics:
        """Raises ValueError."""
        codes = np.frombuffer(base64.b64decode(text, validate=True), np.int8).reshape(-1, 2)
        spreads = _spreads(codes[:, 0])
        return Statistics(codes[:, 1] * spreads / _STEPS_IN_A_SPREAD, spreads)


def weighted_channels(product: Op) -> int | None:
    """The input channels of a product by weights; None for any other."""
    channels = shape_of(product.operands[0])[1 if product.name == kiln.CONV else -1]
    return channels if is_constant(product.operands[1]) and isinstance(channels, int) else None


class Balanced(NamedTuple):
    """a @ b is (a * gains + offsets) @ weights + bias."""

    gains_and_offsets: Tensor  # [*B, 2, K]
    weights: Tensor
    bias: Tensor  # [*B, N]


def balance(b: Tensor, channels: int, statistics: Statistics) -> Balanced:
    """`b` is [*B, K, N], where K is taps of `channels`. A convolution's batches are its groups."""
    depth, graph = b.shape[-2], b.graph
    assert isinstance(depth, int)

    def along_depth(values: Array) -> Tensor:
        tiled = np.tile(values.reshape(-1, channels), depth // channels)[..., None]
        return graph.constant(tiled if len(tiled) > 1 else tiled[0]).with_rank(b.rank)

    means, spreads = map(along_depth, statistics)
    with graph.folder.unlimited():
        peak = abs(b).max([-2, -1], keepdims=True)
        relative = b / where(peak <= 0, 1, peak)
        norms = sqrt((relative * relative).mean(-1, keepdims=True))
        norms = norms + _FLOOR * norms.mean(-2, keepdims=True)
        gains = sqrt(where(norms <= 0, 1, norms) / spreads)
        affine = concat([gains, -gains * means], -1).moveaxis(-1, -2)
        return Balanced(stored(affine), b / gains, (b * means).sum(-2))


def _codes(values: Array) -> Array:
    codes: Array = np.clip(np.rint(values), -_MOST_CODE, _MOST_CODE).astype(np.int8)
    return codes


def _spreads(logarithms: Array) -> Array:
    octaves, steps = np.divmod(logarithms.astype(np.int32), _STEPS_IN_AN_OCTAVE)
    spreads: Array = np.ldexp(_FRACTIONS[steps], octaves)
    return spreads
