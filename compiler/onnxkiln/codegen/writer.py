"""Collects the text of an LLVM module: its functions, declarations, messages and weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxkiln.codegen.syntax import string_text, type_name
from onnxkiln.ir import Array, Value
from onnxkiln.target import CACHE_LINE, Target

_CHUNK_BYTES = 1 << 24


@dataclass
class Weights:
    """The constants of a library, each on its own cache line. They never pass through LLVM."""

    arrays: list[Array] = field(default_factory=list)
    strings: dict[str, int] = field(default_factory=dict)
    size: int = 0

    def add(self, array: Array) -> int:
        if array.dtype == object:
            numbers = [self.strings.setdefault(text, len(self.strings)) for text in array.flat]
            array = np.array(numbers, np.int64)
        self.arrays.append(array)
        offset, self.size = self.size, self.size + array.nbytes + -array.nbytes % CACHE_LINE
        return offset

    def stream(self) -> Iterator[memoryview]:
        """Packed weights are still views of the model's own, and are only laid out here."""
        for array in self.arrays:
            yield from _dense_pieces(array)
            yield memoryview(bytes(-array.nbytes % CACHE_LINE))


def _dense_pieces(array: Array) -> Iterator[memoryview]:
    if array.nbytes <= _CHUNK_BYTES:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    elif len(array) == 1:
        yield from _dense_pieces(array[0])
    else:
        for half in np.array_split(array, 2):
            yield from _dense_pieces(half)


@dataclass
class ModuleText:
    target: Target
    weights: Weights = field(default_factory=Weights)
    declarations: dict[str, str] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    profile_points: list[str] = field(default_factory=list)
    launched: set[str] = field(default_factory=set)

    def message(self, text: str) -> str:
        return self.messages.setdefault(text, f"@message.{len(self.messages)}")

    def globals(self) -> list[str]:
        messages = self.messages.items()
        constants = [f"{name} = private constant {string_text(text)}" for text, name in messages]
        return [*constants, *self.declarations.values()]


class FunctionText:
    """The instructions of one function, and the LLVM spelling of each of its values."""

    def __init__(self, module: ModuleText) -> None:
        self.module = module
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.block = "entry"
        self.stack_words = 0  # of `%words`, through which arrays are passed to the runtime
        self._count = 0

    def fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def typed(self, value: Value) -> str:
        return f"{type_name(value.type)} {self.names[value]}"

    def emit(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def define(self, instruction: str) -> str:
        name = self.fresh("%v")
        self.lines.append(f"  {name} = {instruction}")
        return name

    def start_block(self, label: str) -> None:
        self.block = label
        self.lines.append(f"{label}:")

    def call(self, result: str, name: str, arguments: Sequence[str]) -> str:
        """Calls an intrinsic or an outside function. Each argument is a type and a value."""
        if name not in self.module.declarations:
            types = (a[: a.index(">") + 1] if a[0] == "<" else a.split()[0] for a in arguments)
            self.module.declarations[name] = f"declare {result} @{name}({', '.join(types)})"
        instruction = f"call {result} @{name}({', '.join(arguments)})"
        if result != "void":
            return self.define(instruction)
        self.emit(instruction)
        return ""
