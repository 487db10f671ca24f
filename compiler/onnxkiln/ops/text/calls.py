"""The runtime's routines on text, as functions of tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnxkiln.ir import Array, DType, Shape
from onnxkiln.ops.text.automata import Automaton
from onnxkiln.prims import Tensor, align, gather, kiln, routines
from onnxkiln.prims.type_rules import joint_shape
from onnxkiln.symbolic import Size

_NUMBER_KINDS = {DType.i64: routines.SIGNED, DType.u64: routines.UNSIGNED, DType.f64: routines.REAL}


def _call(
    function: str,
    x: Tensor,
    others: Sequence[Tensor | Array],
    sizes: Sequence[Size],
    dtype: DType,
    shape: Shape | None = None,
) -> Tensor:
    operands = [each if isinstance(each, Tensor) else x.graph.constant(each) for each in others]
    return x.graph.emit(
        kiln.ROUTINE,
        [x, *operands],
        function=function,
        sizes=(x.size, *sizes),
        dtype=dtype,
        shape=x.shape if shape is None else shape,
    )


def find(x: Tensor, keys: Array) -> Tensor:
    """The place of each string or i64 among the ascending `keys`, or -1."""
    function = "find_string" if x.dtype is DType.string else "find_number"
    return _call(function, x, [keys], [len(keys)], DType.i64)


def join(left: Tensor, right: Tensor) -> Tensor:
    pair = align([left, right])
    shape = joint_shape([each.shape for each in pair])
    left, right = (each.broadcast_to(shape) for each in pair)
    return _call("join", left, [right], [], DType.string)


def translate(x: Tensor, changes: Mapping[int, int]) -> Tensor:
    tables = [np.array(column, np.int64) for column in zip(*sorted(changes.items()), strict=True)]
    return _call("translate", x, tables, [len(changes)], DType.string)


def _widest(dtype: DType) -> DType:
    return dtype if dtype is DType.u64 else DType.f64 if dtype.is_float else DType.i64


def write_numbers(x: Tensor) -> Tensor:
    wide = _widest(x.dtype)
    return _call("write_numbers", x.cast(wide), [], [_NUMBER_KINDS[wide]], DType.string)


def read_numbers(x: Tensor, wanted: DType) -> Tensor:
    """In a type of 64 bits from which to cast to `wanted`."""
    wide = DType.f64 if wanted is DType.bool else _widest(wanted)
    return _call("read_numbers", x, [], [_NUMBER_KINDS[wide]], wide)


class Pieces(NamedTuple):
    """The pieces of several strings, end to end. Those of string `i` begin at `bounds[i]`."""

    strings: Tensor
    bounds: Tensor

    @staticmethod
    def whole(x: Tensor) -> Pieces:
        return Pieces(x.reshape([x.size]), x.graph.iota(x.size + 1))

    @property
    def counts(self) -> Tensor:
        return self.bounds[1:] - self.bounds[:-1]

    def split(
        self, pattern: Automaton, *, between: bool = False, least: int = 0, most_cuts: int = -1
    ) -> Pieces:
        """Cuts each piece into its matches, or what lies `between`, if of `least` characters."""
        x, graph = self.strings, self.strings.graph
        sizes = len(pattern.edges), pattern.moves.shape[1], int(between), least, most_cuts
        bounds = _call("count_pieces", x, pattern, sizes, DType.i64, (x.size + 1,))
        total = graph.as_size(graph.to_dim(bounds[x.size]), "the number of pieces")
        strings = _call("split", x, pattern, sizes, DType.string, (total,))
        return Pieces(strings, gather(bounds, [self.bounds]))
