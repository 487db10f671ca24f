"""Flags generated from declared fields, so that options and settings are defined once."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, get_args, get_origin

from onnxkiln.basics.declared import Declaration
from onnxkiln.basics.limits import Limits, limits_in_environment
from onnxkiln.cli.exits import CommandError
from onnxkiln.driver.choices import Choices

if TYPE_CHECKING:
    from pydantic import BaseModel
    from pydantic.fields import FieldInfo

Fields = TypeVar("Fields", bound="BaseModel")
Field: TypeAlias = "FieldInfo | Declaration"

_BYTE_UNITS = {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10, "B": 1}


def add_fields(
    parser: argparse.ArgumentParser,
    title: str,
    fields: Mapping[str, Field],
    skip: Collection[str] = (),
) -> None:
    # A flag that is not given stays absent, so that the model's default or the environment applies.
    group = parser.add_argument_group(title, argument_default=argparse.SUPPRESS)
    for name, field in fields.items():
        if name not in skip:
            group.add_argument(flag(name), help=_help(name, field), **_form(name, field))


def read_options(args: argparse.Namespace, **overrides: Any) -> Choices:
    if not overrides and vars(args).keys().isdisjoint(Choices.declarations()):
        return Choices()
    from onnxkiln.driver.options import Options

    return read_fields(Options, args, **overrides)


def read_limits(args: argparse.Namespace) -> Limits:
    if not limits_in_environment() and vars(args).keys().isdisjoint(Limits.declarations()):
        return Limits()
    from onnxkiln.driver.limit_settings import LimitSettings

    return read_fields(LimitSettings, args)


def read_fields(model: type[Fields], args: argparse.Namespace, **overrides: Any) -> Fields:
    from pydantic import ValidationError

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


def _form(name: str, field: Field) -> dict[str, Any]:
    if field.annotation is bool:
        return {"action": "store_true"}
    form: dict[str, Any] = {"metavar": name.rpartition("_")[2].upper()}
    if get_origin(field.annotation) is tuple:
        # A field with a validator of its own splits its text at commas; the others repeat.
        return form if field.metadata else form | {"action": "append"}
    if get_origin(field.annotation) is Literal:
        return {"choices": get_args(field.annotation)}
    return form


def _help(name: str, field: Field) -> str:
    text, default = field.description or "", default_text(name, field.default)
    return (text if default is None else f"{text} Default: {default}.").replace("%", "%%")


def default_text(name: str, default: object) -> str | None:
    """As a user would write it; None where it goes without saying."""
    if isinstance(default, bool) or not isinstance(default, str | int | float):
        return None
    if name.endswith("_bytes") and isinstance(default, int):
        return next(f"{default // n}{unit}" for unit, n in _BYTE_UNITS.items() if default % n == 0)
    return str(default)
