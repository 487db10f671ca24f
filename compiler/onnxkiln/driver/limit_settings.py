"""The limits of a compile on this machine, which the environment may set as it does a server's."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from onnxkiln.basics.limits import Limits, limits_in_environment


class LimitSettings(BaseModel, Limits):
    """Not `BaseSettings`, whose import would add a thirtieth to the compile of a usual model."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _with_environment(cls, given: dict[str, Any]) -> dict[str, Any]:
        return limits_in_environment() | given
