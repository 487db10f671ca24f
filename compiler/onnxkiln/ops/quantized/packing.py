"""Pack and Unpack: small unsigned codes, stored one after another in the bits of words."""

from __future__ import annotations

import numpy as np

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.registry import op
from onnxkiln.ops.support.arguments import element_type
from onnxkiln.prims import Tensor, apply, split_bits
from onnxkiln.symbolic import ceil_div, equal


def _join_digits(digits: Tensor, radix: int, count: int) -> Tensor:
    """Each run of `count` digits along the last axis as one i64, the lowest digit first."""
    length = digits.shape[-1]
    groups = ceil_div(length, count)
    padded = digits.pad_axis(-1, 0, groups * count - length).split_axis(-1, groups, count)
    return (padded.cast(DType.i64) * radix ** np.arange(count, dtype=np.int64)).sum(-1)


@record
class _Grouping:
    radix: int
    size: int

    @staticmethod
    def of(bits: int | None, radix: int | None, group_size: int | None) -> _Grouping:
        if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
            return _Grouping(1 << bits, 1)
        if bits is None and radix is not None and group_size is not None:  # noqa: SIM102
            if 2 <= radix <= 256 and 0 < group_size < 63 and radix**group_size < 2**63:
                return _Grouping(radix, group_size)
        message = "give either bits (1 to 8), or radix (2 to 256) and a group_size that fits i64"
        raise ModelError("invalid-attribute", message)

    @property
    def bits(self) -> int:
        return int(self.radix**self.size - 1).bit_length()


@op("Pack", since=29)
def pack(
    x: Tensor,
    *,
    axis: int,
    bits: int | None,
    radix: int | None,
    group_size: int | None,
    output_type: int,
) -> Tensor:
    grouping, word = _Grouping.of(bits, radix, group_size), element_type(output_type)
    groups = _join_digits(x.moveaxis(axis, -1), grouping.radix, grouping.size)
    words = _join_digits(split_bits(groups, 1, grouping.bits), 2, word.bits)
    return words.cast(word).moveaxis(-1, axis)


@op("Unpack", since=29)
def unpack(
    x: Tensor,
    count: Tensor,
    *,
    axis: int,
    bits: int | None,
    radix: int | None,
    group_size: int | None,
) -> Tensor:
    graph, grouping, words = x.graph, _Grouping.of(bits, radix, group_size), x.moveaxis(axis, -1)
    length = graph.as_size(graph.to_dim(count), "count")
    used = ceil_div(length, grouping.size) * grouping.bits
    needed, given = ceil_div(used, x.dtype.bits), words.shape[-1]
    message = "{} codes take {} words, but there are {}"
    graph.require(equal(needed, given), message, length, needed, given)
    groups = _join_digits(split_bits(words, 1).slice(-1, 0, used), 2, grouping.bits)
    powers = grouping.radix ** np.arange(grouping.size, dtype=np.int64)
    digits = apply("rem", groups.unsqueeze(-1) / powers, grouping.radix).merge_axes(-2)
    return digits.slice(-1, 0, length).cast(DType.u8).moveaxis(-1, axis)
