"""How large a model may be."""

from __future__ import annotations

from pydantic import BaseModel, ByteSize, ConfigDict, Field

from onnxkiln.diagnostics import CompileError, Diagnostic, Location


def advice_to_raise(setting: str) -> str:
    flag = f"--{setting.replace('_', '-')}"
    return f"raise the `{setting}` setting: {flag} or ONNXKILN_{setting.upper()}, where it compiles"


class Limits(BaseModel):
    """The server's settings and the command line's flags inherit these fields."""

    model_config = ConfigDict(frozen=True)

    max_nodes: int = Field(default=1_000_000, ge=1, description="The nodes in a model.")
    max_nesting: int = Field(
        default=30, ge=1, description="Subgraphs and calls inside one another."
    )
    max_unpacked_bytes: ByteSize = Field(
        default=ByteSize(2 << 30),
        description="The size of a compressed model or a sparse tensor, unpacked.",
    )
    max_inlined_nodes: int = Field(
        default=1_000_000, ge=1, description="The nodes that function calls and loops expand to."
    )
    max_folded_elements: int = Field(
        default=1 << 30,
        ge=0,
        description="The elements that one pass may add by folding large constants.",
    )

    def enforce(self, setting: str, amount: int, what: str, loc: Location | None = None) -> None:
        if amount > (limit := getattr(self, setting)):
            message = f"{what} exceeds the limit of {limit:,}"
            help = advice_to_raise(setting)
            error = Diagnostic("error", "limit-exceeded", message, loc or Location(), help=help)
            raise CompileError([error])
