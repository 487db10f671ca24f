"""A cursor over MLIR text, and the spelling of strings and names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeVar

from onnxkiln.diagnostics import CompileError, Diagnostic, Location

T = TypeVar("T")

# Regions, lists and types together; well within Python's own limit on recursion.
MAX_NESTING = 128
MAX_DIGITS = 40

WORD = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
STRING = re.compile(r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"')
INTEGER = re.compile(rf"-?[0-9]{{1,{MAX_DIGITS}}}(?![0-9])")
_BLANK = re.compile(r"\s*+(?://[^\n]*+\s*+)*+")
_TOKEN = re.compile(r"[%#!@^]?[\w$.]{1,40}|.")
_NOT_PLAIN = re.compile(r"[^ !#-\[\]-~]")
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_ESCAPED = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}


@lru_cache(maxsize=1 << 10)
def quote(text: str) -> str:
    return f'"{_NOT_PLAIN.sub(_escape, text)}"'


def quote_unless_word(name: str) -> str:
    return name if WORD.fullmatch(name) else quote(name)


def _escape(match: re.Match[str]) -> str:
    character = match[0]
    if character.isprintable() and not character.isascii():
        return character
    return "".join(f"\\{byte:02X}" for byte in _encode(character))


def _encode(text: str) -> bytes:
    """Surrogates stand for the bytes of a name that is not UTF-8."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return text.encode("utf-8", "surrogatepass")


class Scanner:
    """`position` is always at the start of a token, or at the end."""

    def __init__(self, text: str, file: str | None) -> None:
        self.text, self.file = text, file
        self.position = self._depth = 0
        self._counted, self._line, self._line_start = 0, 1, 0
        self.move_to(0)

    def move_to(self, position: int) -> None:
        blank = _BLANK.match(self.text, position)
        assert blank
        self.position = blank.end()

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    def sees(self, literal: str | tuple[str, ...]) -> bool:
        return self.text.startswith(literal, self.position)

    def accept(self, punctuation: str) -> bool:
        if found := self.text.startswith(punctuation, self.position):
            self.move_to(self.position + len(punctuation))
        return found

    def expect(self, punctuation: str) -> None:
        if not self.accept(punctuation):
            raise self.unexpected(f"'{punctuation}'")

    def peek(self, pattern: re.Pattern[str]) -> str | None:
        match = pattern.match(self.text, self.position)
        return match[0] if match else None

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.position):
            self.move_to(match.end())
        return match

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        if not (match := self.match(pattern)):
            raise self.unexpected(what)
        return match[0]

    def keyword(self, word: str) -> bool:
        return self.sees(word) and self.peek(WORD) == word and self.accept(word)

    def expect_keyword(self, word: str) -> None:
        if not self.keyword(word):
            raise self.unexpected(f"'{word}'")

    def integer(self) -> int:
        return int(self.take(INTEGER, "an integer"))

    def string(self) -> str:
        start = self.position
        body = self.take(STRING, "a string, closed on the same line")[1:-1]
        if "\\" not in body:
            return body

        def unescape(match: re.Match[bytes]) -> bytes:
            if len(match[1]) == 2:
                return bytes([int(match[1], 16)])
            if match[1] not in _ESCAPED:
                raise self.error("this string has an unknown escape", start)
            return _ESCAPED[match[1]]

        return _ESCAPE.sub(unescape, _encode(body)).decode("utf-8", "surrogateescape")

    def name(self) -> str:
        return self.string() if self.sees('"') else self.take(WORD, "a name")

    def items(self, opening: str, item: Callable[[], T], closing: str) -> list[T]:
        """A bracketed list, separated by commas."""
        self.expect(opening)
        if self.accept(closing):
            return []
        with self.nested():
            items = self.separated(item)
        if not self.accept(closing):
            raise self.unexpected(f"',' or '{closing}'")
        return items

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth >= MAX_NESTING:
            message = f"the text is nested more than {MAX_NESTING} levels deep"
            raise self.error(message, code="limit-exceeded")
        self._depth += 1
        yield
        self._depth -= 1

    def location(self, position: int | None = None) -> Location:
        position = self.position if position is None else position
        if position < self._counted:
            self._counted, self._line, self._line_start = 0, 1, 0
        if breaks := self.text.count("\n", self._counted, position):
            self._line += breaks
            self._line_start = self.text.rindex("\n", self._counted, position) + 1
        self._counted = position
        return Location(file=self.file, line=self._line, column=position - self._line_start + 1)

    def error(
        self,
        message: str,
        position: int | None = None,
        *,
        code: str = "parse-error",
        help: str | None = None,
    ) -> CompileError:
        return CompileError([Diagnostic("error", code, message, self.location(position), (), help)])

    def unexpected(self, wanted: str) -> CompileError:
        if self.at_end:
            return self.error(f"expected {wanted}, but the text ends", len(self.text.rstrip()))
        return self.error(f"expected {wanted}, but found {self.peek(_TOKEN)!r}")
