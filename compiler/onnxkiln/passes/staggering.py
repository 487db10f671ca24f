"""Gaps that keep the rows which a kernel reads together out of each other's cache sets.

Rows a multiple of 4 KiB apart share one set of the first cache, which holds eight lines.
"""

from __future__ import annotations

import math

from onnxkiln.ir import Op
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.index_maps import shape_of, typical_count
from onnxkiln.target import CACHE_LINE

_SETS, _WAYS = 64, 8
_WINDOWS_IN_USE = 4


def _gap_for(x: Tensor, axis: int, depthwise: Op) -> int:
    """The elements to add along `axis`, if a few windows' rows would crowd the cache."""
    rows = _WINDOWS_IN_USE * typical_count(shape_of(depthwise.operands[1])[2:])
    length, itemsize = x.shape[axis], x.dtype.itemsize
    if not isinstance(length, int) or length * itemsize % CACHE_LINE:
        return 0
    sets = _SETS // math.gcd(length * itemsize // CACHE_LINE, _SETS)
    return CACHE_LINE // itemsize if rows > sets * _WAYS and sets < _SETS // 2 else 0


def staggered_image(image: Tensor, depthwise: Op) -> Tensor:
    """Channels-last. It gets gaps between its pixels only if it is padded anyway."""
    if not (image.made_by(kiln.PAD) and (gap := _gap_for(image, -1, depthwise))):
        return image
    return image.pad_axis(-1, 0, gap, image.operand(1)).slice(-1, 0, image.shape[-1])


def staggered_weights(w: Tensor, axis: int, depthwise: Op) -> Tensor:
    if not (w.is_constant and (gap := _gap_for(w, axis, depthwise))):
        return w
    with w.graph.folder.unlimited():
        padded = w.pad_axis(axis, 0, gap)
    # Or the slice would fold, and close the gaps again.
    return w.graph.emit(kiln.DEFER, [padded]).slice(axis, 0, w.shape[axis])
