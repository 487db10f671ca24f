"""Scalers, encoders and the other operators that prepare features or present results."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array, DType
from onnxkiln.ops.ml import ml_op
from onnxkiln.ops.ml.scores import one_of
from onnxkiln.ops.registry import Node
from onnxkiln.ops.text.calls import find
from onnxkiln.prims import Tensor, concat, gather, sqrt, where
from onnxkiln.symbolic import size_min

# Beyond so many keys, searching for a value is quicker than comparing it with each.
_MOST_COMPARED = 64
_SEARCHABLE = (DType.string, DType.i64)


@ml_op("Scaler")
def scaler(x: Tensor, *, offset: list[float] | None, scale: list[float] | None) -> Tensor:
    x = x if x.dtype.is_float else x.cast(DType.f32)
    shift, factor = x.graph.constant(offset or 0, x.dtype), x.graph.constant(scale or 1, x.dtype)
    return ((x - shift) * factor).cast(DType.f32)


@ml_op("Normalizer")
def normalizer(x: Tensor, *, norm: str) -> Tensor:
    x = x.cast(DType.f32)
    match norm:
        case "MAX":
            divisor = x.max(-1, keepdims=True)
        case "L1":
            divisor = abs(x).sum(-1, keepdims=True)
        case "L2":
            divisor = sqrt((x * x).sum(-1, keepdims=True))
        case _:
            raise ModelError("invalid-attribute", f"there is no norm {norm!r}")
    return x / where(divisor.eq(0), 1, divisor)


@ml_op("Binarizer")
def binarizer(x: Tensor, *, threshold: float) -> Tensor:
    return ((x if x.dtype.is_float else x.cast(DType.f64)) > threshold).cast(x.dtype)


@ml_op("Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: list[float] | None,
    imputed_value_int64s: list[int] | None,
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Tensor:
    values = one_of("imputed values", f32=imputed_value_floats, i64=imputed_value_int64s)
    replaced = replaced_value_float if x.dtype.is_float else replaced_value_int64
    missing = x.ne(x) if np.isnan(replaced) else x.eq(replaced)
    return where(missing, x.graph.constant(values.squeeze()).cast(x.dtype), x)


@ml_op("ArrayFeatureExtractor")
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    rows, indices = x.with_rank(max(x.rank, 2)), indices.reshape([indices.size])
    count, message = rows.shape[-1], "an index is out of range for {} features"
    x.graph.require((indices >= 0) & (indices < count), message, count, code="invalid-value")
    return gather(rows, [indices], -1)


@ml_op("FeatureVectorizer")
def feature_vectorizer(*xs: Tensor, inputdimensions: list[int] | None) -> Tensor:
    pieces = [x.with_rank(max(x.rank, 2)).flatten(1).cast(DType.f32) for x in xs]
    if inputdimensions is None:
        return concat(pieces, 1)
    if len(inputdimensions) != len(xs) or min(inputdimensions) < 0:
        raise ModelError("invalid-attribute", "inputdimensions needs a size for each input")
    for position, width in enumerate(inputdimensions):
        kept = size_min(pieces[position].shape[1], width)
        pieces[position] = pieces[position].slice(1, 0, kept).pad_axis(1, 0, width - kept)
    return concat(pieces, 1)


def _matches(x: Tensor, keys: Array) -> Tensor:
    """Whether each element is each key, along a new last axis. A NaN matches a NaN."""
    if DType.of(keys) is not x.dtype:
        raise ModelError("type-mismatch", f"the keys are {DType.of(keys)}, but the input is {x}")
    column = x.unsqueeze(-1)
    if x.dtype.is_float and np.isnan(keys).any():
        return column.eq(keys) | (column.ne(column) & np.isnan(keys))
    return column.eq(keys)


def _look_up(x: Tensor, keys: Array, values: Array, default: Any) -> Tensor:
    """Of equal keys the last one counts."""
    if len(keys) != len(values):
        raise ModelError("invalid-attribute", f"{len(keys)} keys have {len(values)} values")
    if len(keys) > _MOST_COMPARED and DType.of(keys) is x.dtype and x.dtype in _SEARCHABLE:
        ascending, from_end = np.unique(keys[::-1], return_index=True)
        found = np.concatenate([np.array([default], values.dtype), values[::-1][from_end]])
        return gather(x.graph.constant(found), [find(x, ascending) + 1])
    table = x.graph.constant(np.concatenate([np.array([default], values.dtype), values]))
    places = x.graph.constant(np.arange(1, len(keys) + 1, dtype=np.int32))
    return gather(table, [where(_matches(x, keys), places, 0).max(-1)])


@ml_op("OneHotEncoder")
def one_hot_encoder(
    x: Tensor, *, cats_int64s: list[int] | None, cats_strings: list[str] | None, zeros: int
) -> Tensor:
    categories = one_of("categories", i64=cats_int64s, string=cats_strings)
    hits = _matches(x if x.dtype is DType.string else x.cast(DType.i64), categories)
    if not zeros:
        x.graph.require(hits.max(-1), "a value is in none of the categories", code="invalid-value")
    return hits.cast(DType.f32)


@ml_op("CategoryMapper")
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: list[int] | None,
    cats_strings: list[str] | None,
    default_int64: int,
    default_string: str,
) -> Tensor:
    numbers, names = np.array(cats_int64s or (), np.int64), np.array(cats_strings or (), object)
    if x.dtype is DType.string:
        return _look_up(x, names, numbers, default_int64)
    return _look_up(x, numbers, names, default_string)


@ml_op("LabelEncoder")
def label_encoder_by_position(
    x: Tensor, *, classes_strings: list[str] | None, default_int64: int, default_string: str
) -> Tensor:
    return category_mapper(
        x,
        cats_int64s=list(range(len(classes_strings or ()))),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@ml_op("LabelEncoder", since=2)
def label_encoder(
    x: Tensor,
    *,
    default_float: float,
    default_int64: int,
    default_string: str,
    default_tensor: Array | None,
    keys_floats: list[float] | None,
    keys_int64s: list[int] | None,
    keys_strings: list[str] | None,
    keys_tensor: Array | None,
    values_floats: list[float] | None,
    values_int64s: list[int] | None,
    values_strings: list[str] | None,
    values_tensor: Array | None,
) -> Tensor:
    keys = one_of("keys", f32=keys_floats, i64=keys_int64s, string=keys_strings, tensor=keys_tensor)
    values = one_of(
        "values", f32=values_floats, i64=values_int64s, string=values_strings, tensor=values_tensor
    )
    default = {"f": default_float, "O": default_string}.get(values.dtype.kind, default_int64)
    if default_tensor is not None:
        if default_tensor.size != 1 or default_tensor.dtype != values.dtype:
            raise ModelError("invalid-attribute", "default_tensor must be one of the values' type")
        default = default_tensor.item()
    return _look_up(x, keys, values, default)


@ml_op("ZipMap")
def zip_map(
    x: Tensor,
    *,
    classlabels_int64s: list[int] | None,
    classlabels_strings: list[str] | None,
    node: Node,
) -> Tensor:
    labels = one_of("class labels", i64=classlabels_int64s, string=classlabels_strings).tolist()
    shown = ", ".join(map(repr, labels[:10])) + ", ..." * (len(labels) > 10)
    node.note(
        "map-as-tensor",
        f"ZipMap gives a tensor here, not a sequence of maps; its columns are the classes {shown}",
    )
    return x.with_rank(max(x.rank, 2))
