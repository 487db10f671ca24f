"""What sessions have compiled, kept so that each model is compiled once.

An entry is a folder, named by a hash of all that its files were made from. A model has one with its
outline, and one for each library. The entries that were used longest ago are removed first.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from pydantic import ByteSize, TypeAdapter

from onnxkiln.basics.files import cache_folder, replacing
from onnxkiln.basics.outline import Outline
from onnxkiln.cli.progress import showing_progress
from onnxkiln.diagnostics import CompileError, Diagnostic
from onnxkiln.driver.fingerprint import compiler_version
from onnxkiln.driver.limit_settings import LimitSettings
from onnxkiln.driver.options import Options
from onnxkiln.linking.elf import HUGE_PAGE
from onnxkiln.runtime.loader import Model, RunError, load
from onnxkiln.target import host_platform, resolve_target

if TYPE_CHECKING:
    from onnxkiln.api import Artifact

_SIZE_SETTING, _DEFAULT_SIZE = "ONNXKILN_MODEL_CACHE_BYTES", "10GB"
_KEPT_SECONDS = 30 * 24 * 3600
_OUTLINE, _PROBE, _SMALL_MODEL = "outline.json", "probe.onnx", "model.onnx"


class Compiled(NamedTuple):
    model: Model
    small_model: bytes | None  # which calls it, with `emit=onnxruntime`


class Source:
    """A model, with the keywords of `onnxkiln.compile`, and perhaps `server` and `token`."""

    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        self._model = Path(model) if isinstance(model, str | os.PathLike) else model
        if not (isinstance(self._model, Path | bytes) or hasattr(model, "SerializeToString")):
            raise TypeError(f"a model is a path or bytes, and not a {type(model).__name__}")
        self.options = dict(options)
        limits = {
            name: each for name, each in options.items() if name in LimitSettings.model_fields
        }
        self._limits = LimitSettings(**limits)
        self.name = str(model) if isinstance(self._model, Path) else "the model"
        self._digest = _digest(self._model)
        folder = _entry(self._digest)
        try:
            self.outline = Outline(**json.loads((folder / _OUTLINE).read_text()))
            self.probe = (folder / _PROBE).read_bytes()
            _mark_used(folder)
        except (OSError, ValueError):  # absent or damaged
            self._read_outline(folder)

    def load(self, threads: int | None, weights: Mapping[str, np.ndarray]) -> Compiled:
        """`weights` replace initializers. Without a `target`, a library for the whole
        architecture serves if there is one, and else one is compiled for this CPU."""
        targets = [self.options["target"]] if "target" in self.options else ["host", None]
        made_from = self._made_from(weights)
        folders = [_entry([made_from, resolve_target(each).name]) for each in targets]
        if found := next(filter(None, (self._find(each, threads) for each in folders)), None):
            return found
        with showing_progress(f"onnxkiln: {self.name}", bar=True, lines=False) as progress:
            progress.step("waiting for another process to compile it")
            with _locked(folders[0]):
                if found := self._find(folders[0], threads):
                    return found
                progress.step("compiling it, once")
                artifact = self._compile(targets[0], weights)
                # A file that changed meanwhile must not be kept under the name of its old content.
                is_same = (_digest(self._model), self._made_from(weights)) == (
                    self._digest,
                    made_from,
                )
                if is_same and self._knows_its_files():
                    self._keep(artifact, folders[0])
                if found := self._find(folders[0], threads):
                    return found
        if not self._is_for_onnx_runtime:
            return Compiled(load(artifact, threads), None)
        with zipfile.ZipFile(artifact._temporary_file) as archive:
            return Compiled(load(artifact, threads), archive.read(_SMALL_MODEL))

    def _read_outline(self, folder: Path) -> None:
        from onnxkiln import frontend
        from onnxkiln.driver.stages import STAGES
        from onnxkiln.frontend.probe_model import probe_model

        outline = frontend.read_outline(self._model, self._limits)
        if outline is None:
            stage = frontend.read_model(self._model, limits=self._limits).attrs["kiln.stage"]
            if not STAGES[stage].is_onnx:
                message = f"{self.name} is a `{stage}` dump, whose code can address any memory"
                help = "if you trust it, use `onnxkiln.compile` and `onnxkiln.load`"
                raise CompileError([Diagnostic("error", "unreadable-model", message, help=help)])
        self.outline = outline or Outline()
        self.probe = probe_model(self.outline)
        if _digest(self._model) == self._digest and _largest_size():
            with suppress(OSError):  # a session works without the cache
                folder.mkdir(parents=True, exist_ok=True)
                files = {_PROBE: self.probe, _OUTLINE: json.dumps(asdict(self.outline)).encode()}
                for name, content in files.items():
                    with replacing(folder / name) as scratch:
                        scratch.write_bytes(content)

    @property
    def _is_for_onnx_runtime(self) -> bool:
        return self.options.get("emit") == "onnxruntime"

    def _files_beside(self) -> dict[str, Path]:
        if not isinstance(self._model, Path) or self.options.get("data") is not None:
            return {}
        paths = {each: self._model.parent / each for each in self.outline.data_files}
        return {location: path for location, path in paths.items() if os.path.isfile(path)}

    def _knows_its_files(self) -> bool:
        """The compiler also finds data whose location is spelt oddly, as with backslashes."""
        is_beside = isinstance(self._model, Path) and self.options.get("data") is None
        return not is_beside or len(self._files_beside()) == len(self.outline.data_files)

    def _made_from(self, weights: Mapping[str, np.ndarray]) -> str:
        fields = Options.model_fields.keys() - {"target"}
        options = Options(**{name: each for name, each in self.options.items() if name in fields})
        data = {location: Path(file) for location, file in (self.options.get("data") or {}).items()}
        plan = self.options.get("plan")
        plan = json.dumps(plan).encode() if isinstance(plan, Mapping) else plan
        files = [data, self.options.get("functions"), self.options.get("inputs"), plan]
        settings = f"{options.model_dump_json()} {self.options.get('server')}".encode()
        return _digest([self._digest.encode(), settings, self._files_beside(), weights, *files])

    def _library_name(self) -> str:
        return "model" + (host_platform() or resolve_target(None).platform).extension

    def _find(self, folder: Path, threads: int | None) -> Compiled | None:
        try:
            small_model = (
                (folder / _SMALL_MODEL).read_bytes() if self._is_for_onnx_runtime else None
            )
            model = load(folder / self._library_name(), threads)
        except (OSError, RunError):  # absent or damaged
            return None
        _mark_used(folder)
        is_usable = model.cpu is not None or "target" in self.options
        return Compiled(model, small_model) if is_usable else None

    def _compile(self, target: str | None, weights: Mapping[str, np.ndarray]) -> Artifact:
        from onnxkiln import api, frontend

        model, options = self._model, {**self.options, "target": target}
        if weights:
            model = frontend.with_weights(self._model, weights, self._limits)
            if isinstance(self._model, Path) and options.get("data") is None:
                options["data"] = frontend.external_files(self._model, self._limits)
        server, token = options.pop("server", None), options.pop("token", None)
        if server is None:
            return api.compile(model, **options)
        from onnxkiln.server_compile import compile_on_server

        return compile_on_server(server, token, model, options)

    def _keep(self, artifact: Artifact, folder: Path) -> None:
        with suppress(OSError):
            if not _make_room(folder, artifact._temporary_file.stat().st_size):
                return
            if not self._is_for_onnx_runtime:
                artifact.save(folder / self._library_name())
                return
            with zipfile.ZipFile(artifact._temporary_file) as archive:
                for name in (_SMALL_MODEL, self._library_name()):
                    with replacing(folder / name) as scratch, open(scratch, "wb") as file:
                        shutil.copyfileobj(archive.open(name), file, HUGE_PAGE)


def _entry(key: object) -> Path:
    name = hashlib.sha256(json.dumps([compiler_version(), key]).encode()).hexdigest()[:32]
    return cache_folder() / "models" / name


def _digest(source: Any) -> str:
    """Of the content of a file, a folder, bytes, an array or a proto, or a collection of them."""
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        files = (path for path in sorted(Path(source).rglob("*")) if path.is_file())
        return _digest({str(path.relative_to(source)): path for path in files})
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if isinstance(source, Mapping):
        source = json.dumps({key: _digest_of_value(each) for key, each in source.items()}).encode()
    elif isinstance(source, list | tuple):
        source = json.dumps(list(map(_digest, source))).encode()
    elif hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    return hashlib.sha256(source or b"").hexdigest()


def _digest_of_value(value: Any) -> str:
    if isinstance(value, Path):
        return _digest(value)
    if isinstance(value, list | tuple):
        return _digest(json.dumps(list(map(_digest_of_value, map(np.asarray, value)))).encode())
    array = np.asarray(value)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return _digest([f"{array.dtype}{array.shape}".encode(), content])


def _mark_used(folder: Path) -> None:
    with suppress(OSError):  # a cache may be read-only
        os.utime(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """So that processes which start together compile a model once."""
    from filelock import FileLock

    with ExitStack() as cleanup:
        with suppress(OSError):  # where nothing can be stored
            folder.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(FileLock(folder / "lock"))
        yield


def _largest_size() -> int:
    text = os.environ.get(_SIZE_SETTING) or _DEFAULT_SIZE
    try:
        return TypeAdapter(ByteSize).validate_python(text)
    except ValueError:
        raise ValueError(f"{_SIZE_SETTING} is {text!r}, and not a size such as 500MB") from None


def _make_room(entry: Path, needed: int) -> bool:
    """Removes other entries until `needed` more bytes fit. False if they never could."""
    largest, others = _largest_size(), []
    for folder in entry.parent.iterdir():
        with suppress(OSError):  # another process may be removing it
            size = sum(file.stat().st_size for file in folder.iterdir())
            others.append((folder.stat().st_mtime, size, folder))
    total = needed if needed <= largest else 0
    for used, size, folder in sorted(others, reverse=True):
        total += size
        is_unwanted = (size and total > largest) or used < time.time() - _KEPT_SECONDS
        if is_unwanted and folder != entry:
            shutil.rmtree(folder, ignore_errors=True)
    return needed <= largest
