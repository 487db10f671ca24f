"""The limits of a compile on this machine, under the names that a server gives them."""

from __future__ import annotations

from pydantic import ByteSize, Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from onnxkiln.basics.limits import Limits


class LimitSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ONNXKILN_", env_ignore_empty=True)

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

    def limits(self) -> Limits:
        return Limits(**{name: int(value) for name, value in self})
