"""Reads a model, in any of its forms, together with its function libraries."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from google.protobuf.message import EncodeError
from onnx import FunctionProto, ModelProto

from onnxkiln.basics.limits import Limits
from onnxkiln.diagnostics import CompileError, Location, ModelError
from onnxkiln.diagnostics.model import valid_text
from onnxkiln.diagnostics.report import IMPORTED_DUMP
from onnxkiln.frontend.mlir import reading as mlir
from onnxkiln.frontend.read import formats, parsing
from onnxkiln.frontend.read.importing import Importer
from onnxkiln.frontend.read.tensors import TensorReader
from onnxkiln.ir import Function, Module, line_numbers, print_module
from onnxkiln.ir.onnx_types import ONNX_STAGES

Source: TypeAlias = Path | bytes | ModelProto
Library: TypeAlias = Source | FunctionProto
_Opened: TypeAlias = tuple[memoryview, Callable[[], str | None]]  # the content, and its SHA-256

_COPY_OF = "kiln.library"
_LEAST_WORTH_A_THREAD = 1 << 20
_opened_early: dict[Path, _Opened] = {}


def open_early(model: Path, limits: Limits) -> None:
    """For the next read of it, as hashing a large model takes longer than reading it."""
    if model.is_file() and model.stat().st_size >= _LEAST_WORTH_A_THREAD:
        with suppress(ModelError, CompileError):  # which that read reports
            _opened_early[model] = _open(model, limits, hashes=True)


def read_model(
    source: Source,
    *,
    name: str | None = None,
    data: Mapping[str, Path] | None = None,
    functions: Sequence[Library | tuple[str, Library]] = (),
    limits: Limits | None = None,
    used_data: set[Path] | None = None,
) -> Module:
    """Raises CompileError for a file that cannot be read. Faults in nodes wait for `elaborate`.

    `name` is the file name that locations show; a library's comes paired with it. External data
    is looked up in `data`, or beside the model if there is no `data`. The files that had some
    are added to `used_data`.
    """
    limits = limits or Limits()
    beside = source if isinstance(source, Path) and data is None else None
    tensors = TensorReader(data or {}, beside, limits)
    module = _read(source, name or _name_of(source, "model"), tensors, limits, is_library=False)
    if used_data is not None:
        used_data.update(tensors.paths.values())
    if module.attrs["kiln.stage"] not in ONNX_STAGES:
        return module
    defined: dict[str, Function] = {}
    for position, each in enumerate(functions, 1):
        file, library = each if isinstance(each, tuple) else (f"functions-{position}", each)
        file = file if isinstance(each, tuple) else _name_of(library, file)
        library = ModelProto(functions=[library]) if isinstance(library, FunctionProto) else library
        read = _read(library, file, TensorReader({}, None, limits), limits, is_library=True)
        for function in (each for each in read.functions if "onnx.name" in each.attrs):
            defined.setdefault(function.name, function)
    _add_functions(module, list(defined.values()))
    _point_into_dump(module)
    return module


def source_text(source: Path | bytes, limits: Limits | None = None) -> str | None:
    """The text that the lines of a model's locations point into; None for a binary model."""
    with suppress(ModelError, CompileError):
        return formats.decode(formats.load(source, limits or Limits()))
    return None


def is_mlir(source: Path, limits: Limits) -> bool:
    """Of a model that can be read."""
    text = source_text(source, limits)
    return text is not None and formats.syntax_of(text) == "mlir"


def external_files(model: Path, limits: Limits | None = None) -> dict[str, Path]:
    """The files beside `model` that compiling it would read, by their locations."""
    limits = limits or Limits()
    tensors = TensorReader({}, model, limits)
    with suppress(CompileError):
        _read(model, model.name, tensors, limits, is_library=False, hashes=False)
    return tensors.paths


def _read(
    source: Source,
    file: str,
    tensors: TensorReader,
    limits: Limits,
    *,
    is_library: bool,
    hashes: bool = True,
) -> Module:
    if isinstance(source, ModelProto):
        return Importer(limits, tensors).model(source, lambda: _proto_digest(source))
    with _reading(file := valid_text(file)):
        early = _opened_early.pop(source, None) if isinstance(source, Path) else None
        content, sha256 = early or _open(source, limits, hashes=hashes)
        if (text := formats.decode(content)) is None:
            tensors.add_own_bytes(content)
            model = parsing.parse_binary(content, is_library=is_library)
            return Importer(limits, tensors).model(model, sha256)
        syntax = formats.syntax_of(text)
        text = formats.without_stray_bytes(text, syntax, file)
        if syntax == "mlir":
            return _with_valid_names(_within_limits(mlir.read_mlir(text, file), limits))
        model, places = parsing.parse_text(text, syntax, file, limits, is_library=is_library)
        digest = hashlib.sha256(text.encode()).hexdigest  # however its lines ended
        return Importer(limits, tensors, places).model(model, digest)


def _open(source: Path | bytes, limits: Limits, *, hashes: bool) -> _Opened:
    content = formats.load(source, limits)

    def sha256() -> str | None:
        return hashlib.sha256(content).hexdigest() if hashes else None

    if not hashes or len(content) < _LEAST_WORTH_A_THREAD:
        return content, sha256
    pool = ThreadPoolExecutor(1)
    hashing = pool.submit(sha256)
    pool.shutdown(wait=False)
    return content, hashing.result


def _proto_digest(model: ModelProto) -> str | None:
    """That of the file which `onnx.save` would write. No file holds a model of over 2 GiB."""
    try:
        return hashlib.sha256(model.SerializeToString()).hexdigest()
    except (EncodeError, ValueError):
        return None


@contextmanager
def _reading(file: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise CompileError([error.at(Location(file=file))]) from None


def _within_limits(module: Module, limits: Limits) -> Module:
    if module.attrs["kiln.stage"] in ONNX_STAGES:
        count = sum(1 for function in module.functions for _ in function.body.walk())
        limits.enforce("max_nodes", count, "the number of nodes")
    return module


def _with_valid_names(module: Module) -> Module:
    """MLIR's escapes can spell any bytes. Nodes' names are cleaned as locations are parsed."""
    for function in module.functions:
        for key in function.attrs.keys() & {"input_names", "output_names"}:
            if isinstance(names := function.attrs[key], tuple):
                function.attrs[key] = tuple(
                    valid_text(n) if isinstance(n, str) else n for n in names
                )
    return module


def _name_of(source: Library, otherwise: str) -> str:
    return str(source) if isinstance(source, Path) else otherwise


def _add_functions(module: Module, functions: Sequence[Function]) -> None:
    """The model's own definitions stay. A dump also holds copies of the libraries' functions, and
    such a copy stays only while its library has not changed it."""
    present = {function.name: position for position, function in enumerate(module.functions)}
    for function in functions:
        function.attrs.pop(_COPY_OF, None)
        digest = hashlib.sha256(print_module(Module([function])).encode(errors="replace"))
        mark = function.attrs[_COPY_OF] = digest.hexdigest()[:16]
        if (position := present.get(function.name)) is None:
            module.functions.append(function)
        elif str(module.functions[position].attrs.get(_COPY_OF, mark)) != mark:
            module.functions[position] = function


def _point_into_dump(module: Module) -> None:
    if any(not function.loc.line for function in module.functions):
        for each, (line, column) in line_numbers(module).items():
            if not each.loc.line:
                each.loc = replace(each.loc, file=IMPORTED_DUMP, line=line, column=column)
