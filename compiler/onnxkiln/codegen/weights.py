"""The constants of a library. They never pass through LLVM, and are made only as it is written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from onnxkiln.diagnostics import Location
from onnxkiln.ir import Array, DType, TensorType, element_count
from onnxkiln.ir.recipes import Constant, Recipe, in_order
from onnxkiln.prims import kiln
from onnxkiln.prims.constants import evaluate_recipes, same_elements, sample_of
from onnxkiln.prims.queries import tensor_type
from onnxkiln.target import CACHE_LINE

_CHUNK_BYTES, _PIECES_AHEAD = 1 << 22, 6
_MOST_COMPARED = 16  # sparse constants may all look alike in a sample
_FREE_VIEWS = (kiln.TRANSPOSE, kiln.SLICE, kiln.BROADCAST, kiln.COPY)


class Placed(NamedTuple):
    offset: int
    recipe: Recipe

    @property
    def names(self) -> list[str]:
        """Of the model's weights that it is made from."""
        return [each.attrs["name"] for each in in_order([self.recipe]) if each.name == kiln.WEIGHT]


class Weights:
    """Each starts on a cache line. Those that are made alike from equal arrays share it."""

    def __init__(self) -> None:
        self.strings: dict[str, int] = {}
        self.size = 0
        self._placed: dict[Recipe, Placed] = {}  # by the first recipe that gives its bytes
        self._firsts = _FirstRecipes()
        self._literals: dict[int, tuple[Array, Recipe]] = {}  # by `id`, which the array keeps

    @property
    def placed(self) -> list[Placed]:
        return list(self._placed.values())

    def add(self, constant: Constant) -> Placed:
        if not isinstance(constant, Recipe) and id(constant) not in self._literals:
            self._literals[id(constant)] = constant, self.literal(constant)
        recipe = constant if isinstance(constant, Recipe) else self._literals[id(constant)][1]
        if (first := self._firsts.of(recipe)) not in self._placed:
            type = tensor_type(recipe.result)
            size = element_count(type.shape) * type.dtype.itemsize
            assert isinstance(size, int)
            self._placed[first] = Placed(self.size, recipe)
            self.size += size + -size % CACHE_LINE
        return self._placed[first]

    def literal(self, array: Array) -> Recipe:
        """Strings become their numbers in the library's table."""
        if array.dtype == object:
            numbers = [self.strings.setdefault(text, len(self.strings)) for text in array.flat]
            array = np.array(numbers, np.int64)
        type = TensorType(DType.of(array), array.shape)
        return Recipe(kiln.CONSTANT, (), type, {"value": array}, Location())

    def stream(self) -> Iterator[memoryview]:
        """The next pieces are made while the caller writes one."""
        pieces = self._pieces()
        if self.size <= _CHUNK_BYTES:
            yield from pieces
            return
        with ThreadPoolExecutor(1) as pool:
            waiting = [pool.submit(next, pieces, None) for _ in range(_PIECES_AHEAD)]
            while (piece := waiting.pop(0).result()) is not None:
                waiting.append(pool.submit(next, pieces, None))
                yield piece

    def _pieces(self) -> Iterator[memoryview]:
        for array in evaluate_recipes([each.recipe for each in self._placed.values()]):
            for piece in (*_split(array), np.zeros(-array.nbytes % CACHE_LINE, np.uint8)):
                yield np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data


class _FirstRecipes:
    """Finds the earliest recipe that gives the same bytes as another, without running either."""

    def __init__(self) -> None:
        self._first: dict[Recipe, Recipe] = {}
        self._views: dict[Recipe, Array] = {}  # of the model's arrays, where they cost nothing
        self._by_steps: dict[Hashable, Recipe] = {}
        self._by_sample: defaultdict[Hashable, list[Recipe]] = defaultdict(list)

    def of(self, recipe: Recipe) -> Recipe:
        for step in in_order([recipe], stop=self._is_seen):
            if self._is_seen(step):
                continue
            if step.is_learned and not step.operands:  # it equals another only by chance
                self._first[step] = self._by_steps.setdefault(id(step.attrs["value"]), step)
            elif (view := self._free_view(step)) is not None:
                self._views[step] = view
            else:
                key = (step.name, repr(step.attrs), *map(self._settled, step.ingredients))
                self._first[step] = self._by_steps.setdefault(key, step)
        return self._settled(recipe)

    def _is_seen(self, recipe: Recipe) -> bool:
        return recipe in self._first or recipe in self._views

    def _free_view(self, step: Recipe) -> Array | None:
        operands = [self._views[each] for each in step.ingredients if each in self._views]
        if len(operands) < len(step.operands):
            return None
        if step.name == kiln.RESHAPE:
            with suppress(ValueError):
                return operands[0].reshape(step.attrs["shape"], copy=False)
        is_source = step.name in (kiln.CONSTANT, kiln.WEIGHT)
        is_free = is_source or step.name in _FREE_VIEWS or step.attrs.get("fn") == "bitcast"
        return kiln.compute(step.name, operands, step.attrs) if is_free else None

    def _settled(self, recipe: Recipe) -> Recipe:
        """A view is compared by its elements."""
        if recipe not in self._first:
            view = self._views[recipe]
            alike = self._by_sample[sample_of(view)]
            equal = (r for r in alike[-_MOST_COMPARED:] if same_elements(self._views[r], view))
            self._first[recipe] = next(equal, recipe)
            alike += [recipe] if self._first[recipe] is recipe else []
        return self._first[recipe]


def _split(array: Array) -> Iterator[Array]:
    if array.nbytes <= _CHUNK_BYTES:
        yield array
    elif len(array) == 1:
        yield from _split(array[0])
    else:
        for half in np.array_split(array, 2):
            yield from _split(half)
