"""The geometry of sliding windows, shared by convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ops.support.arguments import require_choice, require_length, require_positive
from onnxkiln.prims import Operand, Tensor
from onnxkiln.symbolic import Size, ceil_div, size_max, size_min


@record
class Window:
    """How a window slides along one axis of `length` elements, padded `before` and `after`."""

    length: Size
    size: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    ceil_mode: bool = False

    @property
    def span(self) -> Size:
        return (self.size - 1) * self.dilation + 1

    @property
    def padded_length(self) -> Size:
        return self.before + self.length + self.after

    @property
    def count(self) -> Size:
        room = self.padded_length - self.span
        if not self.ceil_mode:
            return size_max(room // self.stride + 1, 0)
        starting_inside = ceil_div(self.before + self.length, self.stride)
        return size_max(size_min(ceil_div(room, self.stride) + 1, starting_inside), 0)

    @property
    def overhang(self) -> int:
        """How far the last window may reach past the padding, in `ceil_mode`."""
        if not self.ceil_mode:
            return 0
        excess = (self.count - 1) * self.stride + self.span - self.padded_length
        return max(excess, 0) if isinstance(excess, int) else self.stride - 1


def plan_windows(
    space: Sequence[Size],
    kernel: Sequence[Size],
    *,
    auto_pad: str = "NOTSET",
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    ceil_mode: int = 0,
) -> list[Window]:
    """A `Window` for each spatial axis, from the usual ONNX attributes."""
    rank = len(space)
    pads, strides = pads or [0] * 2 * rank, strides or [1] * rank
    dilations, auto_pad = dilations or [1] * rank, auto_pad or "NOTSET"
    require_choice("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    require_length("pads", pads, 2 * rank)
    for name, values in (("the kernel", kernel), ("strides", strides), ("dilations", dilations)):
        require_length(name, values, rank)
        require_positive(name, *(value for value in values if isinstance(value, int)))
    if any(amount < 0 for amount in pads):
        raise ModelError("invalid-attribute", f"pads cannot be negative, but are {list(pads)}")
    windows = []
    for i, length in enumerate(space):
        amounts: tuple[Size, Size] = (pads[i], pads[rank + i]) if auto_pad == "NOTSET" else (0, 0)
        if auto_pad.startswith("SAME"):
            last_start = (ceil_div(length, strides[i]) - 1) * strides[i]
            total = last_start + (kernel[i] - 1) * dilations[i] + 1 - length
            amounts = share_padding(size_max(total, 0), auto_pad)
        rounds_up = bool(ceil_mode) and not auto_pad.startswith("SAME")
        window = Window(length, kernel[i], strides[i], dilations[i], *amounts, rounds_up)
        if rounds_up and window.count == 1:  # a global pool may be spelt as one huge window
            inside = ceil_div(window.padded_length, window.dilation)
            window = replace(window, size=size_min(window.size, inside))
        windows.append(window)
    return windows


def share_padding(total: Size, auto_pad: str) -> tuple[Size, Size]:
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def pad_for(x: Tensor, windows: Sequence[Window], fill: Operand = 0) -> Tensor:
    """Pads the last axes of `x`, one for each of `windows`."""
    leading: list[Size] = [0] * (x.rank - len(windows))
    before = [window.before for window in windows]
    after = [window.after + window.overhang for window in windows]
    return x.pad(leading + before, leading + after, fill)


def slide(x: Tensor, windows: Sequence[Window], fill: Operand = 0) -> Tensor:
    """[..., *space] gives [..., *places of the window, *places within it]."""
    first, x = x.rank - len(windows), pad_for(x, windows, fill)
    for axis, window in enumerate(windows, first):
        x = x.window(axis, window.size, window.stride, window.dilation)
        x = x.slice(axis, 0, window.count)
    return x
