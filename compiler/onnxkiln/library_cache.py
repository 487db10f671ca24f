"""The libraries that sessions have compiled, kept so that each model is compiled once.

An entry is a folder, named by the model, the options and the compiler. Its index lists the model's
external data, which only the compiler can find, and its libraries are named by that data's content.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from onnxkiln.basics.files import replacing
from onnxkiln.driver.fingerprint import compiler_version
from onnxkiln.driver.options import Options
from onnxkiln.linking.toolchain import cache_folder
from onnxkiln.runtime.loader import Model, RunError, load
from onnxkiln.target import resolve_target

_INDEX = "external-data.json"
_KEPT_SECONDS = 30 * 24 * 3600
_NOT_FOR_SESSIONS = ("emit", "verify", "tolerance", "profile", "inputs", "elide")


def load_compiled(model: Any, threads: int | None, options: Mapping[str, Any]) -> Model:
    """`model` and `options` are those of `onnxkiln.compile`. The target defaults to `host`."""
    if unfit := options.keys() & _NOT_FOR_SESSIONS:
        raise ValueError(f"`{min(unfit)}` is for `onnxkiln.compile`, and not for a session")
    entry = _Entry(model, {"target": "host", **options})
    if found := entry.find(threads):
        return found
    with _locked(entry.folder):  # so that workers which start together compile it once
        return entry.find(threads) or entry.make(threads)


class _Entry:
    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        self.model = Path(model) if isinstance(model, str | os.PathLike) else model
        self.options = options
        self.folder = cache_folder() / "models" / self._key()

    def find(self, threads: int | None) -> Model | None:
        try:
            model = load(self._library(json.loads((self.folder / _INDEX).read_text())), threads)
        except (OSError, ValueError, RunError):  # absent or damaged
            return None
        with suppress(OSError):  # a cache may be read-only
            os.utime(self.folder)
        return model

    def make(self, threads: int | None) -> Model:
        from onnxkiln.api import compile
        from onnxkiln.frontend import external_files

        is_beside = isinstance(self.model, Path) and self.options.get("data") is None
        locations = sorted(external_files(self.model)) if is_beside else []
        library = self._library(locations)
        artifact = compile(self.model, **self.options)
        # A file that changed meanwhile must not be kept under the name of its old content.
        if (self._key(), self._library(locations)) == (self.folder.name, library):
            with suppress(OSError):  # the session works without the cache
                _remove_unused(self.folder.parent)
                artifact.save(library)
                with replacing(self.folder / _INDEX) as scratch:
                    scratch.write_text(json.dumps(locations))
                return load(library, threads)
        return load(artifact, threads)

    def _key(self) -> str:
        given = {name: each for name, each in self.options.items() if name in Options.model_fields}
        options = Options(**given)
        data, functions = self.options.get("data") or {}, self.options.get("functions") or []
        if not isinstance(functions, list | tuple):
            functions = [functions]
        others = sorted(self.options.keys() - given.keys())  # so that a wrong one is refused
        cpus = resolve_target(options.target).name
        settings = [compiler_version(), options.model_dump_json(), cpus, others, list(data)]
        return _digest([json.dumps(settings).encode(), self.model, *functions, *data.values()])

    def _library(self, locations: Iterable[str]) -> Path:
        return self.folder / f"{_digest(self.model.parent / each for each in locations)}.so"


def _digest(sources: Iterable[Any]) -> str:
    """Of the contents of files, bytes and ONNX's protos."""
    whole = hashlib.sha256()
    for source in sources:
        if isinstance(source, str | os.PathLike):
            with open(source, "rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        elif isinstance(source, bytes):
            whole.update(hashlib.sha256(source).digest())
        elif hasattr(source, "SerializeToString"):
            whole.update(hashlib.sha256(source.SerializeToString()).digest())
        else:
            raise TypeError(f"a model is a path or bytes, and not a {type(source).__name__}")
    return whole.hexdigest()[:32]


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with ExitStack() as cleanup:
        with suppress(OSError, ImportError):  # where nothing can be stored, or compiled
            import fcntl

            folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(cleanup.enter_context(open(folder / "lock", "w")), fcntl.LOCK_EX)
        yield


def _remove_unused(entries: Path) -> None:
    for folder in entries.iterdir():
        with suppress(OSError):
            if folder.stat().st_mtime < time.time() - _KEPT_SECONDS:
                shutil.rmtree(folder)
