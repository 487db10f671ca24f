"""Reads regular expressions in RE2's syntax, which is the one that ONNX names."""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import NoReturn, TypeAlias

from onnxkiln.basics.records import record
from onnxkiln.diagnostics import ModelError
from onnxkiln.ops.text.characters import (
    ALL,
    END,
    NEWLINE,
    WHITESPACE,
    WORD,
    Characters,
    category,
    complement,
    in_any_case,
    spans,
    union,
)


class Anchor(Enum):
    TEXT_START = auto()
    TEXT_END = auto()
    LINE_START = auto()
    LINE_END = auto()
    WORD_EDGE = auto()
    NO_WORD_EDGE = auto()


@record
class OneOf:
    characters: Characters


@record
class Chain:
    parts: tuple[Pattern, ...]


@record
class Choice:
    parts: tuple[Pattern, ...]


@record
class Repeat:
    part: Pattern
    least: int
    most: int | None


Pattern: TypeAlias = Anchor | OneOf | Chain | Choice | Repeat

_MOST_REPEATS, _DEEPEST = 1000, 50
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ANCHORS = {
    "A": Anchor.TEXT_START,
    "z": Anchor.TEXT_END,
    "b": Anchor.WORD_EDGE,
    "B": Anchor.NO_WORD_EDGE,
}
_CONTROLS = dict(zip("afnrtv", "\a\f\n\r\t\v", strict=True))
_ESCAPED_CLASSES = {"d": spans("09"), "s": spans("\t\n", "\f\r", " "), "w": WORD}
_NAMED_CLASSES = {
    "alnum": spans("09", "AZ", "az"),
    "alpha": spans("AZ", "az"),
    "ascii": spans("\0\x7f"),
    "blank": spans("\t", " "),
    "cntrl": spans("\0\x1f", "\x7f"),
    "digit": spans("09"),
    "graph": spans("!~"),
    "lower": spans("az"),
    "print": spans(" ~"),
    "punct": spans("!/", ":@", "[`", "{~"),
    "space": WHITESPACE,
    "upper": spans("AZ"),
    "word": WORD,
    "xdigit": spans("09", "AF", "af"),
}


def literal(text: str) -> Chain:
    return Chain(tuple(OneOf(spans(each)) for each in text))


