"""The limits of a compile on this machine, under the names that a server gives them."""

from __future__ import annotations

import os
from typing import Any

from pydantic import BaseModel, ByteSize, Field, model_validator

from onnxkiln.basics.limits import Limits


class LimitSettings(BaseModel):
    """Not `BaseSettings`, whose import would add a thirtieth to the compile of a usual model."""

    max_nodes: int = Field(default=Limits.max_nodes, ge=1, description="The nodes in a model.")
    max_nesting: int = Field(
        default=Limits.max_nesting, ge=1, description="Subgraphs and calls inside one another."
    )
    max_unpacked_bytes: ByteSize = Field(
        default=ByteSize(Limits.max_unpacked_bytes),
        description="The size of a compressed model, unpacked.",
    )
    max_inlined_nodes: int = Field(
        default=Limits.max_inlined_nodes,
        ge=1,
        description="The nodes made by inlining functions and unrolling loops.",
    )
    max_folded_elements: int = Field(
        default=Limits.max_folded_elements,
        ge=0,
        description="The elements that one pass adds by folding large constants.",
    )

    @model_validator(mode="before")
    @classmethod
    def _with_environment(cls, given: dict[str, Any]) -> dict[str, Any]:
        found = {name: os.environ.get(f"ONNXKILN_{name.upper()}") for name in cls.model_fields}
        return {name: text for name, text in found.items() if text} | given

    def limits(self) -> Limits:
        return Limits(**{name: int(value) for name, value in self})
