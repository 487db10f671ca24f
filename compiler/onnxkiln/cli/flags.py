"""Flags generated from a pydantic model, so that options and settings are defined once."""

from __future__ import annotations

import argparse
from collections.abc import Collection
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ByteSize, ValidationError
from pydantic.fields import FieldInfo

from onnxkiln.cli.exits import CommandError

Fields = TypeVar("Fields", bound=BaseModel)


def add_fields(
    parser: argparse.ArgumentParser, title: str, model: type[BaseModel], skip: Collection[str] = ()
) -> None:
    # A flag that is not given stays absent, so that the model's default or the environment applies.
    group = parser.add_argument_group(title, argument_default=argparse.SUPPRESS)
    for name, field in model.model_fields.items():
        if name not in skip:
            group.add_argument(flag(name), help=_help(field), **_form(name, field))


def read_fields(model: type[Fields], args: argparse.Namespace, **overrides: Any) -> Fields:
    given = {name: value for name, value in vars(args).items() if name in model.model_fields}
    try:
        return model(**(given | overrides))
    except ValidationError as error:
        problems = []
        for each in error.errors():
            name = str(each["loc"][0])
            variable = f"ONNXKILN_{name.upper()}"
            source = flag(name) if name in given or name in overrides else variable
            problems.append(f"{source}: {each['msg'].removeprefix('Value error, ')}")
        raise CommandError("; ".join(problems)) from None


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _form(name: str, field: FieldInfo) -> dict[str, Any]:
    if field.annotation is bool:
        return {"action": "store_true"}
    form: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
    if get_origin(field.annotation) is tuple:
        # A field with a validator of its own splits its text at commas; the others repeat.
        return form if field.metadata else form | {"action": "append"}
    if get_origin(field.annotation) is Literal:
        return {"choices": get_args(field.annotation)}
    return form


def _help(field: FieldInfo) -> str:
    text, default = field.description or "", field.default
    if isinstance(default, ByteSize):
        text += f" Default: {default.human_readable().replace('.0', '')}."
    elif isinstance(default, str | int | float) and not isinstance(default, bool):
        text += f" Default: {default}."
    return text.replace("%", "%%")
