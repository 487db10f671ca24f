"""`Tensor` and `Graph`: a NumPy-like facade over the primitives, for operators and passes.

Arithmetic on a narrow float (f16, bf16, ...) happens in f32 and gives f32. Whoever needs the narrow
type back casts to it, so that a chain of steps rounds only once.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from onnxkiln.diagnostics import ModelError
from onnxkiln.ir import Array, DType, Op, Shape, TensorType, Value, element_count
from onnxkiln.ir.recipes import Recipe
from onnxkiln.prims import kiln
from onnxkiln.prims.builder import PrimitiveBuilder
from onnxkiln.prims.constants import constant_of, is_constant, uniform_value
from onnxkiln.prims.folding import is_long, may_be_weight, sizes_of
from onnxkiln.prims.patterns import Pattern, mapped, match
from onnxkiln.symbolic import (
    MAX_SIZE,
    Dim,
    Size,
    bounds,
    broadcast_size,
    ceil_div,
    equal,
    less,
    less_equal,
    size_max,
)

Operand: TypeAlias = "Tensor | Array | np.generic | Dim | int | float | str"
Axes: TypeAlias = int | Iterable[int] | None
Subscript: TypeAlias = Size | slice | EllipsisType | None

_MOST_DIMS = 4096
_PRODUCT = mapped("mul")


class Tensor:
    __slots__ = ("dtype", "graph", "shape", "type", "value")
    __array_ufunc__ = None  # so that `array * tensor` reaches `__rmul__`

    def __init__(self, graph: Graph, value: Value) -> None:
        assert isinstance(value.type, TensorType)
        self.graph, self.value, self.type = graph, value, value.type
        self.dtype, self.shape = value.type.dtype, value.type.shape

    def __repr__(self) -> str:
        return str(self.type)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return element_count(self.shape)

    @property
    def is_constant(self) -> bool:
        return is_constant(self.value)

    @property
    def const(self) -> Array | None:
        """The elements, if they are known at compile time. A weight's may take long to compute."""
        return constant_of(self.value)

    @property
    def array(self) -> Array:
        """`const`, of what is known to be a constant."""
        array = self.const
        assert array is not None
        return array

    @property
    def uniform(self) -> Any:
        """The value of every element, if it is known to be one and the same; else None."""
        return uniform_value(self.value)

    def match(self, pattern: Pattern) -> dict[str, Tensor] | None:
        found = match(pattern, self.value)
        return None if found is None else {k: self.graph.tensor(v) for k, v in found.items()}

    def made_by(self, name: str) -> Op | None:
        op = self.value.op
        return op if op is not None and op.name == name else None

    def operand(self, position: int) -> Tensor:
        assert self.value.op is not None
        return Tensor(self.graph, self.value.op.operands[position])

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise ModelError("invalid-axis", f"axis {axis} is out of range for {self}")
        return axis % self.rank

    def dims(self) -> list[Size]:
        """The integer elements as sizes. Those unknown until run time become signed symbols."""
        if self.const is not None:
            return [int(element) for element in self.const.flat]
        if (known := sizes_of(self.value)) is not None:
            return list(known.flat)
        if not isinstance(self.size, int):
            raise ModelError(
                "unknown-rank",
                f"the length of {self} must be known at compile time",
                help="fix its size with the `shape` or `dim` option",
                culprits=[(self.value, i) for i, n in enumerate(self.shape) if isinstance(n, Dim)],
            )
        if self.size > _MOST_DIMS:
            raise ModelError("invalid-value", f"{self} is too long to hold sizes or axes")
        flat = self.reshape([self.size])
        return [self.graph.to_dim(flat[i]) for i in range(self.size)]

    # Elementwise

    def cast(self, dtype: DType) -> Tensor:
        if dtype is self.dtype:
            return self
        if dtype is DType.f32 and (wide := self.graph.unrounded.take(self.value)) is not None:
            return self.graph.tensor(wide)
        return self.graph.emit(kiln.MAP, [self], fn="cast", to=dtype)

    def stored_as(self, dtype: DType) -> Tensor:
        """As a node's result. Unlike a cast, this need not round what later nodes compute with."""
        if not self.graph.unrounded.applies(self.dtype, dtype):
            return self.cast(dtype)
        return self.graph.tensor(self.graph.build_rounded(self.value, dtype))

    def bitcast(self, dtype: DType) -> Tensor:
        return self.graph.emit(kiln.MAP, [self], fn="bitcast", to=dtype)

    def widened(self) -> Tensor:
        """The same values in a type that has arithmetic."""
        if not self.dtype.is_narrow:
            return self
        return self.cast({"float": DType.f32, "signed": DType.i8}.get(self.dtype.kind, DType.u8))

    def __add__(self, other: Operand) -> Tensor:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        """Integers round toward zero."""
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return apply("div", other, self)

    def __neg__(self) -> Tensor:
        return apply("neg", self)

    def __abs__(self) -> Tensor:
        return apply("abs", self)

    def __and__(self, other: Operand) -> Tensor:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return apply("xor", self, other)

    def __invert__(self) -> Tensor:
        return self ^ ~np.zeros((), self.dtype.numpy)

    def __lshift__(self, other: Operand) -> Tensor:
        return apply("shl", self, other)

    def __rshift__(self, other: Operand) -> Tensor:
        return apply("shr", self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return apply("le", other, self)

    def eq(self, other: Operand) -> Tensor:
        return apply("eq", self, other)

    def ne(self, other: Operand) -> Tensor:
        return apply("ne", self, other)

    # Movement

    def reshape(self, shape: Iterable[Size]) -> Tensor:
        """Every size is literal: 0 and -1 have no special meaning."""
        shape = tuple(shape)
        have, want = self.size, element_count(shape)
        if have == want:
            return self.reshape_unchecked(shape)
        self.graph.require(
            equal(have, want),
            "cannot reshape {} elements into ["
            + ", ".join(["{}"] * len(shape))
            + "], which has {}",
            *(have, *shape, want),
            culprits=[(self, axis) for axis in range(self.rank)],
        )
        return self.reshape_unchecked(shape)

    def reshape_unchecked(self, shape: Iterable[Size]) -> Tensor:
        """For sizes that the caller has made sure of, though the algebra cannot prove them."""
        shape = tuple(shape)
        return self if shape == self.shape else self.graph.emit(kiln.RESHAPE, [self], shape=shape)

    def flatten(self, axis: int) -> Tensor:
        """A matrix of the axes before `axis` by the others."""
        axis = axis if axis == self.rank else self.axis(axis)
        return self.reshape([element_count(self.shape[:axis]), element_count(self.shape[axis:])])

    def split_axis(self, axis: int, *sizes: Size) -> Tensor:
        axis = self.axis(axis)
        return self.reshape([*self.shape[:axis], *sizes, *self.shape[axis + 1 :]])

    def merge_axes(self, first: int, count: int = 2) -> Tensor:
        first = self.axis(first)
        merged = element_count(self.shape[first : first + count])
        return self.reshape([*self.shape[:first], merged, *self.shape[first + count :]])

    def unsqueeze(self, axis: int) -> Tensor:
        axis = axis + self.rank + 1 if axis < 0 else axis
        return self.reshape([*self.shape[:axis], 1, *self.shape[axis:]])

    def squeeze(self, axis: int) -> Tensor:
        return self.split_axis(axis)

    def with_rank(self, rank: int) -> Tensor:
        """With leading axes of size 1."""
        return self.reshape((1,) * (rank - self.rank) + self.shape)

    def transpose(self, perm: Iterable[int]) -> Tensor:
        return self.graph.emit(kiln.TRANSPOSE, [self], perm=tuple(perm))

    def moveaxis(self, source: int, destination: int) -> Tensor:
        perm = list(range(self.rank))
        perm.insert(self.axis(destination), perm.pop(self.axis(source)))
        return self.transpose(perm)

    def broadcast_to(self, shape: Iterable[Size]) -> Tensor:
        shape = tuple(shape)
        if self.rank > len(shape):
            raise ModelError("shape-mismatch", f"{self} cannot be broadcast to {list(shape)}")
        for axis in range(-self.rank, 0):
            have, want = self.shape[axis], shape[axis]
            fits = size_max(equal(have, want), equal(have, 1))
            message = "size {} cannot be broadcast to {}"
            self.graph.require(fits, message, have, want, culprits=[(self, axis % self.rank)])
        return self.graph.emit(kiln.BROADCAST, [self.with_rank(len(shape))], shape=shape)

    def slice(self, axis: int, start: Size, count: Size, step: Size = 1) -> Tensor:
        """`count` elements from `start` on. The caller makes sure that they exist."""
        axis = self.axis(axis)
        return self.graph.emit(
            kiln.SLICE,
            [self],
            starts=replaced((0,) * self.rank, axis, start),
            steps=replaced((1,) * self.rank, axis, step if count != 1 else 1),
            shape=replaced(self.shape, axis, count),
        )

    def flip(self, axis: int) -> Tensor:
        size = self.shape[self.axis(axis)]
        return self.slice(axis, size - 1, size, -1)

    def __getitem__(self, subscripts: Subscript | tuple[Subscript, ...]) -> Tensor:
        """NumPy's basic indexing, but steps are positive and a bound out of range is an error."""
        items = list(subscripts) if isinstance(subscripts, tuple) else [subscripts]
        named = sum(item is not None and item is not ... for item in items)
        if named > self.rank:
            raise ModelError("shape-mismatch", f"{self} has fewer than {named} axes")
        x, axis = self, 0
        for item in items:
            if item is ...:
                axis += self.rank - named
            elif item is None:
                x, axis = x.unsqueeze(axis), axis + 1
            elif isinstance(item, int | Dim):
                start = x._from_front(axis, item)
                x = x._range(axis, start, start + 1, 1).squeeze(axis)
            else:
                start = x._from_front(axis, 0 if item.start is None else item.start)
                stop = x.shape[axis] if item.stop is None else x._from_front(axis, item.stop)
                x, axis = x._range(axis, start, stop, item.step or 1), axis + 1
        return x

    def _from_front(self, axis: int, position: Size) -> Size:
        negative = isinstance(position, int) and position < 0
        return position + self.shape[axis] if negative else position

    def _range(self, axis: int, start: Size, stop: Size, step: int) -> Tensor:
        size = self.shape[axis]
        inside = (1 - less(start, 0)) * (1 - less(stop, start)) * (1 - less(size, stop))
        message = "elements {} to {} lie outside an axis of size {}"
        self.graph.require(inside, message, start, stop, size, culprits=[(self, axis)])
        return self.slice(axis, start, ceil_div(stop - start, step), step)

    def pad(self, before: Iterable[Size], after: Iterable[Size], fill: Operand = 0) -> Tensor:
        """The amounts, one for each axis, are not negative."""
        value = lift(self.graph, fill, self.dtype).reshape(()).cast(self.dtype)
        return self.graph.emit(kiln.PAD, [self, value], before=tuple(before), after=tuple(after))

    def pad_axis(self, axis: int, before: Size, after: Size, fill: Operand = 0) -> Tensor:
        none, axis = (0,) * self.rank, self.axis(axis)
        return self.pad(replaced(none, axis, before), replaced(none, axis, after), fill)

    def window(self, axis: int, size: Size, stride: Size = 1, dilation: int = 1) -> Tensor:
        """`axis` counts the windows that fit, and a new last axis runs through each."""
        attrs = {"axis": self.axis(axis), "size": size, "stride": stride, "dilation": dilation}
        return self.graph.emit(kiln.WINDOW, [self], **attrs)

    # Reductions

    def reduce(self, fn: str, axes: Axes = None, keepdims: bool = False) -> Tensor:
        given = range(self.rank) if axes is None else [axes] if isinstance(axes, int) else axes
        chosen = tuple(sorted({self.axis(axis) for axis in given}))
        product = self.value.op if fn == "add" and self.match(_PRODUCT) is not None else None
        # A product that is a node of its own is rounded, as the graph says.
        attrs = {"contracts": True} if product and product.loc is self.graph.loc else {}
        result = self.graph.emit(kiln.REDUCE, [self.widened()], fn=fn, axes=chosen, **attrs)
        if keepdims:
            return result
        return result.reshape(n for axis, n in enumerate(self.shape) if axis not in chosen)

    def sum(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("add", axes, keepdims)

    def prod(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("mul", axes, keepdims)

    def max(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("max", axes, keepdims)

    def min(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.reduce("min", axes, keepdims)

    def mean(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        given = range(self.rank) if axes is None else [axes] if isinstance(axes, int) else axes
        chosen = {self.axis(axis) for axis in given}
        return self.sum(chosen, keepdims) / element_count(self.shape[axis] for axis in chosen)

    def scan(self, fn: str, axis: int) -> Tensor:
        """The inclusive running reduction: `scan("add", axis)` is a cumulative sum."""
        return self.graph.emit(kiln.SCAN, [self.widened()], fn=fn, axis=self.axis(axis))


class Graph(PrimitiveBuilder):
    """The builder, as operators and passes use it."""

    def tensor(self, value: Value) -> Tensor:
        return Tensor(self, value)

    def argument(self, dtype: DType, shape: Iterable[Size]) -> Tensor:
        """Adds an argument to the current region."""
        value = Value(TensorType(dtype, tuple(shape)))
        self.region.args.append(value)
        return self.tensor(value)

    def emit(self, name: str, operands: Sequence[Tensor] = (), **attrs: Any) -> Tensor:
        return Tensor(self, self.build(name, [operand.value for operand in operands], attrs))

    def constant(self, value: Any, dtype: DType | None = None) -> Tensor:
        """Of a recipe, or of anything that NumPy makes an array of, which is not copied."""
        if not isinstance(value, Recipe):
            with np.errstate(over="ignore") if dtype else nullcontext():
                value = np.asarray(value, dtype.numpy if dtype else None)
            value = value.astype(object) if value.dtype.kind == "U" else value
        return Tensor(self, self.build_constant(value))

    def weight(self, name: str, array: Array) -> Tensor:
        """A constant of the model's own. What is made from it keeps its name."""
        type, attrs = TensorType(DType.of(array), array.shape), {"name": name, "value": array}
        is_weight = may_be_weight(type)
        return self.constant(Recipe(kiln.WEIGHT, (), type, attrs, self.loc) if is_weight else array)

    def learned(self, name: str, array: Array) -> Tensor:
        """A weight that a weights file can replace. Even a scalar stays out of the code.

        The array object tells it from others, so the model's own, which may be shared, is not used.
        """
        attrs = {"name": name, "value": array.view(), "learned": True}
        type = TensorType(DType.of(array), array.shape)
        return self.constant(Recipe(kiln.WEIGHT, (), type, attrs, self.loc))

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

    def to_dim(self, scalar: Tensor) -> Size:
        """The value of a one-element integer tensor, as a new signed symbol if it is unknown."""
        scalar = scalar.reshape(()).cast(DType.i64)
        if (known := sizes_of(scalar.value)) is not None:
            size: Size = known.item()
            return size
        return self.bind(scalar.value, signed=True)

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
        return self.bind(self.from_dim(size).value, signed=False)

    def abbreviated(self, size: Size) -> Size:
        """A new symbol in place of a long expression for the size of an axis."""
        return self.bind(self.from_dim(size).value, signed=False) if is_long(size) else size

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
        places = [(tensor.value, axis) for tensor, axis in culprits]
        self.check(operands, condition, message, values, code, help=help, culprits=places)


def replaced(sizes: Shape, axis: int, size: Size) -> Shape:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def lift(graph: Graph, operand: Operand, dtype: DType) -> Tensor:
    """A Python number or a size takes `dtype`; tensors and NumPy values keep their own."""
    if isinstance(operand, Tensor):
        return operand
    if isinstance(operand, Dim):
        return graph.from_dim(operand, dtype)
    return graph.constant(operand, None if isinstance(operand, np.ndarray | np.generic) else dtype)


def unify(operands: Sequence[Operand], *, widen: bool) -> list[Tensor]:
    """Tensors for `operands`. Narrow types widen if asked, or if they meet another type."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    if widen or any(tensor.dtype is not tensors[0].dtype for tensor in tensors):
        operands = [each.widened() if isinstance(each, Tensor) else each for each in operands]
    first = next(operand for operand in operands if isinstance(operand, Tensor))
    return [lift(first.graph, operand, first.dtype) for operand in operands]


def align(tensors: Sequence[Tensor], skip: int = 0) -> list[Tensor]:
    """Broadcasts as NumPy does, leaving literal 1s and scalars. The last `skip` axes stay out."""
    shapes = {tensor.shape for tensor in tensors} - {()}
    if len(shapes) <= 1 and not any(is_long(size) for each in shapes for size in each):
        return list(tensors)
    rank, graph = max(tensor.rank for tensor in tensors), tensors[0].graph
    shape: list[Size] = []
    for axis in range(-rank, -skip):
        size: Size = 1
        source = tensors[0]
        for tensor in (tensor for tensor in tensors if tensor.rank >= -axis):
            other = tensor.shape[axis]
            if size != 1 and other not in (1, size):
                graph.require(
                    size_max(equal(size, other), size_max(equal(size, 1), equal(other, 1))),
                    f"sizes {{}} and {{}} cannot be broadcast together on dimension {rank + axis}",
                    *(size, other),
                    culprits=[(source, source.rank + axis), (tensor, tensor.rank + axis)],
                )
            source = tensor if size == 1 else source
            size = graph.abbreviated(broadcast_size(size, other))
        shape.append(size)

    def stretch(tensor: Tensor) -> Tensor:
        tensor = tensor.with_rank(rank)
        sizes = [1 if have == 1 else want for have, want in zip(tensor.shape, shape, strict=False)]
        stretched = (*sizes, *tensor.shape[len(shape) :])
        if stretched == tensor.shape:
            return tensor
        return graph.emit(kiln.BROADCAST, [tensor], shape=stretched)

    return [stretch(tensor) if tensor.rank else tensor for tensor in tensors]


def apply(fn: str, *operands: Operand, **attrs: bool) -> Tensor:
    """The scalar function `fn` on each element, with broadcasting."""
    tensors = align(unify(operands, widen=True))
    return tensors[0].graph.emit(kiln.MAP, tensors, fn=fn, **attrs)
