"""Options and limits are declared without pydantic, whose import takes a fifth of a small compile.

Defaults need no checks. What a user gives goes through a subclass that is also a pydantic model.
"""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import field
from functools import cache
from typing import Any, NamedTuple, Self, cast, dataclass_transform, get_type_hints


class Declaration(NamedTuple):
    """As much of pydantic's `FieldInfo` as a flag needs."""

    annotation: Any
    default: Any
    description: str
    metadata: tuple[()] = ()


def declare(default: Any, description: str, **constraints: Any) -> Any:
    """pydantic takes `constraints` as it would the keywords of its own `Field`."""
    return field(default=default, metadata={"description": description, **constraints})


@dataclass_transform(kw_only_default=True)
class Declared:
    """Each annotated attribute of a subclass is set to a `declare(...)`."""

    def __init__(self, **values: Any) -> None:
        defaults = {name: each.default for name, each in self.declarations().items()}
        if unknown := values.keys() - defaults.keys():
            raise TypeError(f"{type(self).__name__} has no {min(unknown)!r}")
        vars(self).update(defaults | values)

    @classmethod
    def declarations(cls) -> Mapping[str, Declaration]:
        return _declarations(cast(type, cls))

    def changed(self, **values: Any) -> Self:
        """Without any check."""
        vars(made := copy(self)).update(values)
        return made


@cache
def _declarations(owner: type) -> Mapping[str, Declaration]:
    fields = {name: (type, getattr(owner, name)) for name, type in get_type_hints(owner).items()}
    return {
        name: Declaration(type, each.default, each.metadata["description"])
        for name, (type, each) in fields.items()
    }
