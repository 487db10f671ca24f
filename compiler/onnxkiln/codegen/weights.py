"""The constants of a library. They never pass through LLVM."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from onnxkiln.ir import Array
from onnxkiln.prims.constants import same_elements, sample_of
from onnxkiln.target import CACHE_LINE

_CHUNK_BYTES, _PIECES_AHEAD = 1 << 22, 6
_MOST_COMPARED = 16  # sparse constants may all look alike in a sample


class Weights:
    """Each starts on a cache line, and equal ones share it."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.strings: dict[str, int] = {}
        self.size = 0
        self._by_sample: defaultdict[Hashable, list[tuple[Array, int]]] = defaultdict(list)

    def add(self, array: Array) -> int:
        """Gives its offset."""
        if array.dtype == object:
            numbers = [self.strings.setdefault(text, len(self.strings)) for text in array.flat]
            array = np.array(numbers, np.int64)
        alike = self._by_sample[sample_of(array)]
        for earlier, offset in alike[-_MOST_COMPARED:]:
            if same_elements(earlier, array):
                return offset
        alike.append((array, offset := self.append(array)))
        return offset

    def append(self, array: Array) -> int:
        self.arrays.append(array)
        offset, self.size = self.size, self.size + array.nbytes + -array.nbytes % CACHE_LINE
        return offset

    def stream(self) -> Iterator[memoryview]:
        """Packed weights are still views of the model's own, and are only laid out here."""
        with ThreadPoolExecutor(1) as pool:
            # The next pieces are laid out while the caller writes one.
            waiting: deque[Future[memoryview]] = deque()
            for array in self.arrays:
                for piece in (*_pieces(array), np.zeros(-array.nbytes % CACHE_LINE, np.uint8)):
                    waiting.append(pool.submit(_dense, piece))
                    if len(waiting) > _PIECES_AHEAD:
                        yield waiting.popleft().result()
            yield from (each.result() for each in waiting)


def _dense(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _pieces(array: Array) -> Iterator[Array]:
    if array.nbytes <= _CHUNK_BYTES:
        yield array
    elif len(array) == 1:
        yield from _pieces(array[0])
    else:
        for half in np.array_split(array, 2):
            yield from _pieces(half)
