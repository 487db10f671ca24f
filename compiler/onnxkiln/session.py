"""`InferenceSession`, which stands in for ONNX Runtime's."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxkiln.runtime.loader import Model, Port, RunError, _load_copy, load

_PROVIDER = "CPUExecutionProvider"
_IGNORED_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
# How ELF, PE, Mach-O, WebAssembly and zip files begin. No model does.
_COMPILED = (b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe", b"\0asm", b"PK\3\4")
_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}
_KINDS = {
    "tensor": "{}",
    "sequence": "seq({})",
    "optional": "optional({})",
    "optional_sequence": "optional(seq({}))",
}


class SessionOptions:
    """Takes any of ONNX Runtime's settings. Only `intra_op_num_threads` has an effect."""

    intra_op_num_threads = 0
    inter_op_num_threads = 0

    def add_session_config_entry(self, key: str, value: str) -> None:
        """They tune ONNX Runtime's own allocator, optimiser and pool."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str  # such as tensor(float)
    shape: list[int | str | None]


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
    """Runs a model, which is compiled once into a cache, or a library, bundle, wheel or Artifact.

    `providers` are accepted, and the CPU runs it whatever they say. Further keywords are those of
    `onnxkiln.compile`.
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
        threads = max(self._options.intra_op_num_threads, 0) or None
        options = {name: each for name, each in options.items() if name not in _IGNORED_KEYWORDS}
        self._model = model = _open(path_or_bytes, threads, options)
        self._positions = {port.name: i for i, port in enumerate(model.outputs)}
        self._required = {p.name for p in model.inputs if not p.kind.startswith("optional")}
        maps = (port["name"] for port in model._info["outputs"] if port.get("is_map"))
        self._map_keys = {name: model.labels[name] for name in maps}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The outputs that are named, or with None all of them."""
        try:
            outputs = self._model.run(input_feed)
        except RunError as error:
            if isinstance(input_feed, Mapping) and not self._required <= input_feed.keys():
                raise _WrongNames(str(error)) from None
            raise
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

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(port, None) for port in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(port, self._map_keys.get(port.name)) for port in self._model.outputs]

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


def _open(source: Any, threads: int | None, options: Mapping[str, Any]) -> Model:
    if isinstance(source, bytearray | memoryview):
        source = bytes(source)
    if not _is_compiled(source):
        from onnxkiln.library_cache import load_compiled  # a library needs only NumPy

        return load_compiled(source, threads, options)
    if options:
        raise ValueError(f"`{min(options)}` is for compiling, and this is compiled already")
    if isinstance(source, bytes):
        return _load_copy("the library", source, threads)
    return load(source, threads)


def _is_compiled(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            source = file.read(4)
    if isinstance(source, bytes):
        return source.startswith(_COMPILED)
    return hasattr(source, "_temporary_file")


def _as_maps(name: str, keys: Sequence[int | str], scores: Any) -> list[dict[Any, float]]:
    if scores.shape[-1] != len(keys):
        raise RunError(f"output {name!r} has {scores.shape[-1]} scores for {len(keys)} labels")
    return [dict(zip(keys, row, strict=True)) for row in scores.reshape(-1, len(keys)).tolist()]


def _describe(port: Port, map_keys: Sequence[int | str] | None) -> NodeArg:
    tensor = f"tensor({_type_name(port.dtype)})"
    if map_keys:
        key = "string" if isinstance(map_keys[0], str) else "int64"
        return NodeArg(port.name, f"seq(map({key},{tensor}))", [])
    dims = port.dims or () if port.kind in ("tensor", "optional") else ()
    shape = [None if str(size).startswith("?") else size for size in dims]
    return NodeArg(port.name, _KINDS[port.kind].format(tensor), shape)


def _type_name(dtype: np.dtype[Any]) -> str:
    return _TYPE_NAMES.get(dtype.name, dtype.name.replace("_", ""))
