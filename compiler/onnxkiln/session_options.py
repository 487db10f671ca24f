"""The settings of a session. Those that replace initializers or fix sizes shape its library."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxkiln.basics.outline import UNTOUCHED_DATA, UNTOUCHED_SHAPE, Outline, Size
from onnxkiln.basics.plain_sessions import plain_session
from onnxkiln.runtime.loader import RunError

if TYPE_CHECKING:
    from onnxkiln.library_cache import Compiled, Source

_DATA_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
_UNNAMED = (None, "?", "None", "-1")

Weights = dict[str, np.ndarray]
Shapes = Mapping[str, Sequence[Size]]


class SessionOptions:
    """Takes ONNX Runtime's settings. The attributes but `intra_op_num_threads` have no effect."""

    intra_op_num_threads = 0
    inter_op_num_threads = 0

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}
        self._weights: Weights = {}
        self._sizes_by_name: dict[str, int] = {}
        self._sizes_by_denotation: dict[str, int] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        """They tune ONNX Runtime's own allocator, optimiser and pool."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry {key!r}")
        return self._entries[key]

    def add_initializer(self, name: str, value: Any) -> None:
        """`value`, an array or an OrtValue, takes the place of the model's own."""
        if name in self._weights:
            raise ValueError(f"the initializer {name!r} is given twice")
        self._weights[name] = np.asarray(value.numpy() if hasattr(value, "numpy") else value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = size

    def _overrides(self, outline: Outline) -> tuple[Weights, Shapes]:
        def size_of(size: Size, denotation: str) -> Size:
            by_name = self._sizes_by_name.get(size, size) if isinstance(size, str) else size
            fixed = self._sizes_by_denotation.get(denotation.lower(), by_name)
            if isinstance(by_name, int) and fixed != by_name:
                raise ValueError(f"the size of {denotation} cannot be both {fixed} and {by_name}")
            return fixed

        shapes = {
            name: list(map(size_of, outline.sizes[name], denotations))
            for name, denotations in outline.denotations.items()
        }
        return {name: x for name, x in self._weights.items() if name in outline.weights}, shapes


class RunOptions:
    """Takes ONNX Runtime's settings. Setting `terminate`, from any thread, ends the runs."""

    terminate = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        """They tune ONNX Runtime's own allocator and its GPUs."""


def threads_of(options: Any) -> int | None:
    return max(getattr(options, "intra_op_num_threads", 0), 0) or None


def config_entry(options: Any, key: str) -> str | None:
    with suppress(RuntimeError, AttributeError):
        return str(options.get_session_config_entry(key))
    return None


def load_with_options(source: Source, options: Any) -> Compiled:
    """`options` are ours, ONNX Runtime's, or None. Raises ValueError if we cannot obey them."""
    outline = source.outline
    if outline.data_files and config_entry(options, _DATA_FOLDER_ENTRY):
        raise ValueError(f"`{_DATA_FOLDER_ENTRY}` is not supported; give the files as `data`")
    weights: Weights = {}
    shapes: Shapes = {}
    if isinstance(options, SessionOptions):
        weights, shapes = options._overrides(outline)
    elif is_onnx_runtimes(options):
        weights, shapes = _ask_onnx_runtime(source, options)
    _fix_sizes(source, shapes)
    return source.load(threads_of(options), weights)


def is_onnx_runtimes(options: object) -> bool:
    return any(each.__module__.startswith("onnxruntime") for each in type(options).__mro__)


def refuse_adapters(run_options: Any) -> None:
    """A LoRA adapter feeds initializers. It cannot be seen, but a model with none refuses it."""
    try:
        _empty_session().run(None, {}, run_options)
    except Exception as error:
        raise RunError(
            f"the run's options cannot be honoured, as weights are compiled in: {error}"
        ) from None


@cache
def _empty_session() -> Any:
    from onnxkiln.frontend.probe_model import probe_model

    return plain_session(probe_model(Outline()))


def _fix_sizes(source: Source, shapes: Shapes) -> None:
    """Adds them to the options of the compile, which refuses any that contradict its own."""
    from onnxkiln.driver.options import Options

    dim, shape = {}, {}
    for name, sizes in shapes.items():
        for declared, size in zip(source.outline.sizes[name], sizes, strict=True):
            if isinstance(size, int) and declared in _UNNAMED:
                shape[name] = sizes
            elif isinstance(size, int) and isinstance(declared, str):
                dim[declared] = size
    for key, fixed in (("dim", dim), ("shape", shape)):
        if fixed:
            both = (
                Options.model_validate({key: each}) for each in (source.options.get(key), fixed)
            )
            source.options[key] = [text for each in both for text in getattr(each, key)]


def _ask_onnx_runtime(source: Source, options: Any) -> tuple[Weights, Shapes]:
    """Its options cannot be read, so this runs a model that consists of what they can replace."""
    outline = source.outline
    with _probe_file(source) as probe, _writing_no_files(options):
        try:
            session = plain_session(probe, options)
            binding = session.io_binding()  # which needs no inputs
            for each in session.get_outputs():
                binding.bind_output(each.name)
            session.run_with_iobinding(binding)
            values = [np.array(each) for each in binding.copy_outputs_to_cpu()]
        except Exception as error:  # its exceptions have no base of their own
            advice = "for `add_external_initializers`, use `onnxkiln.SessionOptions`"
            raise ValueError(
                f"the session's options cannot be honoured ({error}); {advice}"
            ) from None
    for location, start in zip(outline.data_files, values[len(outline.weights) :], strict=False):
        if start.tobytes() != UNTOUCHED_DATA:
            raise ValueError(f"the options hold the file {location!r} in memory; give it as `data`")
    weights = zip(outline.weights, values, strict=False)
    return (
        {name: array for name, array in weights if array.shape != UNTOUCHED_SHAPE},
        {each.name: each.shape for each in session.get_inputs()},
    )


@contextmanager
def _probe_file(source: Source) -> Iterator[bytes | str]:
    if not source.outline.data_files:
        yield source.probe
        return
    with tempfile.TemporaryDirectory(prefix="onnxkiln-") as name:
        folder = Path(name).resolve()
        for location in source.outline.data_files:
            if not (path := (folder / location).resolve()).is_relative_to(folder):
                raise ValueError(f"external data {location!r} leads out of the model's folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(UNTOUCHED_DATA)
        (probe := folder / "onnxkiln-probe.onnx").write_bytes(source.probe)
        yield str(probe)


@contextmanager
def _writing_no_files(options: Any) -> Iterator[None]:
    before = options.optimized_model_filepath, options.enable_profiling
    options.optimized_model_filepath, options.enable_profiling = "", False
    try:
        yield
    finally:
        options.optimized_model_filepath, options.enable_profiling = before
