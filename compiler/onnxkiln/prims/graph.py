"""Builds primitives, folding, simplifying and sharing them as they are made."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from onnxkiln.basics.limits import Limits, advice_to_raise
from onnxkiln.diagnostics import CompileError, Location, ModelError
from onnxkiln.ir import Array, Attrs, Builder, DType, Region, Shape, TensorType, Value
from onnxkiln.prims import kiln
from onnxkiln.prims.folding import (
    I32,
    constant_of,
    fold_sizes,
    has_symbols,
    is_long,
    sizes_of,
    static_count,
    widens,
)
from onnxkiln.prims.queries import tensor_type
from onnxkiln.prims.shortcuts import find_shortcut
from onnxkiln.prims.tensor import Tensor
from onnxkiln.prims.unrounded import Unrounded
from onnxkiln.symbolic import (
    MAX_SIZE,
    Dim,
    Size,
    bounds,
    free_symbols,
    less_equal,
    substitute,
    symbol,
)

# Folding may always make a small constant, and a larger one of at most twice its operands. The rest
# is computed at run time. A model whose large folds add more than FOLD_BUDGET elements is refused.
SMALL_CONSTANT = 1 << 16
FOLD_BUDGET = ContextVar("FOLD_BUDGET", default=Limits().max_folded_elements)
_SHARED_CONSTANT = 64
_LEAST_SIZE_SOUGHT = 32


class Graph(Builder):
    """`taken` holds the names of symbols that exist already."""

    def __init__(self, region: Region, loc: Location, taken: Iterable[str] = ()) -> None:
        super().__init__(region, loc)
        self._taken = set(taken)
        self._symbol_count = 0
        self._known: ChainMap[Hashable, Any] = ChainMap()
        self._fold_budget = FOLD_BUDGET.get()
        # Sees each check that every run must pass, and the error that it stands for.
        self.on_check: Callable[[Size, ModelError], None] | None = None
        self._outermost = region
        self.keeps_weights_narrow = True  # until products and gathers have taken theirs
        self.unrounded = Unrounded()
        self._sources: dict[Value, dict[Value, int]] = {}  # of each large folded constant

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        outer, self._known = self._known, self._known.new_child()
        try:
            with super().inside(region):
                yield region
        finally:
            self._known = outer

    def tensor(self, value: Value) -> Tensor:
        return Tensor(self, value)

    def argument(self, dtype: DType, shape: Iterable[Size]) -> Tensor:
        """Adds an argument to the current region."""
        value = Value(TensorType(dtype, tuple(shape)))
        self.region.args.append(value)
        return self.tensor(value)

    def emit(self, name: str, operands: Sequence[Tensor] = (), **attrs: Any) -> Tensor:
        """The result of the primitive `name`, which need not be a new op."""
        type = kiln.result_type(name, [operand.type for operand in operands], attrs)
        if name == kiln.CONSTANT:
            return self.constant(attrs["value"])
        values = tuple(operand.value for operand in operands)
        if name in kiln.IMPURE:
            return self.tensor(self.create(name, values, [type], attrs).result)
        key = (name, values, *sorted(attrs.items()))
        if key not in self._known:
            result = find_shortcut(name, operands, attrs, type)
            if result is None:
                result = self._fold(name, values, attrs, type)
            if result is None:
                result = self.tensor(self.create(name, values, [type], attrs).result)
                self.unrounded.follow(result)
            self._known[key] = result
        found: Tensor = self._known[key]
        return found

    def _fold(
        self, name: str, operands: Sequence[Value], attrs: Attrs, type: TensorType
    ) -> Tensor | None:
        count = static_count(type)
        if count is None:
            return None
        if count == 0:
            return self.constant(np.empty(0, type.dtype.numpy).reshape(type.shape))
        arrays = [array for array in map(constant_of, operands) if array is not None]
        if len(arrays) < len(operands) or has_symbols(attrs):
            sizes = fold_sizes(name, operands, attrs, type)
            if sizes is None:
                return None
            if type.dtype is DType.i32 and name not in kiln.MOVES:
                self._require_i32(sizes)
            return self.from_dims(sizes, type.dtype, type.shape)
        if self.keeps_weights_narrow and arrays and widens(name, tensor_type(operands[0]), type):
            return None
        given = sum(array.size for array in arrays)
        if count > max(SMALL_CONSTANT, 2 * given):
            return None
        sources = self._charge(operands, count) if count > SMALL_CONSTANT else None
        folded = self.constant(kiln.compute(name, arrays, attrs))
        if sources is not None:
            self._sources[folded.value] = sources
        return folded

    def _require_i32(self, sizes: Iterable[Size]) -> None:
        """Sizes do not wrap around, so a run in which the model's own would is refused."""
        for size in sizes:
            fits = less_equal(I32.min, size) * less_equal(size, I32.max)
            message = "{} is computed from sizes as an int32, which cannot hold it"
            self.require(fits, message, size, code="invalid-value")

    def _charge(self, operands: Sequence[Value], count: int) -> dict[Value, int]:
        """Gives the constants that a fold goes back to. Each pays for its own size, but once."""
        sizes = {each: array.size for each in operands if (array := constant_of(each)) is not None}
        sources: dict[Value, int] = {}
        for each, size in sizes.items():
            sources |= self._sources.get(each, {each: size})
        self._fold_budget -= max(count - max([sum(sources.values()), *sizes.values()]), 0)
        if self._fold_budget < 0:
            message = f"folded constants exceed the limit of {FOLD_BUDGET.get():,} elements"
            help = advice_to_raise("max_folded_elements")
            raise CompileError([ModelError("limit-exceeded", message, help=help).at(self.loc)])
        return sources

    def constant(self, value: Any, dtype: DType | None = None) -> Tensor:
        """An array is not copied, and must not change afterwards."""
        with np.errstate(over="ignore"):
            array: Array = np.asarray(value, dtype.numpy if dtype else None)
        if array.dtype.kind == "U":
            array = array.astype(object)
        shared = array.size <= _SHARED_CONSTANT and array.dtype != object
        key = (array.dtype, array.shape, array.tobytes() if shared else id(array))
        if key not in self._known:
            type = TensorType(DType.of(array), array.shape)
            op = self.create(kiln.CONSTANT, (), [type], {"value": array})
            self._known[key] = self.tensor(op.result)
        found: Tensor = self._known[key]
        return found

    def full(self, shape: Iterable[Size], value: Any, dtype: DType) -> Tensor:
        return self.constant(value, dtype).broadcast_to(shape)

    def iota(self, count: Size, axis: int = 0, rank: int = 1) -> Tensor:
        """0, 1, ... as i64, along `axis` of a tensor whose other sizes are 1."""
        shape = [count if i == axis % rank else 1 for i in range(rank)]
        return self.emit(kiln.IOTA, count=count).reshape(shape)

    def from_dims(
        self, values: Iterable[Size], dtype: DType = DType.i64, shape: Shape | None = None
    ) -> Tensor:
        values = tuple(values)
        shape = (len(values),) if shape is None else shape
        return self.emit(kiln.FROM_DIMS, values=values, shape=shape, dtype=dtype)

    def from_dim(self, size: Size, dtype: DType = DType.i64) -> Tensor:
        return self.from_dims([size], shape=()).cast(dtype)

    def new_symbol(self, *, signed: bool = False) -> Dim:
        while (name := f"n{self._symbol_count}") in self._taken:
            self._symbol_count += 1
        self._taken.add(name)
        return symbol(name, signed=signed)

    def to_dim(self, scalar: Tensor) -> Size:
        """The value of a one-element integer tensor, as a new signed symbol if it is unknown."""
        scalar = scalar.reshape(()).cast(DType.i64)
        if (known := sizes_of(scalar.value)) is not None:
            size: Size = known.item()
            return size
        return self._bind(scalar, signed=True)

    def as_size(self, size: Size, what: str) -> Size:
        """`size` in a form fit for a shape: checked, and a new symbol if it was read from data."""
        low, high = bounds(size)
        self.require(less_equal(0, size), f"{what} cannot be negative, but is {{}}", size)
        bounded = low > -float("inf") and high < float("inf")
        if isinstance(size, Dim) and bounded and not any(each.signed for each in size.symbols):
            return self.abbreviated(size)
        self.require(less_equal(size, MAX_SIZE), f"{what} is too large: {{}}", size)
        if isinstance(size, int):
            return size
        return self._bind(self.from_dim(size), signed=False)

    def abbreviated(self, size: Size) -> Size:
        """A new symbol in place of a long expression for the size of an axis."""
        return self._bind(self.from_dim(size), signed=False) if is_long(size) else size

    def _bind(self, scalar: Tensor, *, signed: bool) -> Dim:
        key = (kiln.TO_DIM, scalar.value, signed)
        if key not in self._known:
            self._known[key] = self.new_symbol(signed=signed)
            self.create(kiln.TO_DIM, [scalar.value], (), {"binds": (self._known[key],)})
        found: Dim = self._known[key]
        return found

    def require(
        self,
        condition: Size | Tensor,
        message: str,
        *values: Size,
        code: str = "shape-mismatch",
        culprits: Sequence[tuple[Tensor, int]] = (),
        help: str | None = None,
    ) -> None:
        """An error now if `condition` is known to fail, a check at run time if it is not known.

        A tensor must hold everywhere. Each `{}` in `message` stands for one of `values`.
        """
        operands: tuple[Value, ...] = ()
        if isinstance(condition, Tensor):
            holds = condition.min().value
            known = sizes_of(holds)
            operands, condition = ((holds,), 1) if known is None else ((), known.item())

        def error() -> ModelError:
            places = [(tensor.value, axis) for tensor, axis in culprits]
            return ModelError(code, fill_message(message, values), help=help, culprits=places)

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
        least = {each: self._known.get(("least", each)) for each in free_symbols(size)}
        up = {each: symbol(each.name) + low for each, low in least.items() if low}
        down = {each: symbol(each.name) - low for each, low in least.items() if low}
        return substitute(substitute(size, up), down)

    def _learn(self, condition: Size) -> None:
        """A check on a single size rules out its first few values, 0 above all."""
        if len(symbols := free_symbols(condition)) != 1:
            return
        (only,) = symbols
        if not only.signed:
            candidates = range(self._known.get(("least", only), 0), _LEAST_SIZE_SOUGHT)
            possible = (n for n in candidates if substitute(condition, {only: n}) != 0)
            self._known["least", only] = next(possible, _LEAST_SIZE_SOUGHT)


def fill_message(message: str, values: Iterable[Size]) -> str:
    first, *pieces = message.split("{}")
    remaining = iter(values)
    return first + "".join(f"{next(remaining, '{}')}{piece}" for piece in pieces)