def parse(text: str) -> Pattern:
    reader = _Reader(text)
    pattern = reader.choice(0)
    if reader.take(r"\)"):
        reader.refuse("a ')' closes nothing")
    return pattern


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._flags: frozenset[str] = frozenset()

    def take(self, expected: str) -> re.Match[str] | None:
        found = re.compile(expected, re.DOTALL | re.ASCII).match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found

    def refuse(self, reason: str, help: str | None = None) -> NoReturn:
        message = f"the pattern {self._text[:100]!r} is not supported: {reason}"
        raise ModelError("unsupported", message, help=help or "write it in the syntax of RE2")

    def choice(self, depth: int) -> Pattern:
        if depth > _DEEPEST:
            self.refuse(f"it has more than {_DEEPEST} groups inside each other")
        chains = [self._chain(depth)]
        while self.take(r"\|"):
            chains.append(self._chain(depth))
        return Choice(tuple(chains))

    def _chain(self, depth: int) -> Pattern:
        parts: list[Pattern] = []
        while not self.take(r"(?=[|)]|\Z)"):
            if quoted := self.take(r"\\Q(.*?)(?:\\E|\Z)"):
                parts += [OneOf(self._cased(spans(each))) for each in quoted[1]]
            elif flags := self.take(r"\(\?([imsU]*)(?:-([imsU]+))?\)"):
                self._set_flags(flags)
            elif counts := self._counts():
                if not parts or self._counts():
                    self.refuse("a repetition has nothing to repeat")
                parts.append(Repeat(parts.pop(), *counts))
            else:
                parts.append(self._group(depth) if self.take(r"\(") else self._atom())
        return Chain(tuple(parts))

    def _counts(self) -> tuple[int, int | None] | None:
        """A trailing `?` changes nothing, since it is always the longest match that counts."""
        if sign := self.take(r"([*+?])\??"):
            return _REPEATS[sign[1]]
        if not (given := self.take(r"\{(0|[1-9]\d{0,8})(,(0|[1-9]\d{0,8})?)?\}\??")):
            return None
        least = int(given[1])
        most = int(given[3]) if given[3] else None if given[2] else least
        if not least <= (least if most is None else most) <= _MOST_REPEATS:
            self.refuse(f"{given[0]} needs counts in order, and up to {_MOST_REPEATS}")
        return least, most

    def _set_flags(self, flags: re.Match[str]) -> None:
        self._flags = self._flags.union(flags[1]).difference(flags[2] or "")

    def _group(self, depth: int) -> Pattern:
        outer = self._flags
        if flags := self.take(r"\?([imsU]*)(?:-([imsU]+))?:"):
            self._set_flags(flags)
        elif self.take(r"\?u"):
            help = r"drop the flag, and write [\pL\pN_] for the word characters of all languages"
            self.refuse("RE2 has no flag 'u'", help)
        elif not self.take(r"\?P?<\w+>") and (opening := self.take(r"\?.?")):
            self.refuse(f"RE2 has no group that begins with '({opening[0]}'")
        pattern = self.choice(depth + 1)
        if not self.take(r"\)"):
            self.refuse("a '(' is not closed")
        self._flags = outer
        return pattern

    def _atom(self) -> Pattern:
        if self.take(r"\^"):
            return Anchor.LINE_START if "m" in self._flags else Anchor.TEXT_START
        if self.take(r"\$"):
            return Anchor.LINE_END if "m" in self._flags else Anchor.TEXT_END
        if anchor := self.take(r"\\([AzbB])"):
            return _ANCHORS[anchor[1]]
        if self.take(r"\."):
            return OneOf(ALL if "s" in self._flags else complement(NEWLINE))
        if opening := self.take(r"\[(\^?)"):
            members = self._member()
            while not self.take(r"\]"):
                members += self._member()
            return OneOf(complement(union(members)) if opening[1] else union(members))
        escaped = self._escaped_class()
        return OneOf(self._cased(spans(self._character())) if escaped is None else escaped)

    def _member(self) -> Characters:
        if named := self.take(r"\[:(\^?)(.*?):\]"):
            if named[2] not in _NAMED_CLASSES:
                self.refuse(f"there is no class {named[0]}")
            return self._cased(_NAMED_CLASSES[named[2]], negated=bool(named[1]))
        if (escaped := self._escaped_class()) is not None:
            return escaped
        first = self._character()
        last = self._character() if self.take(r"-(?!\])") else first
        if last < first:
            self.refuse(f"the range {first}-{last} runs backwards")
        return self._cased(spans(first + last))

    def _escaped_class(self) -> Characters | None:
        if letter := self.take(r"\\([dswDSW])"):
            return self._cased(_ESCAPED_CLASSES[letter[1].lower()], negated=letter[1].isupper())
        if not (named := self.take(r"\\([pP])(?:\{(\^?)(\w*)\}|(\w))")):
            return None
        name = named[3] or named[4] or ""
        characters = ALL if name == "Any" else category(name)
        if not characters:
            help = r"use a general category, such as \pL, or a range, such as [\x{370}-\x{3ff}]"
            self.refuse(f"{name!r} is not one of Unicode's general categories", help)
        return self._cased(characters, negated=(named[1] == "P") != bool(named[2]))

    def _character(self) -> str:
        if plain := self.take(r"([^\\])") or self.take(r"\\([^0-9A-Za-z\x80-\U0010ffff])"):
            return plain[1]
        if control := self.take(r"\\([afnrtv])"):
            return _CONTROLS[control[1]]
        if octal := self.take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return chr(int(octal[1], 8))
        code = self.take(r"\\x(?:([0-9A-Fa-f]{2})|\{([0-9A-Fa-f]+)\})")
        if code and (number := int(code[1] or code[2], 16)) < END:
            return chr(number)
        escape = code or self.take(r"\\.?")
        self.refuse(f"the escape {escape[0]} is not known" if escape else "a '[' is not closed")

    def _cased(self, characters: Characters, *, negated: bool = False) -> Characters:
        characters = in_any_case(characters) if "i" in self._flags else characters
        return complement(characters) if negated else characters
