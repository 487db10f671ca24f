"""Builds primitives, folding, simplifying and sharing them as they are made."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, cast

import numpy as np

from onnxkiln.diagnostics import Location, ModelError
from onnxkiln.ir import Array, Attrs, Builder, DType, Region, TensorType, Value
from onnxkiln.ir.recipes import Recipe
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import FEW_ELEMENTS, is_constant
from onnxkiln.prims.folding import I32, ConstantFolder, fold_sizes, has_symbols, static_count
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.shortcuts import find_shortcut
from onnxkiln.prims.type_rules import Ints
from onnxkiln.prims.unrounded import Unrounded
from onnxkiln.symbolic import Dim, Size, Symbol, free_symbols, less_equal, substitute, symbol

_LEAST_SIZE_SOUGHT = 32


class PrimitiveBuilder(Builder):
    """`taken` holds the names of symbols that exist already."""

    def __init__(self, region: Region, loc: Location, taken: Iterable[str] = ()) -> None:
        super().__init__(region, loc)
        self._taken = set(taken)
        self._symbol_count = 0
        self._known: dict[Hashable, Any] = {}  # what is in scope, in the order of its making
        self._least: ChainMap[Symbol, int] = ChainMap()
        # Sees each check that every run must pass, and the error that it stands for.
        self.on_check: Callable[[Size, ModelError], None] | None = None
        self._outermost = region
        self.folder, self.unrounded = ConstantFolder(), Unrounded()

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        outside, self._least = len(self._known), self._least.new_child()
        try:
            with super().inside(region):
                yield region
        finally:
            self._least = self._least.parents
            while len(self._known) > outside:
                self._known.popitem()

    def build(self, name: str, operands: Sequence[Value], attrs: Attrs) -> Value:
        """The result of the primitive `name`, which need not be a new op."""
        if name == kiln.CONSTANT:
            return self.build_constant(attrs["value"])
        settings = tuple(sorted(attrs.items()))
        key = (name, *operands, settings, self.folder.is_unlimited)
        result: Value | None = self._known.get(key)
        if result is not None:
            return result
        type = _result_type(name, settings, *[each.type for each in operands])
        if name in kiln.IMPURE:
            return self.create(name, operands, [type], attrs).result
        result = find_shortcut(self.build, name, operands, attrs, type)
        result = result or self._fold(name, operands, attrs, type)
        if result is None:
            result = (op := self.create(name, operands, [type], attrs)).result
            self.unrounded.follow(op, self.build)
        self._known[key] = result
        return result

    def build_constant(self, value: Array | Recipe) -> Value:
        """An array is not copied, and must not change afterwards."""
        key: Hashable = (kiln.CONSTANT, id(value))
        if isinstance(value, np.ndarray) and value.size <= FEW_ELEMENTS and value.dtype != object:
            key = (value.dtype, value.shape, value.tobytes())
        result: Value | None = self._known.get(key)
        if result is None:
            result = self._known[key] = self._new_constant(value)
        return result

    def build_rounded(self, x: Value, dtype: DType) -> Value:
        """An op of its own: one shared with a Cast or a literal would take their rounding away."""
        type, attrs = TensorType(dtype, tensor_type(x).shape), {"fn": "cast", "to": dtype}
        folded = self.folder.fold(kiln.MAP, [x], attrs, type, self.loc) if is_constant(x) else None
        if folded is None:
            result = self.create(kiln.MAP, [x], [type], attrs).result
        else:
            result = self._new_constant(folded)
        self.unrounded.remember(result, x)
        return result

    def _new_constant(self, value: Array | Recipe) -> Value:
        attrs = {"value": value}
        return self.create(
            kiln.CONSTANT, (), [kiln.result_type(kiln.CONSTANT, (), attrs)], attrs
        ).result

    def _fold(
        self, name: str, operands: Sequence[Value], attrs: Attrs, type: TensorType
    ) -> Value | None:
        count = static_count(type)
        if count is None or name == kiln.DEFER:
            return None
        if count == 0:
            return self.build_constant(np.empty(cast(Ints, type.shape), type.dtype.numpy))
        if all(map(is_constant, operands)) and not has_symbols(attrs):
            folded = self.folder.fold(name, operands, attrs, type, self.loc)
            return None if folded is None else self.build_constant(folded)
        if (sizes := fold_sizes(name, operands, attrs, type)) is None:
            return None
        if type.dtype is DType.i32 and name not in kiln.MOVES:
            self._require_i32(sizes)
        table = {"values": tuple(sizes), "shape": type.shape, "dtype": type.dtype}
        return self.build(kiln.FROM_DIMS, (), table)

    def _require_i32(self, sizes: Iterable[Size]) -> None:
        """Sizes do not wrap around, so a run in which the model's own would is refused."""
        for size in sizes:
            fits = less_equal(I32.min, size) * less_equal(size, I32.max)
            message = "{} is computed from sizes as an int32, which cannot hold it"
            self.check((), fits, message, (size,), code="invalid-value")

    # Sizes

    def new_symbol(self, *, signed: bool = False) -> Dim:
        while (name := f"n{self._symbol_count}") in self._taken:
            self._symbol_count += 1
        self._taken.add(name)
        return symbol(name, signed=signed)

    def bind(self, scalar: Value, *, signed: bool) -> Dim:
        """A symbol for the value of an i64."""
        key = (kiln.TO_DIM, scalar, signed)
        if key not in self._known:
            self._known[key] = self.new_symbol(signed=signed)
            self.create(kiln.TO_DIM, [scalar], (), {"binds": (self._known[key],)})
        found: Dim = self._known[key]
        return found

    def check(
        self,
        operands: tuple[Value, ...],
        condition: Size,
        message: str,
        values: tuple[Size, ...],
        code: str,
        **details: Any,
    ) -> None:
        """A `kiln.check`, unless it is known to hold. Raises ModelError if it is known to fail."""

        def error() -> ModelError:
            return ModelError(code, fill_message(message, values), **details)

        if condition == 0:
            raise error()
        key = (kiln.CHECK, operands, condition)
        if (operands or self.simplified(condition) != 1) and key not in self._known:
            if self.on_check and self.region is self._outermost:
                self.on_check(condition, error())
            self._known[key] = None
            self._learn(condition)
            attrs = {"condition": condition, "message": message, "values": values}
            self.create(kiln.CHECK, operands, (), attrs)

    def simplified(self, size: Size) -> Size:
        """`size` without the cases that the checks made so far rule out."""
        if isinstance(size, int):
            return size
        least = {each: self._least.get(each) for each in free_symbols(size)}
        up = {each: symbol(each.name) + low for each, low in least.items() if low}
        down = {each: symbol(each.name) - low for each, low in least.items() if low}
        return substitute(substitute(size, up), down)

    def _learn(self, condition: Size) -> None:
        """A check on a single size rules out its first few values, 0 above all."""
        if len(symbols := free_symbols(condition)) != 1:
            return
        (only,) = symbols
        if not only.signed:
            candidates = range(self._least.get(only, 0), _LEAST_SIZE_SOUGHT)
            possible = (n for n in candidates if substitute(condition, {only: n}) != 0)
            self._least[only] = next(possible, _LEAST_SIZE_SOUGHT)


@lru_cache(maxsize=1 << 12)
def _result_type(
    name: str, attrs: tuple[tuple[str, Any], ...], *operands: TensorType
) -> TensorType:
    """Layers repeat, and each pass builds them all again."""
    return kiln.result_type(name, operands, dict(attrs))


def fill_message(message: str, values: Iterable[Size]) -> str:
    first, *pieces = message.split("{}")
    remaining = iter(values)
    return first + "".join(f"{next(remaining, '{}')}{piece}" for piece in pieces)
