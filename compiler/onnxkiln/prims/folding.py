"""Computes at compile time what can be: constants, and small tensors of symbolic sizes."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from onnxkiln.basics.limits import Limits, advice_to_raise
from onnxkiln.diagnostics import CompileError, Location, ModelError
from onnxkiln.ir import Array, Attrs, DType, TensorType, Value
from onnxkiln.ir.recipes import Recipe
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import FEW_ELEMENTS, constant_of, is_constant, may_change, recipe_of
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.scalar import SCALAR_FUNCTIONS, cast_size, reduction_identity
from onnxkiln.symbolic import Dim, Size

# Folding may always make a small constant, and a larger one of at most twice its operands. The rest
# is computed at run time. A model whose large folds add more than FOLD_BUDGET elements is refused.
SMALL_CONSTANT = 1 << 16
FOLD_BUDGET = ContextVar("FOLD_BUDGET", default=Limits().max_folded_elements)
_LONGEST_EXPRESSION = 1000
I32 = np.iinfo(np.int32)
_HUGE_FACTOR = 1 << 24
SIZE_DTYPES = (DType.i64, DType.i32, DType.bool)


class ConstantFolder:
    """What comes from a weight, or is large, becomes a recipe. The rest is computed at once."""

    def __init__(self) -> None:
        self.is_unlimited, self._budget = False, FOLD_BUDGET.get()
        self._sources: dict[Value, dict[Value, int]] = {}  # of each large folded constant
        self._literals: dict[Value, Recipe] = {}

    @contextmanager
    def unlimited(self) -> Iterator[None]:
        """Meanwhile, any op on constants folds: for packing and decoding weights."""
        before, self.is_unlimited = self.is_unlimited, True
        try:
            yield
        finally:
            self.is_unlimited = before

    def fold(
        self, name: str, operands: Sequence[Value], attrs: Attrs, type: TensorType, loc: Location
    ) -> Array | Recipe | None:
        """None if the result is too large. The operands are constants."""
        count, is_free = _count(type), self.is_unlimited or name == kiln.UNPACK
        given = sum(_count(tensor_type(each)) for each in operands)
        if count > max(SMALL_CONSTANT, 2 * given) and not is_free:
            return None
        is_large = count > SMALL_CONSTANT and not is_free
        sources = self._charge(operands, count, loc) if is_large else None
        has_text = any(tensor_type(each).dtype is DType.string for each in operands)
        is_worth_it = count > FEW_ELEMENTS or any(map(recipe_of, operands))
        is_learned, can_wait = any(map(may_change, operands)), name in kiln.RECIPE_OPS
        if is_learned and (has_text or not can_wait):
            return None
        if not is_learned and (has_text or not (can_wait and is_worth_it and may_be_weight(type))):
            arrays = [array for array in map(constant_of, operands) if array is not None]
            return kiln.compute(name, arrays, attrs)
        recipe = Recipe(name, map(self._ingredient, operands), type, attrs, loc)
        if sources:
            self._sources[recipe.result] = sources
        return recipe

    def _ingredient(self, constant: Value) -> Value:
        if (recipe := recipe_of(constant) or self._literals.get(constant)) is None:
            op = constant.op
            assert op is not None
            recipe = self._literals[constant] = Recipe(op.name, (), constant.type, op.attrs, op.loc)
        return recipe.result

    def _charge(self, operands: Sequence[Value], count: int, loc: Location) -> dict[Value, int]:
        """Gives the constants that a fold goes back to. Each pays for its own size, but once."""
        sizes = {self._ingredient(each): _count(tensor_type(each)) for each in operands}
        sources: dict[Value, int] = {}
        for each, size in sizes.items():
            sources |= self._sources.get(each, {each: size})
        self._budget -= max(count - max([sum(sources.values()), *sizes.values()]), 0)
        if self._budget < 0:
            message = f"folded constants exceed the limit of {FOLD_BUDGET.get():,} elements"
            help = advice_to_raise("max_folded_elements")
            raise CompileError([ModelError("limit-exceeded", message, help=help).at(loc)])
        return sources


def may_be_weight(type: TensorType) -> bool:
    """Scalars become part of the code, sizes part of the types, and strings part of a table."""
    return _count(type) > 1 and type.dtype is not DType.string and not _may_be_sizes(type)


def _may_be_sizes(type: TensorType) -> bool:
    return type.dtype in SIZE_DTYPES and static_count(type) in range(FEW_ELEMENTS + 1)


def _count(type: TensorType) -> int:
    return static_count(type) or 0


def sizes_of(value: Value) -> Array | None:
    """The elements as an object array of sizes, if the value is a small table of them."""
    if value.op is not None and value.op.name == kiln.FROM_DIMS:
        return _object_array(value.op.attrs["values"]).reshape(value.op.attrs["shape"])
    array = constant_of(value) if is_constant(value) and _may_be_sizes(tensor_type(value)) else None
    return None if array is None else array.astype(np.int64).astype(object)


def static_count(type: TensorType) -> int | None:
    sizes = [size for size in type.shape if isinstance(size, int)]
    return math.prod(sizes) if len(sizes) == len(type.shape) else None


def has_symbols(attrs: Attrs) -> bool:
    values = (v for each in attrs.values() for v in (each if isinstance(each, tuple) else (each,)))
    return any(isinstance(value, Dim) for value in values)


def is_long(size: Size) -> bool:
    """Such a size is left to run time, as a chain of ops may double its text at each step."""
    return isinstance(size, Dim) and len(size.key) > _LONGEST_EXPRESSION


def fold_sizes(
    name: str, operands: Sequence[Value], attrs: Attrs, result: TensorType
) -> list[Size] | None:
    """The result's elements as sizes, where the operands are sizes and the op keeps them so."""
    count = static_count(result)
    if count is None or not _may_be_sizes(result):
        return None
    tables = [table for table in map(sizes_of, operands) if table is not None]
    if not tables or len(tables) < len(operands) or has_symbols(attrs):
        return None
    elements: list[Size | None]
    if name in kiln.MOVES:
        elements = list(np.asarray(kiln.compute(name, tables, attrs), object).flat)
    elif name == kiln.GATHER:
        indices = [index for index in map(constant_of, operands[1:]) if index is not None]
        if len(indices) < len(operands) - 1:
            return None
        elements = list(np.asarray(kiln.compute(name, [tables[0], *indices], attrs), object).flat)
    elif name == kiln.MAP:
        rows = zip(*(table.flat for table in np.broadcast_arrays(*tables)), strict=True)
        elements = [_apply(attrs["fn"], row, result.dtype) for row in rows]
        if any(is_long(element) for element in elements if element is not None):
            return None
    elif name == kiln.REDUCE:
        elements = list(_reduce(tables[0], attrs["fn"], attrs["axes"], count, result.dtype))
    else:
        return None
    known = [element for element in elements if element is not None]
    if result.dtype is DType.i32 and any(map(_is_likely_to_wrap, known)):
        return None
    return known if len(known) == len(elements) else None


def _is_likely_to_wrap(size: Size) -> bool:
    """In i32, as a hash does. Left to run time, it wraps around there."""
    if isinstance(size, int):
        return not I32.min <= size <= I32.max
    return any(abs(factor) >= _HUGE_FACTOR for factor in size.terms.values())


def _object_array(values: Sequence[Size]) -> Array:
    return np.fromiter(values, object, len(values))


def _apply(fn: str, arguments: Sequence[Size], dtype: DType) -> Size | None:
    if fn == "cast":
        return cast_size(arguments[0], dtype)
    on_sizes = SCALAR_FUNCTIONS[fn].on_sizes if fn in SCALAR_FUNCTIONS else None
    return on_sizes(*arguments) if on_sizes else None


def _reduce(table: Array, fn: str, axes: tuple[int, ...], count: int, dtype: DType) -> list[Size]:
    combine = SCALAR_FUNCTIONS[fn].on_sizes
    assert combine is not None
    rows = np.moveaxis(table, axes, range(-len(axes), 0)).reshape(count, table.size // count)
    empty = int(reduction_identity(fn, dtype))
    return [functools.reduce(combine, row) if len(row) else empty for row in rows]
