"""Resize and Upsample. Interpolation is separable, so the axes are resized one after another."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import DType
from onnxkiln.ops.registry import op
from onnxkiln.ops.sampling import cubic_weight, in_type_of, linear_weight
from onnxkiln.ops.support.arguments import (
    checked_shape,
    distinct_axes,
    require_choice,
    require_length,
    require_rank,
    with_shape,
)
from onnxkiln.prims import Tensor, ceil, clip, floor, gather, maximum, minimum, where
from onnxkiln.symbolic import MAX_SIZE, Size, exact_quotient, less

_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_CROP = "tf_crop_and_resize"
_TRANSFORMS = (*_CENTRED, "asymmetric", "align_corners", "tf_half_pixel_for_nn", _CROP)
_ROUNDINGS = {
    "round_prefer_floor": lambda place: ceil(place - 0.5),
    "round_prefer_ceil": lambda place: floor(place + 0.5),
    "floor": floor,
    "ceil": ceil,
}


@record
class _Method:
    mode: str
    transform: str = "asymmetric"
    rounding: str = "floor"
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    extrapolation: float = 0.0
    shrinking_rounds_up: bool = False  # as in opset 10

    @property
    def repeats_elements(self) -> bool:
        """Whether enlarging by a whole factor merely repeats each element."""
        rounds = self.rounding.startswith("round") and self.transform in _CENTRED
        floors = self.rounding == "floor" and self.transform in (
            "asymmetric",
            "tf_half_pixel_for_nn",
        )
        return self.mode == "nearest" and (rounds or floors)


@record
class _Axis:
    """An axis goes from `length` to `size`. Its scale is the fraction `grown / original`, which
    stays undivided so that a coordinate that should fall on a tie does."""

    index: int
    length: Size
    size: Size
    grown: Tensor
    original: Tensor
    factor: int | None = None  # the scale, if it is known to be whole
    region: tuple[Tensor, Tensor] | None = None


@op("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    mode: str,
    nearest_mode: str,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    require_choice("mode", mode, ("nearest", "linear", "cubic"))
    require_choice("coordinate_transformation_mode", coordinate_transformation_mode, _TRANSFORMS)
    require_choice("nearest_mode", nearest_mode, _ROUNDINGS)
    method = _Method(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
        extrapolation_value,
    )
    distinct_axes(x.graph, axes or (), x.rank)
    chosen = [x.axis(axis) for axis in axes or range(x.rank)]
    roi, scales, sizes = (None if t is None or t.size == 0 else t for t in (roi, scales, sizes))
    if sizes is not None and (scales is None or not isinstance(scales.size, int)):
        plan = _plan_by_sizes(x, chosen, sizes, keep_aspect_ratio_policy)
    elif scales is not None and sizes is None:
        plan = _plan_by_scales(x, chosen, scales)
    else:
        raise ModelError("invalid-value", "Resize needs either scales or sizes, and not both")
    if method.transform == _CROP:
        if roi is None:
            raise ModelError("invalid-value", f"{_CROP} needs the input roi")
        starts_and_ends = with_shape("roi", roi, [2 * len(plan)]).cast(plan[0].grown.dtype)
        plan = [
            replace(axis, factor=None, region=(starts_and_ends[i], starts_and_ends[len(plan) + i]))
            for i, axis in enumerate(plan)
        ]
    return _resize(x, plan, method)


@op("Resize", since=10)
@op("Upsample", since=9)
def resize_by_scales(x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    require_choice("mode", mode, ("nearest", "linear", "bilinear"))
    method = _Method(mode if mode == "nearest" else "linear", shrinking_rounds_up=True)
    return _resize(x, _plan_by_scales(x, range(x.rank), scales), method)


@op("Upsample", since=7)
def upsample(x: Tensor, *, mode: str, scales: Sequence[float]) -> Tensor:
    return resize_by_scales(x, x.graph.constant(scales, DType.f32), mode=mode)


@op("Upsample")
def upsample_image(x: Tensor, *, mode: str, height_scale: float, width_scale: float) -> Tensor:
    require_rank("the input", x, 4)
    return upsample(x, mode=mode, scales=[1, 1, height_scale, width_scale])


def _plan_by_scales(x: Tensor, chosen: Sequence[int], scales: Tensor) -> list[_Axis]:
    """The arithmetic is f32 like the scales: 10 elements scaled by 0.7 are meant to become 7."""
    graph, scales = x.graph, with_shape("scales", scales, [len(chosen)])
    graph.require(scales > 0, "scales must be greater than 0", code="invalid-value")
    sizes, factors = [], []
    for i, axis in enumerate(chosen):
        scale, length = scales[i], x.shape[axis]
        if fraction := _as_fraction(scale):
            sizes.append(length * fraction.numerator // fraction.denominator)
        else:
            sizes.append(graph.to_dim(minimum(scale * length, 2 * MAX_SIZE)))
        factors.append(int(fraction) if fraction and fraction.denominator == 1 else None)
    one = graph.constant(1, DType.f32)
    return [
        _Axis(axis, x.shape[axis], size, scales[i], one, factors[i])
        for i, (axis, size) in enumerate(zip(chosen, _checked(x, chosen, sizes), strict=True))
    ]


def _as_fraction(scale: Tensor) -> Fraction | None:
    """The simple fraction that gives the same sizes, if there is one: they then stay symbolic."""
    if scale.const is None or not np.isfinite(scale.const):
        return None
    fraction = Fraction(float(scale.const)).limit_denominator(1024)
    return (
        fraction if np.float32(fraction) == scale.const and fraction <= float(scale.const) else None
    )


def _plan_by_sizes(x: Tensor, chosen: Sequence[int], sizes: Tensor, policy: str) -> list[_Axis]:
    require_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    graph, plan = x.graph, []
    require_length("sizes", wanted := sizes.dims(), len(chosen))
    for axis, size in zip(chosen, _checked(x, chosen, wanted), strict=True):
        length = x.shape[axis]
        grown, original = graph.from_dim(size, DType.f64), graph.from_dim(length, DType.f64)
        factor = exact_quotient(size, length)
        plan.append(
            _Axis(axis, length, size, grown, original, factor if isinstance(factor, int) else None)
        )
    if policy == "stretch":
        return plan
    choose = minimum if policy == "not_larger" else maximum
    scale = functools.reduce(choose, [axis.grown / axis.original for axis in plan])
    rounded = [graph.to_dim(minimum(scale * axis.length + 0.5, 2 * MAX_SIZE)) for axis in plan]
    return [
        _Axis(axis.index, axis.length, size, scale, graph.constant(1, DType.f64))
        for axis, size in zip(plan, _checked(x, chosen, rounded), strict=True)
    ]


def _checked(x: Tensor, chosen: Sequence[int], sizes: Sequence[Size]) -> list[Size]:
    new = dict(zip(chosen, sizes, strict=True))
    wanted = [new.get(axis, length) for axis, length in enumerate(x.shape)]
    shape = checked_shape(x.graph, wanted, "a size of the output")
    return [shape[axis] for axis in chosen]


def _resize(x: Tensor, plan: Sequence[_Axis], method: _Method) -> Tensor:
    y = x if method.mode == "nearest" or x.dtype.is_float else x.cast(DType.f64)
    inside = x.graph.constant(True)
    for axis in sorted(plan, key=_turn):
        if axis.factor == 1:
            continue
        if axis.factor and method.repeats_elements:
            y = y.unsqueeze(axis.index + 1)
            y = y.broadcast_to(
                [*y.shape[: axis.index + 1], axis.factor, *y.shape[axis.index + 2 :]]
            )
            y = y.merge_axes(axis.index)
            continue
        places = _source_places(axis, method.transform)
        if method.mode == "nearest":
            nearest = _ROUNDINGS[method.rounding](places)
            if method.shrinking_rounds_up:
                nearest = where(axis.grown < axis.original, ceil(places), nearest)
            y = gather(y, [clip(nearest, 0, MAX_SIZE).cast(DType.i64)], axis.index)
        else:
            y = _interpolate(y.widened(), axis, places, method)
        if axis.region:
            within = (places >= 0) & (places <= axis.length - 1)
            inside = inside & _along_axis(within, x, axis)
    y = in_type_of(x, y)
    if method.transform != _CROP:
        return y
    return where(inside, y, x.graph.constant(np.float32(method.extrapolation)).cast(y.dtype))


def _turn(axis: _Axis) -> tuple[int, int]:
    """The innermost axis is the slow one, so it is resized while there are the fewest rows."""
    is_fitted = isinstance(axis.size, int) and not isinstance(axis.length, int)  # as a photo is
    return (0, axis.index) if is_fitted or less(axis.size, axis.length) == 1 else (1, -axis.index)


def _along_axis(values: Tensor, x: Tensor, axis: _Axis) -> Tensor:
    return values.reshape([*values.shape, *[1] * (x.rank - axis.index - 1)])


def _source_places(axis: _Axis, transform: str) -> Tensor:
    """Where each element of the result lies in the input."""
    graph, dtype = axis.grown.graph, axis.grown.dtype
    places, last = graph.iota(axis.size).cast(dtype), axis.length - 1
    size = graph.from_dim(axis.size, dtype)
    unrounded = axis.grown * axis.length / axis.original
    if axis.region:
        start, end = axis.region
        spaced = start * last + places * (end - start) * last / (size - 1)
        return where(size > 1, spaced, 0.5 * (start + end) * last)
    if transform == "align_corners":
        return where(size > 1, places * last / (size - 1), 0)
    if transform == "asymmetric":
        return places * axis.original / axis.grown
    centres = (places + 0.5) * axis.original / axis.grown
    if transform == "tf_half_pixel_for_nn":
        return centres
    if transform == "half_pixel_symmetric":
        return (1 - size / unrounded) * axis.length / 2 + centres - 0.5
    return where(size > 1, centres - 0.5, 0) if transform == "pytorch_half_pixel" else centres - 0.5


def _interpolate(x: Tensor, axis: _Axis, places: Tensor, method: _Method) -> Tensor:
    graph = x.graph
    reach: Size = 1 if method.mode == "linear" else 2
    squeeze = graph.constant(1, places.dtype)
    if method.antialias:
        squeeze = minimum(axis.grown / axis.original, 1)
        widened = where(squeeze * axis.size > 0, minimum(ceil(reach / squeeze), MAX_SIZE), 1)
        reach = graph.as_size(graph.to_dim(widened), "the width of the filter")
    taps = floor(places) + (graph.iota(2 * reach, 0, 2) + 1 - reach).cast(places.dtype)
    distance = abs(taps - places) * squeeze
    weights = (
        linear_weight(distance)
        if method.mode == "linear"
        else cubic_weight(distance, method.cubic_a)
    )
    if method.exclude_outside:
        weights = where((taps >= 0) & (taps < axis.length), weights, 0)
    if method.antialias or method.exclude_outside:
        weights = weights / weights.sum(0, keepdims=True)
    indices = clip(taps, 0, MAX_SIZE).cast(DType.i64)

    def weighted(indices: Tensor, weights: Tensor) -> Tensor:
        weights = _along_axis(weights.cast(x.dtype), x, axis)
        product = gather(x, [indices], axis.index) * weights
        # An axis whose scale turns out to be 1 must not spread its infinities as NaNs.
        return product if axis.grown.const is not None else where(weights.eq(0), 0, product)

    if reach == 1:
        return weighted(indices[0], weights[0]) + weighted(indices[1], weights[1])
    return weighted(indices, weights).sum(axis.index)
