"""The experimental operators that ONNX dropped in version 1.5. Old model zoos still hold them."""

from __future__ import annotations

from onnxkiln.ops.activations import softplus
from onnxkiln.ops.registry import ANY_KIND, op
from onnxkiln.ops.slicing import slice_axes
from onnxkiln.ops.support.arguments import require_length, require_rank
from onnxkiln.prims import Tensor, tanh
from onnxkiln.symbolic import Size, less_equal


@op("Affine")
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return alpha * x + beta


@op("Scale")
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return scale * x


@op("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return alpha * tanh(beta * x)


@op("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return alpha * softplus(beta * x)


@op("ImageScaler")
def image_scaler(x: Tensor, *, scale: float = 1.0, bias: list[float] | None = None) -> Tensor:
    require_rank("the input", x, 4)
    if not bias:
        return scale * x
    return scale * x + x.graph.constant(bias, x.dtype).reshape([x.shape[1], 1, 1])


@op("Crop", kinds=ANY_KIND)
def crop(x: Tensor, *, border: list[int], scale: list[int] | None = None) -> Tensor:
    """`border` is left, top, right, bottom. A `scale` is the height and width to keep."""
    require_rank("the input", x, 4)
    require_length("border", border, 4)
    left, top, right, bottom = border
    kept: list[Size] = [x.shape[2] - top - bottom, x.shape[3] - left - right]
    if scale:
        require_length("scale", scale, 2)
        kept = list(scale)
    for axis, start, count in zip((2, 3), (top, left), kept, strict=True):
        fits = less_equal(0, start) * less_equal(start + count, x.shape[axis])
        x.graph.require(fits, "the crop does not fit a size of {}", x.shape[axis])
        x = x.slice(axis, start, x.graph.as_size(count, "the cropped size"))
    return x


@op("DynamicSlice", kinds=ANY_KIND)
def dynamic_slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    return slice_axes(x, starts, ends, axes)
