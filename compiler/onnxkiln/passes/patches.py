"""A convolution as a product: of the patches of a channels-last image, and filters."""

from __future__ import annotations

from onnxkiln.ir import DType, Op
from onnxkiln.passes.staggering import staggered_image
from onnxkiln.passes.transposes import permuted
from onnxkiln.prims import Tensor, kiln
from onnxkiln.prims.index_maps import shape_of, view_chain
from onnxkiln.symbolic import Size, ceil_div, less


def is_depthwise(op: Op) -> bool:
    """Whether its vectors had better run across its groups."""
    (filters, channels, *_), groups = shape_of(op.operands[1]), op.attrs["groups"]
    return filters == groups or (
        channels == 1 and groups > 1 and filters in (2 * groups, 3 * groups)
    )


def filters_last(count: int) -> list[int]:
    """From [G, M, C, *taps] to [G, *taps, C, M]."""
    return [0, *range(3, count + 3), 2, 1]


def patches_of(op: Op, x: Tensor, dtype: DType, run: int) -> Tensor:
    """[G, N, *space, *taps, C], with the image's channels padded to whole runs."""
    (_, channels, *taps), groups = shape_of(op.operands[1]), op.attrs["groups"]
    count, missing = len(taps), ceil_div(channels, run) * run - channels
    if groups == 1 and less(channels, run) == 1 and not beneath_pad(x).made_by(kiln.TRANSPOSE):
        x, missing = _with_planes(x, missing), 0
    image = channels_last(x, dtype)
    # The weights for bytes are 0 there, so any value will do, and one kernel pads all axes.
    is_padded_bytes = image.made_by(kiln.PAD) and dtype is DType.u8
    fill = image.operand(1) if is_padded_bytes else 0
    if is_depthwise(op):
        image = staggered_image(image, op)
    if groups == 1:
        image = image.pad_axis(-1, 0, missing, fill).unsqueeze(-2)
    else:
        image = image.split_axis(-1, groups, channels).pad_axis(-1, 0, missing)
    windows = zip(taps, op.attrs["strides"], op.attrs["dilations"], strict=True)
    for axis, window in enumerate(windows):
        image = image.window(1 + axis, *window)
    outer, tap_axes = range(count + 1), range(count + 3, 2 * count + 3)
    return image.transpose([count + 1, *outer, *tap_axes, count + 2])


def beneath_pad(x: Tensor) -> Tensor:
    return x.operand(0) if x.made_by(kiln.PAD) else x


def _with_planes(x: Tensor, count: Size) -> Tensor:
    """With more channels. Whole planes are quicker to fill than a gap in each pixel."""
    planes = x.graph.emit(kiln.COPY, [beneath_pad(x).pad_axis(1, 0, count)])
    pad = x.made_by(kiln.PAD)
    return planes.pad(pad.attrs["before"], pad.attrs["after"], x.operand(1)) if pad else planes


def channels_first(y: Tensor) -> Tensor:
    return permuted(y, [0, y.rank - 1, *range(1, y.rank - 1)])


def channels_last(x: Tensor, dtype: DType | None = None) -> Tensor:
    """In memory too: the windows would otherwise read it with a stride, many times over."""
    perm, dtype = [0, *range(2, x.rank), 1], dtype or x.dtype
    if pad := x.made_by(kiln.PAD):
        before, after = ([pad.attrs[side][axis] for axis in perm] for side in ("before", "after"))
        return permuted(x.operand(0), perm).cast(dtype).pad(before, after, x.operand(1))
    x = permuted(x, perm).cast(dtype)
    dense = all(view.name != kiln.TRANSPOSE for view in view_chain(x.value)[1])
    return x if dense else x.graph.emit(kiln.COPY, [x])
