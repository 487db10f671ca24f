"""How large a model may be."""

import os
from collections.abc import Callable
from typing import Annotated

from onnxkiln.basics.declared import Declared, declare
from onnxkiln.diagnostics import CompileError, Diagnostic, Location


def advice_to_raise(setting: str) -> str:
    flag = f"--{setting.replace('_', '-')}"
    return f"raise the `{setting}` setting: {flag} or ONNXKILN_{setting.upper()}, where it compiles"


class _WithUnits:
    """Lets a user write 2GiB."""

    @staticmethod
    def __get_pydantic_core_schema__(_: type, generate: Callable[[type], object]) -> object:
        from pydantic import ByteSize

        return generate(ByteSize)


class Limits(Declared):
    """The server's settings and the command line's flags inherit these fields."""

    max_nodes: int = declare(1_000_000, "The nodes in a model.", ge=1)
    max_nesting: int = declare(30, "Subgraphs and calls inside one another.", ge=1)
    max_unpacked_bytes: Annotated[int, _WithUnits] = declare(
        2 << 30, "The size of a compressed model or a sparse tensor, unpacked."
    )
    max_inlined_nodes: int = declare(
        1_000_000, "The nodes that function calls and loops expand to.", ge=1
    )
    max_folded_elements: int = declare(
        1 << 30, "The elements that one pass may add by folding large constants.", ge=0
    )

    def enforce(self, setting: str, amount: int, what: str, loc: Location | None = None) -> None:
        if amount > (limit := getattr(self, setting)):
            message = f"{what} exceeds the limit of {limit:,}"
            help = advice_to_raise(setting)
            error = Diagnostic("error", "limit-exceeded", message, loc or Location(), help=help)
            raise CompileError([error])


def limits_in_environment() -> dict[str, str]:
    found = {name: os.environ.get(f"ONNXKILN_{name.upper()}") for name in Limits.declarations()}
    return {name: text for name, text in found.items() if text}
