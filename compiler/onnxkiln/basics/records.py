"""Immutable dataclasses that are quick to define and to make.

`dataclass(frozen=True)` compiles six methods for each class, which would take a quarter of the
time to start. A record compiles only `__init__`, and leaves it to mypy to refuse assignments.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

_T = TypeVar("_T")


@overload
def record(cls: type[_T], /) -> type[_T]: ...
@overload
def record(*, eq: bool = True, slots: bool = False) -> Callable[[type[_T]], type[_T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: Any = None, /, *, eq: bool = True, slots: bool = False) -> Any:
    """Without `eq`, each instance equals only itself."""
    if cls is None:
        return partial(record, eq=eq, slots=slots)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one would be made from its signature
    cls = dataclass(cls, repr=False, eq=False, slots=slots)
    methods = {"__repr__": _text, **(_comparisons(cls) if eq else {})}
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


def _text(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _comparisons(cls: Any) -> dict[str, Callable[..., Any]]:
    compared = [each for each in fields(cls) if each.compare]
    content = attrgetter("__class__", *(each.name for each in compared))
    hashed_names = [each.name for each in compared if each.hash is not False]
    hashed = attrgetter(*hashed_names or ["__class__"])

    def equals(self: Any, other: Any) -> Any:
        if type(other) is not type(self):
            return NotImplemented
        return self is other or content(self) == content(other)

    return {"__eq__": equals, "__hash__": lambda self: hash(hashed(self))}
