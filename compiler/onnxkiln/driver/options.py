"""The checks on the options of a compile, which `choices.py` declares."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

from onnxkiln.driver.choices import Choices, parse_dim, parse_shape
from onnxkiln.target import resolve_target


class Options(BaseModel, Choices):
    """`shape` and `dim` hold their text form, and also accept mappings."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @field_validator("target")
    @classmethod
    def _known_target(cls, name: str | None) -> str | None:
        if name is not None:
            resolve_target(name)
        return name

    @field_validator("platform")
    @classmethod
    def _served_platform(cls, name: str | None, info: ValidationInfo) -> str | None:
        resolve_target(info.data.get("target"), name)
        return name

    @field_validator("weights")
    @classmethod
    def _separable(cls, value: str, info: ValidationInfo) -> str:
        if value == "separate" and info.data.get("emit") == "onnxruntime":
            raise ValueError("a library for ONNX Runtime always has its weights inside it")
        return value

    @field_validator("verify", "profile")
    @classmethod
    def _has_code_to_run(cls, value: bool, info: ValidationInfo) -> bool:
        if value and info.data.get("emit") == "weights":
            raise ValueError("`emit=weights` makes no code to run")
        return value

    @field_validator("shape", mode="before")
    @classmethod
    def _spell_shapes(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return [f"{name}:{_spell_sizes(sizes)}" for name, sizes in value.items()]
        return _as_list(value)

    @field_validator("dim", mode="before")
    @classmethod
    def _spell_dims(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            return [f"{name}={size}" for name, size in value.items()]
        return _as_list(value)

    @field_validator("shape")
    @classmethod
    def _valid_shapes(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        _refuse_conflicts(map(parse_shape, texts))
        return texts

    @field_validator("dim")
    @classmethod
    def _valid_dims(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        _refuse_conflicts(map(parse_dim, texts))
        return texts


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return [value] if isinstance(value, str) else value


def _spell_sizes(sizes: Any) -> str:
    if isinstance(sizes, str | Integral):
        return str(sizes)
    if not isinstance(sizes, Iterable):
        raise ValueError(f"{sizes!r} is not a list of sizes")
    return ",".join("?" if size is None else str(size) for size in sizes)


def _refuse_conflicts(pairs: Iterable[tuple[str, object]]) -> None:
    seen: dict[str, object] = {}
    for name, value in pairs:
        if seen.setdefault(name, value) != value:
            raise ValueError(f"{name!r} is given twice, with different sizes")
