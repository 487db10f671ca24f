"""The limits of a compile on this machine, which the environment may set as it does a server's."""

from __future__ import annotations

import os
from typing import Any

from pydantic import model_validator

from onnxkiln.basics.limits import Limits


class LimitSettings(Limits):
    """Not `BaseSettings`, whose import would add a thirtieth to the compile of a usual model."""

    @model_validator(mode="before")
    @classmethod
    def _with_environment(cls, given: dict[str, Any]) -> dict[str, Any]:
        found = {name: os.environ.get(f"ONNXKILN_{name.upper()}") for name in cls.model_fields}
        return {name: text for name, text in found.items() if text} | given
