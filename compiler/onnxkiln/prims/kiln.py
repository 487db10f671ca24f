"""The table of primitives: the ops of the `tensor` and `fused` stages.

A row gives a primitive's name, its rules and its traits. Its attributes are the keyword-only
parameters of its type rule, whose annotations the verifier holds them to.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Flag, auto
from typing import Any

import numpy as np

from onnxkiln.basics.records import record
from onnxkiln.ir import Array, Attrs, TensorType
from onnxkiln.prims import numpy_rules as arrays
from onnxkiln.prims import type_rules as types


class Trait(Flag):
    NONE = 0
    # Where it runs. One with none of these is replaced before kernels are formed.
    VIEW = auto()  # only changes addressing, so whoever reads it reads its operand instead
    SOURCE = auto()  # has no operand, and is computed wherever it is read
    ELEMENTWISE = auto()  # joins the kernel that computes an operand
    STORE = auto()  # ends a kernel, and says where the elements go
    ANCHOR = auto()  # decides a kernel's loops
    OUTSIDE = auto()  # a step of the entry function, between kernels
    # More about that.
    TILED = auto()  # an anchor that reads its operands from memory, many times over
    NO_EPILOGUE = auto()  # an anchor that no later op may join
    NO_MEMORY = auto()  # between kernels, its result takes no memory of its own
    CONTROL = auto()  # its regions hold whole programs
    LAUNCH = auto()  # its region becomes a function
    # What may be done to it.
    MOVES = auto()  # only rearranges its operands' elements, so it applies to sizes too
    AXIS_BLIND = auto()  # works in any order of axes, if its attributes follow
    IMPURE = auto()  # is never folded or shared


@record
class Primitive:
    name: str
    type_rule: Callable[..., TensorType] | None  # None for an op that is not one tensor of others
    numpy_rule: Callable[..., Any] | None
    traits: Trait


PRIMITIVES: dict[str, Primitive] = {}


def _row(
    name: str,
    traits: Trait,
    type_rule: Callable[..., TensorType] | None = None,
    numpy_rule: Callable[..., Any] | None = None,
) -> str:
    full_name = f"kiln.{name}"
    PRIMITIVES[full_name] = Primitive(full_name, type_rule, numpy_rule, traits)
    return full_name


T = Trait
_MOVING_VIEW = T.VIEW | T.MOVES

CONSTANT = _row("constant", T.OUTSIDE | T.NO_MEMORY, types.constant, arrays.constant)
WEIGHT = _row("weight", T.OUTSIDE, types.weight, arrays.weight)
IOTA = _row("iota", T.SOURCE, types.iota, arrays.iota)
FROM_DIMS = _row("from_dims", T.SOURCE | T.NO_MEMORY, types.from_dims, arrays.from_dims)
NONCE = _row("nonce", T.OUTSIDE | T.IMPURE, types.nonce, arrays.nonce)
MAP = _row("map", T.ELEMENTWISE | T.AXIS_BLIND, types.map_, arrays.map_)

RESHAPE = _row("reshape", _MOVING_VIEW | T.NO_MEMORY, types.reshape, arrays.reshape)
TRANSPOSE = _row("transpose", _MOVING_VIEW, types.transpose, arrays.transpose)
BROADCAST = _row("broadcast", _MOVING_VIEW | T.AXIS_BLIND, types.broadcast, arrays.broadcast)
SLICE = _row("slice", _MOVING_VIEW | T.AXIS_BLIND, types.slice_, arrays.slice_)
WINDOW = _row("window", T.VIEW | T.AXIS_BLIND, types.window, arrays.window)
PAD = _row("pad", T.STORE | T.MOVES | T.AXIS_BLIND, types.pad, arrays.pad)
CONCAT = _row("concat", T.ANCHOR | T.MOVES | T.AXIS_BLIND, types.concat, arrays.concat)

GATHER = _row("gather", T.ELEMENTWISE, types.gather, arrays.gather)
SCATTER = _row("scatter", T.ANCHOR | T.NO_EPILOGUE, types.scatter, arrays.scatter)
REDUCE = _row("reduce", T.ANCHOR | T.AXIS_BLIND, types.reduce, arrays.reduce)
SCAN = _row("scan", T.ANCHOR | T.NO_EPILOGUE | T.AXIS_BLIND, types.scan, arrays.scan)
SORT = _row("sort", T.OUTSIDE, types.sort, arrays.sort)
ROUTINE = _row("routine", T.OUTSIDE, types.routine, arrays.routine)
MATMUL = _row("matmul", T.NONE, types.matmul, arrays.matmul)
CONV = _row("conv", T.NONE, types.conv, arrays.conv)
UNPACK = _row("unpack", T.NONE, types.unpack, arrays.unpack)

TO_DIM = _row("to_dim", T.OUTSIDE)
CHECK = _row("check", T.OUTSIDE)
IF = _row("if", T.OUTSIDE | T.CONTROL)
WHILE = _row("while", T.OUTSIDE | T.CONTROL)
YIELD = _row("yield", T.OUTSIDE)

# Passes make the rest.
COPY = _row("copy", T.STORE, types.copy, arrays.copy)
CONTRACT = _row("contract", T.ANCHOR | T.TILED, types.contract, arrays.contract)
TRANSFORM = _row("transform", T.ANCHOR | T.TILED, types.transform, arrays.transform)
DEFER = _row("defer", T.OUTSIDE | T.NO_MEMORY, types.defer, arrays.copy)
APPEND = _row("append", T.OUTSIDE, types.append, arrays.concat)
CACHE = _row("cache", T.OUTSIDE | T.NO_MEMORY)
PRESENT = _row("present", T.OUTSIDE | T.NO_MEMORY, types.present, arrays.present)
KERNEL = _row("kernel", T.OUTSIDE | T.LAUNCH)
CHAIN = _row("chain", T.OUTSIDE | T.LAUNCH)


def having(traits: Trait) -> frozenset[str]:
    """The primitives that have any of `traits`."""
    return frozenset(name for name, each in PRIMITIVES.items() if each.traits & traits)


VIEWS, SOURCES, STORES = having(T.VIEW), having(T.SOURCE), having(T.STORE)
ELEMENTWISE, ANCHORS = having(T.ELEMENTWISE), having(T.ANCHOR)
TILED, NO_EPILOGUE, NO_MEMORY = having(T.TILED), having(T.NO_EPILOGUE), having(T.NO_MEMORY)
OUTSIDE, CONTROL, LAUNCHES = having(T.OUTSIDE), having(T.CONTROL), having(T.LAUNCH)
MOVES, AXIS_BLIND, IMPURE = having(T.MOVES), having(T.AXIS_BLIND), having(T.IMPURE)
REPLACED = frozenset(name for name, each in PRIMITIVES.items() if not each.traits)
KERNEL_OPS = ELEMENTWISE | STORES | ANCHORS
TENSOR_OPS = frozenset(name for name, each in PRIMITIVES.items() if each.type_rule)
RECIPE_OPS = TENSOR_OPS - {NONCE, ROUTINE, DEFER, APPEND, PRESENT}


def result_type(name: str, operands: Sequence[TensorType], attrs: Attrs) -> TensorType:
    rule = PRIMITIVES[name].type_rule
    assert rule is not None, name
    return rule(*operands, **attrs)


def compute(name: str, operands: Sequence[Array], attrs: Attrs) -> Array:
    """The result in NumPy. The sizes in `attrs` must be static."""
    rule = PRIMITIVES[name].numpy_rule
    assert rule is not None, name
    with np.errstate(all="ignore"):
        result = rule(*operands, **attrs)
    return np.asarray(result, object if isinstance(result, str) else None)
