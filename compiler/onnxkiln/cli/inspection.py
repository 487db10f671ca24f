"""What the command line asks about a model, apart from compiling it."""

from __future__ import annotations

from onnxkiln import frontend, ir
from onnxkiln.diagnostics.model import valid_text
from onnxkiln.driver.request import Request
from onnxkiln.frontend.infer.inputs_outputs import port_names
from onnxkiln.symbolic import Size, Symbol


def source_texts(request: Request) -> dict[str, str]:
    """By file name, the text that diagnostics point into, for a request made of paths."""
    texts = {
        str(path): frontend.source_text(path, request.limits)
        for path in (request.model, *request.functions)
    }
    return {valid_text(name): text for name, text in texts.items() if text is not None}


def declared_inputs(request: Request) -> dict[str, tuple[int | str | None, ...] | None]:
    """Each input's sizes, as the `shape` option spells them; None where it has no rank."""
    main = _read(request).entries[0]
    arguments = main.body.args
    return {
        name: tuple(map(_spell, value.type.shape))
        if isinstance(value.type, ir.TensorType)
        else None
        for name, value in zip(port_names(main, "input", len(arguments)), arguments, strict=True)
    }


def _read(request: Request) -> ir.Module:
    return frontend.read_model(
        request.model, data=request.data, functions=request.functions, limits=request.limits
    )


def _spell(size: Size) -> int | str | None:
    if isinstance(size, int):
        return size
    return size.atom.name if isinstance(size.atom, Symbol) else None
