"""Options as a job stores them. They are history, so no later rule makes them unreadable."""

from __future__ import annotations

import re
from typing import Any

from pydantic import ValidationError

from onnxkiln import Options

StoredOptions = dict[str, Any]


class OutdatedOptions(Exception):
    """This release cannot compile with what an earlier one accepted."""


def store(options: Options) -> StoredOptions:
    """Without the defaults, so that during an upgrade older servers meet no unknown option."""
    return options.model_dump(mode="json", exclude_defaults=True)


def unchecked(stored: StoredOptions) -> Options:
    """To show, but not to compile with."""
    values = {name: tuple(each) if type(each) is list else each for name, each in stored.items()}
    return Options.model_construct(None, **values)


def checked(stored: StoredOptions) -> Options:
    try:
        return Options.model_validate(stored)
    except ValidationError:
        pass
    try:
        return Options.model_validate(_with_valid_size_names(stored))
    except ValidationError as error:
        fault = error.errors()[0]
        name, message = "".join(map(str, fault["loc"][:1])), fault["msg"]
        raise OutdatedOptions(
            f"this release does not take the job's options ({name}: "
            f"{message.removeprefix('Value error, ')}); compile it again with others"
        ) from None


def _with_valid_size_names(stored: StoredOptions) -> StoredOptions:
    """Release 0.1.0 took any word, such as `*` or `$BATCH`, for the name of a size."""
    names: dict[str, str] = {}

    def renamed(word: str) -> str:
        try:
            Options(shape=(f"x:1,{word}",))
        except ValidationError:
            names[word] = "_" + re.sub(r"\W", lambda found: f"{ord(found[0]):x}_", word)
        return names.get(word, word)

    shapes = (each.rpartition(":") for each in stored.get("shape", ()))
    shape = [
        f"{name}:{','.join(renamed(word.strip()) for word in sizes.split(','))}"
        for name, _, sizes in shapes
    ]
    dims = (each.rpartition("=") for each in stored.get("dim", ()))
    dim = [f"{names.get(name, name)}={size}" for name, _, size in dims]
    return {**stored, "shape": shape, "dim": dim}
