"""How large a model may be."""

from __future__ import annotations

from dataclasses import dataclass

from onnxkiln.diagnostics import CompileError, Diagnostic, Location


def advice_to_raise(setting: str) -> str:
    flag = f"--{setting.replace('_', '-')}"
    return f"raise the `{setting}` setting: {flag} or ONNXKILN_{setting.upper()}, where it compiles"


@dataclass(frozen=True)
class Limits:
    """The fields have the names of the settings that a refusal mentions."""

    max_nodes: int = 1_000_000
    max_nesting: int = 30  # subgraphs and function calls inside one another
    max_unpacked_bytes: int = 2 << 30  # of a compressed model, or of its sparse tensors made dense
    max_inlined_nodes: int = 1_000_000  # visits to nodes inside functions and loops
    max_folded_elements: int = 1 << 30  # that one pass adds by folding large constants

    def enforce(self, setting: str, amount: int, what: str, loc: Location | None = None) -> None:
        if amount > (limit := getattr(self, setting)):
            message = f"{what} exceeds the limit of {limit:,}"
            help = advice_to_raise(setting)
            error = Diagnostic("error", "limit-exceeded", message, loc or Location(), help=help)
            raise CompileError([error])
