"""`InferenceSession`, which stands in for ONNX Runtime's."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxkiln.basics.outline import Outline, Size
from onnxkiln.runtime.loader import Model, Port, RunError, load
from onnxkiln.session_options import (
    SessionOptions,
    is_onnx_runtimes,
    load_with_options,
    refuse_adapters,
    threads_of,
)

_PROVIDER = "CPUExecutionProvider"
_ONNX_RUNTIMES_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}
_LIBRARY_SUFFIXES = (".so", ".dll", ".dylib")
# How ELF, PE, Mach-O, WebAssembly and zip files begin. No model does.
_COMPILED = (b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\0asm", b"PK\3\4")
_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}
_KINDS = {
    "tensor": "{}",
    "sequence": "seq({})",
    "optional": "optional({})",
    "optional_sequence": "optional(seq({}))",
}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str  # such as tensor(float)
    shape: list[Size]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class _WrongNames(RunError, ValueError):
    """Programs written for ONNX Runtime catch a ValueError for these."""


class InferenceSession:
    """Runs a model, which is compiled once into a cache, or a library, a `Model` or an `Artifact`.

    `providers` are accepted, and the CPU runs it whatever they say. Further keywords are those of
    `onnxkiln.compile`, with `server` and `token`.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Any] | None = None,
        **options: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self._outline = Outline()
        self._model = model = self._open(path_or_bytes, _ours(options))
        self._positions = {port.name: i for i, port in enumerate(model.outputs)}
        self._required = {p.name for p in model.inputs if not p.kind.startswith("optional")}
        maps = (port["name"] for port in model._info["outputs"] if port.get("is_map"))
        self._map_keys = {name: model.labels[name] for name in maps}
        self._sizes = self._outline.reported_sizes(model._info["inputs"], model._info["outputs"])
        self._converts_inputs = False  # until a run has needed that, as it takes time

    def _open(self, source: Any, options: Mapping[str, Any]) -> Model:
        source = bytes(source) if isinstance(source, bytearray | memoryview) else source
        if not _is_library(source):
            from onnxkiln.library_cache import Source  # a library needs only NumPy

            _refuse_native_code(source)
            source = Source(source, options)
            self._outline = source.outline
            return load_with_options(source, self._options).model
        if options:
            raise ValueError(f"`{min(options)}` is for compiling, and this is compiled already")
        if isinstance(self._options, SessionOptions) and self._options._weights:
            raise ValueError("`add_initializer` needs the model, and this is compiled already")
        return source if isinstance(source, Model) else load(source, threads_of(self._options))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The outputs that are named, or with None all of them."""
        if run_options is None:
            outputs = self._run(input_feed)
        else:
            self._check_run_options(run_options)
            with self._model._cancelled_when(lambda: bool(run_options.terminate)):
                outputs = self._run(input_feed)
        for name, keys in self._map_keys.items():
            if not output_names or name in output_names:
                position = self._positions[name]
                outputs[position] = _as_maps(name, keys, outputs[position])
        if not output_names:
            return outputs
        try:
            return [outputs[self._positions[name]] for name in output_names]
        except KeyError as error:
            known = ", ".join(map(repr, self._positions))
            raise _WrongNames(f"the model has no output {error}; its outputs: {known}") from None

    def _run(self, feeds: Mapping[str, Any]) -> list[Any]:
        if self._converts_inputs:
            feeds = {**feeds, **self._conversions(feeds)}
        try:
            return self._model.run(feeds)
        except RunError as error:
            if not isinstance(feeds, Mapping):
                raise
            if not self._required <= feeds.keys():
                raise _WrongNames(str(error)) from None
            if not str(error).startswith("input ") or not self._conversions(feeds):
                raise
        self._converts_inputs = True
        return self._model.run({**feeds, **self._conversions(feeds)})

    def _conversions(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """New values for those inputs that ONNX Runtime takes, and `Model.run` does not."""
        given = [
            port for port in self._model.inputs if port.kind == "tensor" and port.name in feeds
        ]
        converted = {port.name: _as_onnx_runtime_reads(port, feeds[port.name]) for port in given}
        return {name: x for name, x in converted.items() if x is not feeds[name]}

    def _check_run_options(self, options: Any) -> None:
        if options.terminate:
            raise RunError("the run was cancelled: `terminate` is set")
        if self._outline.overridable and is_onnx_runtimes(options):
            refuse_adapters(options)

    def get_inputs(self) -> list[NodeArg]:
        return [self._describe(port, None) for port in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self._describe(port, self._map_keys.get(port.name)) for port in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none, as weights are compiled in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        source = self._model.source
        texts = ("producer", "name", "domain", "description", "graph_description")
        producer, name, domain, about, about_graph = (source.get(each, "") for each in texts)
        version, metadata = source.get("version", 0), dict(self._model.metadata)
        return ModelMetadata(producer, name, domain, about, about_graph, version, metadata)

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """The CPU runs it whatever they say."""

    def disable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back on."""

    def _describe(self, port: Port, map_keys: Sequence[int | str] | None) -> NodeArg:
        tensor = f"tensor({_type_name(port.dtype)})"
        if map_keys:
            key = "string" if isinstance(map_keys[0], str) else "int64"
            return NodeArg(port.name, f"seq(map({key},{tensor}))", [])
        sizes = self._sizes[port.name] if port.kind in ("tensor", "optional") else None
        return NodeArg(port.name, _KINDS[port.kind].format(tensor), list(sizes or ()))


def _ours(keywords: Mapping[str, Any]) -> dict[str, Any]:
    if keywords.keys() <= _ONNX_RUNTIMES_KEYWORDS:
        return {}
    from onnxkiln.keywords import compile_keywords

    return compile_keywords(keywords, also=("server", "token"))


def _is_library(source: Any) -> bool:
    """By the caller's word and never by content, as people open models that they downloaded."""
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source).lower().endswith(_LIBRARY_SUFFIXES)
    return isinstance(source, Model) or hasattr(source, "_temporary_file")


def _refuse_native_code(source: Any) -> None:
    from onnxkiln.diagnostics import CompileError, Diagnostic

    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            source = file.read(4)
    if isinstance(source, bytes) and source.startswith(_COMPILED):
        message = "the file is not an ONNX model: it is a library or a zip file, and a session "
        message += "runs native code only from a path that ends in .so, .dll or .dylib"
        help = "if you trust it, give `onnxkiln.load(path)` to the session"
        raise CompileError([Diagnostic("error", "unreadable-model", message, help=help)])


def _as_onnx_runtime_reads(port: Port, value: Any) -> Any:
    if type(value).__name__ == "OrtValue":
        value = value.numpy()
    if isinstance(value, list):
        with suppress(ValueError, TypeError, OverflowError):  # the model then says what is wrong
            value = np.array(value, port.dtype)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == port.dtype == object and not all(
        isinstance(x, str | bytes) for x in value.flat
    ):
        texts = (x if isinstance(x, str | bytes) else str(x) for x in value.flat)
        value = np.fromiter(texts, object, value.size).reshape(value.shape)
    return value.reshape(()) if port.dims == () and value.ndim and value.size == 1 else value


def _as_maps(name: str, keys: Sequence[int | str], scores: Any) -> list[dict[Any, float]]:
    if scores.shape[-1] != len(keys):
        raise RunError(f"output {name!r} has {scores.shape[-1]} scores for {len(keys)} labels")
    return [dict(zip(keys, row, strict=True)) for row in scores.reshape(-1, len(keys)).tolist()]


def _type_name(dtype: np.dtype[Any]) -> str:
    return _TYPE_NAMES.get(dtype.name, dtype.name.replace("_", ""))
