"""Activations and products with their neighbours folded in. They are taken apart again here."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxkiln.diagnostics import ModelError
from onnxkiln.ops import activations
from onnxkiln.ops.contrib import contrib_op
from onnxkiln.ops.contrib.experimental import parametric_softplus, scaled_tanh
from onnxkiln.ops.convolution import convolution
from onnxkiln.ops.linear_algebra import gemm
from onnxkiln.ops.registry import Node
from onnxkiln.ops.support.arguments import require_length, require_rank
from onnxkiln.prims import Tensor, matmul, sigmoid, tanh

# Each with the names and usual values of its parameters, in the order that FusedConv lists them.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {
    "": (lambda x: x, {}),
    "Relu": (activations.relu, {}),
    "Sigmoid": (sigmoid, {}),
    "Tanh": (tanh, {}),
    "Softplus": (activations.softplus, {}),
    "Softsign": (activations.softsign, {}),
    "HardSwish": (activations.hard_swish, {}),
    "LeakyRelu": (activations.leaky_relu, {"alpha": 0.01}),
    "ThresholdedRelu": (activations.thresholded_relu, {"alpha": 1}),
    "Elu": (activations.elu, {"alpha": 1}),
    "Selu": (activations.selu, {"alpha": 1.6732632, "gamma": 1.050701}),
    "HardSigmoid": (activations.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "ScaledTanh": (scaled_tanh, {"alpha": 1, "beta": 1}),
    "ParametricSoftplus": (parametric_softplus, {"alpha": 1, "beta": 1}),
    "Clip": (activations.clip_to_attributes, {"min": -float("inf"), "max": float("inf")}),
}


def _activation(name: str) -> tuple[Callable[..., Tensor], dict[str, float]]:
    if name not in _ACTIVATIONS:
        raise ModelError("unsupported", f"the fused activation {name!r} is not supported")
    return _ACTIVATIONS[name]


@contrib_op("Gelu")
def gelu(x: Tensor) -> Tensor:
    return activations.gelu(x)


@contrib_op("BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return activations.gelu(x + bias)


@contrib_op("FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.gelu(x if bias is None else x + bias, approximate="tanh")


@contrib_op("QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return activations.swish(x, alpha=alpha)


@contrib_op("BiasSplitGelu")
def bias_split_gelu(x: Tensor, bias: Tensor) -> Tensor:
    require_rank("X", x, 3)
    halves = (x + bias).split_axis(2, 2, x.shape[2] // 2)
    return halves[:, :, 0] * activations.gelu(halves[:, :, 1])


@contrib_op("BiasAdd")
def bias_add(x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip


@contrib_op("FusedMatMul")
@contrib_op("TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, rows_come_first: int, transposed: int) -> Tensor:
        x = x.moveaxis(0, -2) if rows_come_first else x
        return x.moveaxis(-1, -2) if transposed and x.rank > 1 else x

    return matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)) * alpha


@contrib_op("FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    node: Node,
) -> Tensor:
    function, usual = _activation(activation)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    values = {name: usual[name] if given.get(name) is None else given[name] for name in usual}
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB, node=node)
    return function(y, **values)


@contrib_op("FusedConv")
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    function, usual = _activation(activation)
    values = activation_params if usual and activation_params else list(usual.values())
    require_length("activation_params", values, len(usual))
    y = convolution(
        x,
        w,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return function(
        y if residual is None else y + residual, **dict(zip(usual, values, strict=True))
    )
