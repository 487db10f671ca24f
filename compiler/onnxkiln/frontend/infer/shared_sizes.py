"""Inputs that share a dimension's name must agree on it, but only if the run reads them.

An input that every run reads is checked by the runtime. One that only some branches read gets
symbols of its own, and is checked in each branch that reads it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count

from onnxkiln.basics.records import record
from onnxkiln.frontend.values import Known
from onnxkiln.ir import Region, TensorType, Type, Value
from onnxkiln.prims import Tensor
from onnxkiln.symbolic import Dim, Size, equal, symbol


@record
class _Source:
    """Where a name got its size."""

    name: str
    axis: int
    size: Size


@record
class _Input:
    name: str
    declared: TensorType
    own: TensorType


class SharedSizes:
    def __init__(self, body: Region, names: Sequence[str], types: Sequence[Type]) -> None:
        self._always_read = cache(self._find_always_read)
        self._sources: dict[Size, _Source] = {}
        self._unchecked: dict[Value, _Input] = {}
        inputs = zip(body.args, names, types, strict=True)
        tensors = [(v, name, t) for v, name, t in inputs if isinstance(t, TensorType)]
        uses = Counter(n for *_, type in tensors for n in type.shape if isinstance(n, Dim))
        rare = []
        for value, name, type in tensors:
            is_shared = any(uses[n] > 1 for n in type.shape if isinstance(n, Dim))
            if is_shared and value not in self._always_read(body):
                rare.append((value, name, type))
            else:
                for axis, size in enumerate(type.shape):
                    self._sources.setdefault(size, _Source(name, axis, size))
        made_up = (symbol(f"?own{number}") for number in count())
        fresh = (size for size in made_up if size not in uses)
        self.declared_as: dict[Size, Size] = {}  # for each symbol that is an input's own
        for value, name, type in rare:
            shape = []
            for size in type.shape:
                # A name stays the symbol of one input, so that a declared type may use it.
                is_taken = size in self._sources or size in self.declared_as
                shape.append(next(fresh) if isinstance(size, Dim) and is_taken else size)
                self.declared_as[shape[-1]] = size
            self._unchecked[value] = _Input(name, type, TensorType(type.dtype, tuple(shape)))

    def own_type(self, value: Value) -> TensorType | None:
        """For an input that is checked only where it is read."""
        return self._unchecked[value].own if value in self._unchecked else None

    @contextmanager
    def reading(self, region: Region, values: MutableMapping[Value, Known]) -> Iterator[None]:
        """Checks the inputs that `region` is sure to read, and gives them their shared sizes."""
        read = [v for v in self._unchecked if v in self._always_read(region)]
        before = self._sources, self._unchecked, {value: values[value] for value in read}
        self._sources, self._unchecked = dict(self._sources), dict(self._unchecked)
        try:
            for value in read:
                if isinstance(x := values[value], Tensor):
                    values[value] = self._checked(x, self._unchecked.pop(value))
            yield
        finally:
            self._sources, self._unchecked, unchecked_values = before
            values.update(unchecked_values)

    def _checked(self, x: Tensor, input: _Input) -> Tensor:
        shape = list(x.shape)
        for axis, (declared, size) in enumerate(zip(input.declared.shape, x.shape, strict=True)):
            if isinstance(declared, Dim):
                source = self._sources.setdefault(declared, _Source(input.name, axis, size))
                message = _disagreement(input, axis, source)
                x.graph.require(equal(size, source.size), message, size, source.size)
                shape[axis] = source.size
        return x if tuple(shape) == x.shape else x.reshape_unchecked(shape)

    def _find_always_read(self, region: Region) -> frozenset[Value]:
        read: set[Value] = set()
        for op in region.ops:
            read.update(op.operands)
            inner = [self._always_read(each) for each in op.regions]
            if inner:
                read |= frozenset.intersection(*inner)  # by both branches, or by a loop's body
        return frozenset(read)


def _disagreement(input: _Input, axis: int, source: _Source) -> str:
    """In the words of runtime/c/inputs.c."""
    names = [_name(size) for size in input.declared.shape]
    words = ["?" if i == axis or set(n) & set("?,:") else n for i, n in enumerate(names)]
    return (
        f"input '{input.name}' has size {{}} on dimension {axis}, but '{names[axis]}' is {{}}, "
        f"from dimension {source.axis} of input '{source.name}'; if they may differ, "
        f"compile with `shape={input.name}:{','.join(words)}`"
    )


def _name(size: Size) -> str:
    return str(size) if isinstance(size, int) else min(size.symbols).name
