"""Operators on images, most of them from the optimiser for diffusion models."""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln.ops.activations import swish
from onnxkiln.ops.contrib import contrib_op
from onnxkiln.ops.convolution import by_channel, convolution
from onnxkiln.ops.elementwise import stretchable_to
from onnxkiln.ops.normalization import group_normalization
from onnxkiln.ops.registry import INTEGERS
from onnxkiln.ops.sampling import grid_sample
from onnxkiln.ops.support.arguments import require_choice, require_rank
from onnxkiln.prims import Tensor


@contrib_op("GridSample", kinds=("float", *INTEGERS))
def contrib_grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
) -> Tensor:
    return grid_sample(x, grid, align_corners=align_corners, mode=mode, padding_mode=padding_mode)


@contrib_op("NhwcConv")
def channels_last_convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    """The weights have their channels last too."""
    y = convolution(
        x.moveaxis(-1, 1),
        w.moveaxis(-1, 1),
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return y.moveaxis(1, -1)


@contrib_op("GroupNorm")
def group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    require_choice("activation", activation, (0, 1))
    planes = (x.moveaxis(-1, 1) if channels_last else x).widened()
    gamma, beta = gamma.cast(planes.dtype), beta.cast(planes.dtype)
    y = group_normalization(planes, gamma, beta, epsilon=epsilon, num_groups=groups)
    y = swish(y, alpha=1.0) if activation else y
    return y.moveaxis(1, -1) if channels_last else y


@contrib_op("SkipGroupNorm", like=(0, 0))
def skip_group_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    """Also gives the sum that it normalises."""
    require_rank("the input", x, 4)
    if skip.rank == 2:
        skip = skip[:, None, None] if channels_last else skip[..., None, None]
    total = x + stretchable_to(skip, x)
    if bias is not None:
        total += stretchable_to(bias, x) if channels_last else by_channel("the bias", bias, x)
    y = group_norm(
        total,
        gamma,
        beta,
        activation=activation,
        groups=groups,
        channels_last=channels_last,
        epsilon=epsilon,
    )
    return y, total
