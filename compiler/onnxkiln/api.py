"""`compile` and `check`, as Python programs call them."""

from __future__ import annotations

import os
import platform
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxkiln.basics.files import replacing
from onnxkiln.basics.weights_names import place_for_weights, weights_beside
from onnxkiln.basics.wheel_names import wheel_name
from onnxkiln.diagnostics import CompileError, Diagnostic
from onnxkiln.driver.build import build
from onnxkiln.driver.limit_settings import LimitSettings
from onnxkiln.driver.options import Options
from onnxkiln.driver.request import NEEDS_LINUX, Entry, Request
from onnxkiln.linking.elf import HUGE_PAGE

PathLike = str | os.PathLike[str]
Samples = PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]]


class Artifact:
    """What `compile` made. It lives in a temporary file, as it may be larger than memory."""

    def __init__(self, extension: str) -> None:
        folder = tempfile.mkdtemp(prefix="onnxkiln-")
        weakref.finalize(self, _remove_if_ours, folder, os.getpid())
        self._temporary_file = Path(folder, f"model{extension}")
        self.diagnostics: list[Diagnostic] = []
        self.reports: dict[str, Any] = {}

    def save(self, path: PathLike) -> Path:
        """Writes it to `path`, and returns that. A library that is loaded from there keeps working.

        A wheel may be given a folder, and gets the name there that pip needs. Separate weights go
        beside their library, with the extension .safetensors.
        """
        path = Path(path)
        if self._temporary_file.suffix == ".whl" and path.is_dir():
            path /= wheel_name(self._temporary_file)
        files = {self._temporary_file: path}
        if (weights := weights_beside(self._temporary_file)) not in files and weights.exists():
            files[weights] = place_for_weights(path)
        with ExitStack() as stack:  # neither takes its place unless both are written
            for file, place in files.items():
                scratch = stack.enter_context(replacing(place))
                with open(file, "rb") as source, open(scratch, "wb") as copy:
                    shutil.copyfileobj(source, copy, HUGE_PAGE)  # to be mapped in huge pages
        return path


def compile(
    model: Any,
    *,
    data: Mapping[str, PathLike] | None = None,
    functions: Any = None,
    inputs: Samples | None = None,
    plan: PathLike | Mapping[str, Any] | None = None,
    library: PathLike | Artifact | None = None,
    **options: Any,
) -> Artifact:
    """Compiles a model given as a path, bytes or an `onnx.ModelProto`.

    A list of paths gives a library with an entry for each file's stem. A dict names the entries.

    `data` maps external-data locations to files, where they do not lie beside the model.
    `functions` is a library of ONNX functions, or a list of them. `inputs` serves `verify`,
    `profile` and `precision="auto"`: arrays by name, a list of such samples, or their file or
    folder. `plan` has a precision for each node, as a dict or a JSON file. `library` is the one
    that `emit="weights"` must fit. `options` are the fields of `Options`, and limits such as
    `max_nodes`.

    Raises CompileError for a model that cannot be compiled or fails `verify`, and ValueError for a
    wrong option.
    """
    if platform.system() != "Linux":
        raise NotImplementedError(f"{NEEDS_LINUX}: use `onnxkiln compile --server URL`")
    request = _request(model, data, functions, inputs, plan, options)
    if library is not None:
        if request.options.emit != "weights":
            raise ValueError('`library` is for `emit="weights"`')
        file = library._temporary_file if isinstance(library, Artifact) else Path(library)
        request = replace(request, library=file)
    artifact = Artifact(request.options.extension)
    outcome = build(request, artifact._temporary_file)
    if outcome.failed:
        raise CompileError(outcome.diagnostics, outcome.reports)
    artifact.diagnostics, artifact.reports = outcome.diagnostics, outcome.reports
    return artifact


def check(
    model: Any,
    *,
    data: Mapping[str, PathLike] | None = None,
    functions: Any = None,
    **options: Any,
) -> list[Diagnostic]:
    """The model's diagnostics, errors included, without generating code."""
    request = _request(model, data, functions, None, None, options)
    if request.options.verify:
        raise ValueError("`check` generates no code, so it cannot `verify`: use `compile`")
    return build(request, None).diagnostics


def _request(
    model: Any,
    data: Mapping[str, PathLike] | None,
    functions: Any,
    inputs: Samples | None,
    plan: PathLike | Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> Request:
    if not isinstance(functions, list | tuple):
        functions = [] if functions is None else [functions]
    libraries: Sequence[Any] = [_source(library) for library in functions]
    files = None if data is None else {location: Path(file) for location, file in data.items()}
    limits = {name: value for name, value in options.items() if name in LimitSettings.model_fields}
    chosen = Options(**{name: value for name, value in options.items() if name not in limits})
    entries = _entries(model)
    return Request(
        entries[0].model if entries else _source(model),
        chosen,
        files,
        libraries,
        _source(inputs),
        plan=_source(plan),
        entries=entries,
        limits=LimitSettings(**limits),
    )


def _entries(model: Any) -> list[Entry]:
    if not isinstance(model, Mapping | list | tuple):
        return []
    if not model:
        raise ValueError("there is no model to compile")
    if isinstance(model, Mapping):
        sources = {str(name): _source(each) for name, each in model.items()}
        return [Entry(n, str(s) if isinstance(s, Path) else n, s) for n, s in sources.items()]
    if not all(isinstance(each, str | os.PathLike) for each in model):
        raise ValueError("models without files need names for their entries: give a dict of them")
    return [Entry.of_file(os.fspath(each), Path(each)) for each in model]


def _source(source: Any) -> Any:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    return bytes(source) if isinstance(source, bytearray | memoryview) else source


def _remove_if_ours(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's file alone
        shutil.rmtree(folder, ignore_errors=True)
