"""What the command line asks about a model, apart from compiling it."""

from __future__ import annotations

from pathlib import Path

from onnxkiln import frontend, ir
from onnxkiln.cli.exits import CommandError
from onnxkiln.diagnostics.model import valid_text
from onnxkiln.driver.request import Request
from onnxkiln.frontend.infer.inputs_outputs import port_names
from onnxkiln.symbolic import Size, Symbol


def model_files(request: Request) -> list[Path]:
    return [each.model for each in request.entries] or [request.model]


def data_files(request: Request) -> dict[str, Path]:
    """The external data that lies beside the models, by its location."""
    found: dict[str, Path] = {}
    for model in model_files(request):
        for location, path in frontend.external_files(model, request.limits).items():
            if not path.samefile(other := found.setdefault(location, path)):
                raise CommandError(f"{other} and {path} are both the external data {location!r}")
    return found


def source_texts(request: Request) -> dict[str, str]:
    """By file name, the text that diagnostics point into, for a request made of paths."""
    texts = {
        str(path): frontend.source_text(path, request.limits)
        for path in (*model_files(request), *request.functions)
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
