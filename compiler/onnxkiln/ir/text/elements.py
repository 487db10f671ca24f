"""Numbers and constant tensors. Every bit survives printing and parsing."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from onnxkiln.ir.text.scanner import MAX_DIGITS, STRING, Scanner, quote
from onnxkiln.ir.types import Array, DType

# A constant with more elements is "large": it prints as hexadecimal bytes, or is elided.
LARGE_CONSTANT = 128
# What a splat or a sparse constant, whose text is short, may expand to.
MAX_EXPANDED_BYTES = 1 << 33
_CHUNK_BYTES = 1 << 20

NUMBER = re.compile(r"0x[0-9A-Fa-f]+|-?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?")
_ELEMENT = re.compile(rf"{NUMBER.pattern}|true\b|false\b|{STRING.pattern}")
# MLIR 19 has no literals of these types, and takes their bytes for a string.
_BYTES_ONLY = (DType.f4e2m1, DType.f6e2m3, DType.f6e3m2, DType.f8e8m0)


def format_element(element: Any, dtype: DType) -> str:
    if dtype is DType.string:
        return quote(element)
    if dtype is DType.bool:
        return "true" if element else "false"
    if dtype.is_integer:
        return str(int(element))
    with np.errstate(over="ignore"):
        scalar = dtype.numpy.type(element)
    if math.isfinite(scalar):
        mantissa, e, exponent = str(scalar).partition("e")
        text = mantissa + ".0" * ("." not in mantissa) + e + exponent
        if dtype.numpy.type(float(text)) == scalar:
            return text
    return "0x" + np.asarray(scalar).tobytes()[::-1].hex().upper()


def parse_element(text: str, dtype: DType) -> Array:
    """A number or truth value as an array of rank 0. Raises ValueError if `dtype` has no such."""
    if text.startswith("0x"):
        number = int(text, 16)
        if number >> dtype.bits == 0:
            return np.frombuffer(number.to_bytes(dtype.itemsize, "little"), dtype.numpy).reshape(())
    elif dtype is DType.bool:
        if text in ("true", "false", "1", "0", "-1"):
            return np.array(text not in ("false", "0"))
    elif dtype.is_float:
        if NUMBER.fullmatch(text):
            with np.errstate(all="ignore"):
                return np.array(float(text)).astype(dtype.numpy)
    elif len(text) <= MAX_DIGITS and text.lstrip("-").isdigit():
        # MLIR's integers are signless: 255 is an i8, and means -1.
        number, span = int(text), 1 << dtype.bits
        if dtype.kind == "signed" and -span // 2 <= number < span:
            return np.array(number - span if number >= span // 2 else number, dtype.numpy)
        if 0 <= number < span:
            return np.array(number, dtype.numpy)
    raise ValueError(f"{text[:MAX_DIGITS]} is not a value of type {dtype}")


def format_elements(array: Array) -> Iterator[str]:
    """What stands between the brackets of `dense<...>`, in pieces of bounded size."""
    dtype = DType.of(array)
    if array.size == 0:
        return
    if dtype in _BYTES_ONLY:
        yield from _hexadecimal(array)
    elif _is_splat(array):
        yield format_element(array.flat[0], dtype)
    elif array.size <= LARGE_CONSTANT or dtype is DType.string:
        yield _nested_lists(array, dtype)
    elif dtype is DType.bool:
        yield from _hexadecimal(np.packbits(array, axis=None, bitorder="little"))
    else:
        yield from _hexadecimal(array)


def _chunks(array: Array) -> Iterator[bytes]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    step = _CHUNK_BYTES // array.itemsize
    for start in range(0, array.size, step):
        yield flat[start : start + step].tobytes()


def _is_splat(array: Array) -> bool:
    if array.dtype == object:
        return array.ndim == 0
    first = array.flat[:1].tobytes()
    return all(chunk == first * (len(chunk) // len(first)) for chunk in _chunks(array))


def _hexadecimal(array: Array) -> Iterator[str]:
    yield '"0x'
    for chunk in _chunks(array):
        yield chunk.hex().upper()
    yield '"'


def _nested_lists(array: Array, dtype: DType) -> str:
    if array.ndim == 1:
        return f"[{', '.join(format_element(element, dtype) for element in array)}]"
    return f"[{', '.join(_nested_lists(row, dtype) for row in array)}]"


class Elements:
    """The literal inside `dense<...>`, kept as text until the type after it has been read."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._spans: list[tuple[int, int]] = []
        self.shape = (0,) if scanner.sees(">") else self._scan()

    def _scan(self) -> tuple[int, ...]:
        scanner, start = self._scanner, self._scanner.position
        if match := scanner.match(_ELEMENT):
            self._spans.append(match.span())
            return ()
        if not scanner.sees("["):
            raise scanner.unexpected("an element or a list of them")
        rows = scanner.items("[", self._scan, "]")
        if len(set(rows)) > 1:
            raise scanner.error("the rows of this list differ in length", start)
        return (len(rows), *(rows[0] if rows else ()))

    def to_array(self, dtype: DType, shape: tuple[int, ...]) -> Array:
        """Raises ValueError if the literal does not fit the type."""
        count, text = math.prod(shape), self._scanner.text
        if self.shape == ():
            start, end = self._spans[0]
            if dtype is not DType.string and text.startswith('"0x', start):
                return _from_bytes(text[start + 3 : end - 1], dtype, shape)
            return splat(self._element(start, end, dtype), shape)
        if self.shape != shape and (count or self._spans):
            raise ValueError(f"the elements have shape {list(self.shape)}, not {list(shape)}")
        array = np.empty(count, dtype.numpy)
        for i, (start, end) in enumerate(self._spans):
            array[i : i + 1] = self._element(start, end, dtype)
        return array.reshape(shape)

    def _element(self, start: int, end: int, dtype: DType) -> Array:
        scanner = self._scanner
        if dtype is not DType.string:
            return parse_element(scanner.text[start:end], dtype)
        resume, scanner.position = scanner.position, start
        element = np.array(scanner.string(), object)
        scanner.position = resume
        return element


def splat(element: Array, shape: tuple[int, ...]) -> Array:
    """A large one takes no memory."""
    count = math.prod(shape)
    if count * element.itemsize > MAX_EXPANDED_BYTES:
        raise ValueError(f"a constant of {count} elements is too large to be given this way")
    repeated = np.broadcast_to(element, shape)
    return repeated if count > LARGE_CONSTANT else repeated.copy()


def _from_bytes(digits: str, dtype: DType, shape: tuple[int, ...]) -> Array:
    try:
        data = np.frombuffer(bytes.fromhex(digits), np.uint8)
    except ValueError:
        raise ValueError("the elements are not pairs of hexadecimal digits") from None
    count = math.prod(shape)
    if dtype is DType.bool:
        if data.size == (count + 7) // 8:
            data = np.unpackbits(data, count=count, bitorder="little")
        data = (data != 0).view(np.uint8)
    if data.size == count * dtype.itemsize:
        return data.view(dtype.numpy).reshape(shape)
    if data.size == dtype.itemsize:
        return splat(data.view(dtype.numpy).reshape(()), shape)
    raise ValueError(f"the type needs {count * dtype.itemsize} bytes, but {data.size} are given")
