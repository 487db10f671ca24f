"""How the panels of `kiln.contract` hold low-precision weights.

A weight is `(code - zero) * scale`. An element of a panel holds one column's codes for one step of
depth, or for several if it is wider than a code. Scales and zero points have panels of their own,
with a line for each block of depth.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from onnxkiln.ir import Array, DType, Op, Value

T = TypeVar("T")

CODES = frozenset(
    each
    for each in DType
    if (each.kind == "unsigned" and each.bits <= 16)
    or (each.is_float and each.bits in (4, 8, 16) and each is not DType.f8e8m0)
)
# The depths over which a left side in i8 may share a scale. Products of 4-bit codes with so many
# bytes add up within 16 bits, on CPUs that have no dot product.
ROW_BLOCKS = (32, 16)


class Parameters(NamedTuple, Generic[T]):
    """The operands of a contraction after its two factors."""

    row_scales: T | None  # of a left side in i8, for each row and block
    row_sums: T | None  # of its values, likewise
    scales: T | None  # f32, or the bits of f16
    zeros: T | None  # u8 or f32; without them, the attribute `zero` holds for all

    @staticmethod
    def of(operands: Sequence[T], row_block: int | None) -> Parameters[T]:
        padded = [*([] if row_block else [None, None]), *operands, *[None] * 4]
        return Parameters(*padded[:4])


def panel_operands(contraction: Op) -> Sequence[Value]:
    """The right side, and its parameters."""
    return contraction.operands[1 : -1 if "balanced" in contraction.attrs else None]


def code_shifts(element_bits: int, bits: int) -> list[int]:
    """Where an element has its codes, by depth. One shift and mask give a byte for each of four."""
    places = max(element_bits // max(bits, 8), 1)
    return [
        step % places * max(bits, 8) + step // places * bits for step in range(element_bits // bits)
    ]


def split_codes(elements: Array, codes: DType) -> Array:
    """[..., K / run, N] elements as the [..., K, N] codes that they hold."""
    shifts = np.array(code_shifts(8 * elements.itemsize, codes.bits), elements.dtype)
    fields = elements[..., None, :] >> shifts[:, None] & (1 << codes.bits) - 1
    values: Array = fields.astype(f"u{codes.itemsize}").view(codes.numpy)
    return values.reshape(*values.shape[:-3], -1, values.shape[-1])
