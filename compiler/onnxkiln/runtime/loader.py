"""Loads and runs a library made by onnxkiln. It needs only NumPy, so bundles ship this file.

outputs = load("model.so").run({"image": image})
"""

from __future__ import annotations

import ctypes
import io
import json
import math
import mmap
import os
import platform
import struct
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from ctypes import addressof, c_bool, c_char, c_char_p, c_int, c_int64, c_void_p
from functools import partial
from typing import IO, Any, NamedTuple, NoReturn

import numpy as np

_FORMAT = 1  # of omCompilationInfo and of the private entries
_INLINE_BYTES = 16384  # as in the library's reply
_STRING, _SEQUENCE, _OPTIONAL = 8, 126, 127
_MACHINES = {62: "x86_64", 183: "aarch64", 0x1000007: "x86_64", 0x100000C: "arm64"}  # ELF, Mach-O
_SYSTEMS = {b"\x7fELF": "Linux", b"MZ": "Windows", b"\xcf\xfa\xed\xfe": "macOS", b"\0asm": "wasm32"}
_SYSTEM = {"win32": "Windows", "darwin": "macOS"}.get(sys.platform, "Linux")
_ABANDONED_SECONDS = 3600
_COPIED_BYTES = 4 << 20
_LEAST_FOR_NUMPY = 2048  # bytes, for which its speed repays the call
_LIBRARY_NAMES = ("model.so", "model.dll", "model.dylib")
_WEIGHTS_EXTENSION = ".safetensors"

_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}  # the numbers of that system call
_MAP_FIXED, _MADV_HUGEPAGE, _PT_LOAD = 0x10, 14, 1
_HUGE_PAGE = 2 << 20
_FILE_CHECK_SECONDS = 0.001

_loaded_in_place: set[object] = set()  # on Windows and macOS: files, by their inode and their path
_models_by_file: weakref.WeakValueDictionary[object, Model] = weakref.WeakValueDictionary()
_first_byte = c_char.from_buffer
# Views of memory whose length is known only when they are read.
_Pointers: Any = c_void_p * (1 << 40)
_Bytes: Any = c_char * (1 << 48)
_Free = Callable[[int], None]
_CancelCheck = ctypes.CFUNCTYPE(c_bool, c_void_p)


class RunError(Exception):
    """A library cannot be loaded, or refused its inputs."""


class Port(NamedTuple):
    """An input or output. In `dims`, a string is the name or formula of a size that varies."""

    name: str
    kind: str  # tensor, sequence, optional or optional_sequence
    dtype: np.dtype[Any]
    dims: tuple[int | str, ...] | None  # None where the rank varies


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("allocated", c_void_p),
        ("data", c_void_p),
        ("offset", c_int64),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("rank", c_int64),
        ("type", c_int),
        ("owning", c_int64),
    )


class _Memory:
    """An output's data, which NumPy views in place. It may outlive the library."""

    def __init__(self, tensor: _Tensor, size: int, free: _Free) -> None:
        self.__array_interface__ = {"data": (tensor.data, False), "shape": (size,), "typestr": "u1"}
        self._allocated, self._free, tensor.owning = tensor.allocated, free, 0

    def __del__(self) -> None:
        self._free(self._allocated)


class _Library:
    """A library's functions and its description, as today's release has them.

    This is the one place that knows what the libraries of earlier releases lack.
    """

    def __init__(self, path: str, functions: ctypes.CDLL) -> None:
        def find(name: str, result: Any = None, *arguments: Any) -> Any:
            if function := getattr(functions, name, None):
                function.restype, function.argtypes = result, arguments or None
            return function

        self.run = find("kiln_run_packed", c_int)
        if not self.run:
            raise RunError(f"{path} was not made by onnxkiln")
        self.info: dict[str, Any] = json.loads(find("omCompilationInfo", c_char_p)())
        if self.info["format"] != _FORMAT:
            raise RunError(f"{path} needs the loader of {self.info['compiler_version']}")
        self.name = functions._name  # under which the system knows this instance
        self.last_error = find("kiln_last_error", c_char_p)
        self.set_threads = find("kiln_set_threads", None, c_int64)
        self.take_profile = find("kiln_take_profile", None, c_void_p)
        self.destroy_tensor = find("omTensorDestroy", None, c_void_p)

        # Only a library with separate weights has these.
        self.wrap_weights = find("kiln_wrap_weights", c_void_p, c_void_p, c_int64)
        self.set_weights = find("kiln_set_default_weights", None, c_void_p)

        # Release 0.2 has one entry, cannot be cancelled, and spells out each string of an output.
        if share_texts := find("kiln_share_texts"):
            share_texts()
        self.run_entry = find("kiln_run_packed_entry", c_int)
        self.set_cancel_check = find("kiln_set_cancel_check") or (lambda check, context: None)

        # Release 0.1 has code for one CPU of Linux, takes no buffers, and knows less of its model.
        self.info = {"metadata": {}, "source": {}, "takes_joined_strings": False, **self.info}
        self.run_into = find("kiln_run_packed_into", c_int)
        self.cpu = find("kiln_cpu", c_char_p) or self.info["target"].encode
        deallocator = find("kiln_deallocator", c_void_p)  # the `free` of the C library that it uses
        address = deallocator() if deallocator else ("free", ctypes.CDLL(None))
        self.free: _Free = ctypes.CFUNCTYPE(None, c_void_p)(address)


class _Weights:
    """A file of separate weights, in memory. With `is_lasting`, it is pickled as its path."""

    def __init__(self, path: str, content: bytes | IO[bytes], is_lasting: bool = False) -> None:
        self.path, self._is_lasting, self._file = path, is_lasting, None
        self._content: mmap.mmap | bytes = b""
        if isinstance(content, io.BufferedReader):
            self._file = os.dup(content.fileno())
            weakref.finalize(self, os.close, self._file)
            self.stamp = _stamp(os.fstat(self._file))
            if self.stamp[0]:
                self._content = mmap.mmap(self._file, 0, access=mmap.ACCESS_READ)
            return
        source = io.BytesIO(content) if isinstance(content, bytes) else content
        if size := source.seek(0, os.SEEK_END):
            self._content = mmap.mmap(-1, size)  # which is aligned
            source.seek(0)
            while piece := source.read(1 << 20):
                self._content.write(piece)

    def give_to(self, library: _Library) -> None:
        content = np.frombuffer(self._content, np.uint8)
        if not (handle := library.wrap_weights(content.ctypes.data, content.size)):
            raise RunError(library.last_error().decode().replace("the file of weights", self.path))
        library.set_weights(handle)
        weakref.finalize(self, library.free, handle).atexit = False

    @property
    def has_changed(self) -> bool:
        return self._file is not None and _stamp(os.fstat(self._file)) != self.stamp

    def __reduce__(self) -> tuple[Any, ...]:
        with suppress(OSError):
            if self._is_lasting and self.stamp == _stamp(os.stat(self.path)):
                return _open_weights, (os.path.abspath(self.path), self.stamp)
        if self.has_changed:
            raise _written_into(self.path)
        return _Weights, (self.path, self._content[:])


def _open_weights(source: Any, stamp: tuple[int, int] | None = None) -> _Weights:
    """Of a path, or of an Artifact that has weights."""
    is_artifact = hasattr(source, "_temporary_file")
    path = _beside(source._temporary_file) if is_artifact else os.path.abspath(source)
    try:
        with open(path, "rb") as file:
            weights = _Weights(path, file, is_lasting=not is_artifact)
    except OSError as error:
        raise RunError(f"cannot read the weights {path}: {error.strerror}") from None
    if stamp and weights.stamp != stamp:
        raise RunError(f"{path} has changed since its Model was pickled")
    return weights


def _own_weights(path: str, file: IO[bytes], is_archive: bool) -> _Weights:
    """Those that come with a library: in its bundle or wheel, or beside it."""
    if not is_archive:
        return _open_weights(_beside(path))
    with _member_of(path, file, (f"model{_WEIGHTS_EXTENSION}",), "files of weights") as member:
        return _Weights(f"the weights in {path}", member)


def _beside(library: str | os.PathLike[str]) -> str:
    return os.path.splitext(library)[0] + _WEIGHTS_EXTENSION


def _written_into(path: str) -> RunError:
    advice = "load it again, and in future rename a new file over it"
    return RunError(f"{path} was written into while it was loaded: {advice}")


class _ThreadState(threading.local):
    """What each thread has of its own for a library: memory for replies, and a cancel check."""

    def __init__(self, entry_count: int) -> None:
        # Several for each entry, as a signal's handler may run the model too.
        self.idle_replies: list[list[Any]] = [[] for _ in range(entry_count)]
        self.conditions: list[Callable[[], bool]] = []  # any of which cancels a run
        self.raised: list[BaseException] = []  # by a signal's handler, which cancels it too
        answers = _cancel_answers(self.conditions, self.raised)
        next(answers)
        self.check = _CancelCheck(answers.send)
        self.usual_check: Any = None


def _cancel_answers(conditions: list[Callable[[], bool]], raised: list[BaseException]) -> Any:
    """Python runs a signal's handler at the first instruction of a callback, where a function
    cannot yet catch what that raises. A generator resumes inside its `try`, and can."""
    while True:
        try:
            is_cancelled = bool(raised)
            while True:
                yield is_cancelled
                is_cancelled = any(condition() for condition in conditions)
        except GeneratorExit:
            return
        except BaseException as error:
            raised.append(error)


def load(
    path: str | os.PathLike[str] | Any,
    threads: int | None = None,
    weights: str | os.PathLike[str] | Any = None,
) -> Model:
    """Loads a library, a bundle, a wheel or an Artifact.

    `threads` defaults to ONNXKILN_THREADS, else the CPUs we may use. `weights`, a file or an
    Artifact, is for a library with separate weights, and defaults to those that came with it.
    """
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    given = None if weights is None else _open_weights(weights)
    if hasattr(path, "_temporary_file"):
        if given is None and os.path.exists(_beside(path._temporary_file)):
            given = _open_weights(path)
        with open(path._temporary_file, "rb") as file:
            return _load_copy("the artifact", file, threads, given)
    return Model(os.fspath(path), threads, given)


def _load_copy(
    name: str, content: bytes | IO[bytes], threads: int | None, weights: _Weights | None = None
) -> Model:
    model = Model.__new__(Model)
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    model._start(name, file, threads, weights)
    return model


def _load_again(
    path: str, stamp: tuple[int, int], threads: int | None, weights: _Weights | None = None
) -> Model:
    """A pool unpickles a model for each task, and a forked worker has it loaded already."""
    known = None if weights else _models_by_file.get((path, _stamp(os.stat(path)), threads))
    model = known or Model(path, threads, weights)
    if model._stamp != stamp:
        raise RunError(f"{path} has changed since its Model was pickled")
    return model


def _entry_of(model: Model, name: str) -> Model:
    return model.entries[name]


class Model:
    """A loaded library. Several threads may run it at once."""

    def __init__(self, path: str, threads: int | None, weights: _Weights | None = None) -> None:
        with open(path, "rb") as file:
            self._start(path, file, threads, weights, os.fstat(file.fileno()))
        _models_by_file[self._path, self._stamp, threads] = self

    def _start(
        self,
        path: str,
        file: IO[bytes],
        threads: int | None,
        weights: _Weights | None,
        status: os.stat_result | None = None,
    ) -> None:
        """`status` is given for a file that lasts, which processes can share."""
        with _library_in(path, file) as content:
            shared = status if content is file else None
            functions, self._content = _open_library(path, content, self, shared)
        self._library = library = _Library(path, functions)
        self._path, self._threads, self._info = os.path.abspath(path), threads, library.info
        self._stamp = status and _stamp(status)
        if library.wrap_weights:
            weights = weights or _own_weights(path, file, content is not file)
            weights.give_to(library)
        elif weights:
            raise RunError(f"{path} has its weights inside it; compile it with `weights=separate`")
        self._weights = weights
        self._is_mapped = shared and isinstance(self._content, int) and _SYSTEM == "Linux"
        self._next_file_check = 0.0 if self._is_mapped or weights else None
        library.set_threads(threads or 0)

        self.metadata: dict[str, str] = self._info["metadata"]
        self.source: dict[str, Any] = self._info["source"]
        named = self._info.get("entries", {})
        self._thread = _ThreadState(len(named) or 1)
        self._number, self._run, self._run_into = 0, library.run, library.run_into
        self._plan(self._info)
        self._whole: Model | None = None  # of which it is an entry
        self._entries: dict[str, Model] = {}
        if len(named) > 1:
            self._entries = {name: self._entry(i, named[name]) for i, name in enumerate(named)}
            self._plan({"inputs": [], "outputs": []})
            self._run = self._run_into = self._ask_for_entry

    def _entry(self, number: int, ports: Mapping[str, Any]) -> Model:
        entry = Model.__new__(Model)
        vars(entry).update(vars(self), _whole=self, _number=number)
        entry._run, entry._run_into = (partial(self._library.run_entry, number, n) for n in (0, 1))
        entry._plan(ports)
        return entry

    def _ask_for_entry(self, *_: Any) -> NoReturn:
        raise RunError(f"run one of the library's `entries`: {', '.join(map(repr, self.entries))}")

    def _plan(self, ports: Mapping[str, Any]) -> None:
        self.inputs = tuple(map(_port, ports["inputs"]))
        self.outputs = tuple(map(_port, ports["outputs"]))
        self.labels: dict[str, list[int] | list[str]] = {
            port["name"]: port["labels"] for port in ports["outputs"] if "labels" in port
        }
        joins = self._info["takes_joined_strings"]
        self._joined = {p.name for p in self.inputs if joins and p.kind == "tensor"}
        self._codes = {port["name"]: port["code"] for port in ports["inputs"]}
        # All that `run` needs is worked out here, as it has only microseconds to spend.
        self._input_plan = [(p.name, p.dtype, _is_numeric(p), p) for p in self.inputs]
        self._output_plan = []
        words = 0
        for port in self.outputs:
            end = words + 2 + (len(port.dims or ()) if _is_numeric(port) else 0)
            self._output_plan.append((port.name, words, slice(words + 2, end), port.dtype))
            words = end
        self._unpack_reply = struct.Struct(f"{words}q").unpack_from
        self._reply_type = c_int64 * (_INLINE_BYTES // 8 + words)

    @property
    def entries(self) -> dict[str, Model]:
        """By name. They share the library's weights and threads."""
        names = list(self._info.get("entries", ["main_graph"]))
        return dict(self._entries) or {names[self._number]: self}

    def __reduce__(self) -> tuple[Any, ...]:
        """A large library goes by its path, if that still leads to it, and any other whole."""
        if self._whole:
            return _entry_of, (self._whole, *self.entries)
        if isinstance(self._content, bytes):
            return _load_copy, (self._path, self._content, self._threads, self._weights)
        with suppress(OSError):
            if self._stamp == _stamp(os.stat(self._path)):
                return _load_again, (self._path, self._stamp, self._threads, self._weights)
        if self._next_file_check is not None:
            self._check_file()
        with mmap.mmap(self._content, 0, access=mmap.ACCESS_READ) as content:
            return _load_copy, (self._path, content[:], self._threads, self._weights)

    @property
    def cpu(self) -> str | None:
        """The CPU whose code the library chose when it was loaded; None if it has none to run."""
        name: bytes | None = self._library.cpu()
        return None if name is None else name.decode()

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> list[Any]:
        """The outputs in order. A sequence is a list of arrays, and an absent optional is None.

        `out` has arrays that some outputs are written to, by name. That of a cache may start where
        its input does, as both may be the first rows of one array. It is then extended in place.
        """
        if type(inputs) is not dict or inputs.keys() != self._codes.keys():
            inputs = self._complete(inputs)
        request: list[int] = []
        alive: list[Any] = []
        for name, dtype, is_numeric, port in self._input_plan:
            x = inputs[name]
            if not is_numeric:
                if name in self._joined:
                    request += _join_strings(port, x, alive)
                else:
                    request.append(_wrap_input(port, self._codes[name], x, alive))
                continue
            if type(x) is not np.ndarray or x.dtype != dtype:
                alive.append(x := _as_array(port, x))
            if out:
                request += _strided(x, alive)
                continue
            try:
                address = addressof(_first_byte(x))  # the quickest way, if it is allowed
            except (TypeError, ValueError, BufferError):  # strided, read-only, empty or narrow
                alive.append(x := np.asarray(x, order="C"))
                address = x.ctypes.data
            request += (address, x.ndim, *x.shape)
        run = self._add_buffers(out, request) if out else self._run

        idle_replies = self._thread.idle_replies[self._number]
        reply = idle_replies.pop() if idle_replies else self._new_reply()
        if self._next_file_check is not None and time.monotonic() > self._next_file_check:
            self._check_file()
        try:
            if run(struct.pack(f"{len(request)}q", *request), reply):
                self._raise_failure()
            words = self._unpack_reply(reply, _INLINE_BYTES)
            outputs = []
            for name, at, sizes, dtype in self._output_plan:
                if out and name in out:
                    outputs.append(out[name])
                elif words[at]:
                    outputs.append(_read_tensor(words[at], dtype, self._library.free))
                    self._destroy_output(reply, at)
                else:
                    outputs.append(np.ndarray(words[sizes], dtype, reply, words[at + 1]).copy())
        except BaseException:  # such as a signal's, just after the run
            for _, at, _, _ in self._output_plan:
                self._destroy_output(reply, at)
            raise
        idle_replies.append(reply)
        if self._next_file_check is not None and time.monotonic() > self._next_file_check:
            self._check_file()
        return outputs

    def _new_reply(self) -> Any:
        # Only the main thread sees signals, and a check may have to wait for the GIL.
        if threading.get_ident() == threading.main_thread().ident:
            self._thread.usual_check = self._thread.check
            self._library.set_cancel_check(self._thread.check, None)
        return self._reply_type()

    def _destroy_output(self, reply: Any, at: int) -> None:
        word = _INLINE_BYTES // 8 + at
        address, reply[word] = reply[word], 0
        self._library.destroy_tensor(address)

    def _raise_failure(self) -> None:
        if raised := self._thread.raised:
            raise raised.pop()
        raise RunError(self._library.last_error().decode(errors="replace"))

    def _check_file(self) -> None:
        """Weights are read from the file, so writing into it would change the results."""
        if self._is_mapped and _stamp(os.fstat(int(self._content))) != self._stamp:
            raise _written_into(self._path)
        if self._weights and self._weights.has_changed:
            raise _written_into(self._weights.path)
        self._next_file_check = time.monotonic() + _FILE_CHECK_SECONDS

    @contextmanager
    def _cancelled_when(self, condition: Callable[[], bool]) -> Iterator[None]:
        """For the runs of this thread."""
        thread = self._thread
        thread.conditions.append(condition)
        self._library.set_cancel_check(thread.check, None)
        try:
            yield
        finally:
            thread.conditions.pop()
            self._library.set_cancel_check(thread.usual_check, None)
            if thread.raised:
                raise thread.raised.pop()

    def _add_buffers(self, out: Mapping[str, Any], request: list[int]) -> Any:
        """Gives the entry that takes such a request."""
        if not self._run_into:
            raise RunError(f"a library of {self._info['compiler_version']} takes no `out`")
        waiting = dict(out)
        for port in self.outputs:
            if port.name not in waiting:
                request.append(0)
                continue
            x = waiting.pop(port.name)
            if not (isinstance(x, np.ndarray) and x.dtype == port.dtype and x.flags.behaved):
                message = f"must be an aligned, writable {port.dtype} array"
                raise RunError(f"the buffer for output {port.name!r} {message}")
            request += _strided(x, [])
        for name in waiting:
            known = ", ".join(repr(port.name) for port in self.outputs)
            raise RunError(f"the model has no output {name!r}; its outputs: {known}")
        return self._run_into

    def _complete(self, inputs: Any) -> dict[str, Any]:
        """Checks the names, and adds the optionals that were left out."""
        if self._entries:
            self._ask_for_entry()
        known = ", ".join(map(repr, self._codes)) or "none"
        if not isinstance(inputs, Mapping):
            given = type(inputs).__name__
            raise RunError(f"inputs must map names to arrays, not be a {given}; the names: {known}")
        for name in inputs:
            if name not in self._codes:
                raise RunError(f"the model has no input {name!r}; its inputs: {known}")
        for port in self.inputs:
            if port.name not in inputs and not port.kind.startswith("optional"):
                raise RunError(f"input {port.name!r} is missing; the model's inputs: {known}")
        return {name: inputs.get(name) for name in self._codes}

    def _take_profile(self) -> list[tuple[str, list[int]]]:
        """Each kernel's label, and its calls, nanoseconds, flops and bytes since the last call."""
        totals = np.zeros((len(self._info["kernels"]), 4), np.int64)
        self._library.take_profile(totals.ctypes.data)
        return list(zip(self._info["kernels"], totals.tolist(), strict=True))


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


@contextmanager
def _library_in(path: str, file: IO[bytes]) -> Iterator[IO[bytes]]:
    """The file itself, or the library in it if it is a bundle or a wheel."""
    is_archive = file.read(4) == b"PK\3\4"
    file.seek(0)
    if not is_archive:
        yield file
        return
    with _member_of(path, file, _LIBRARY_NAMES, "libraries") as member:
        yield member


@contextmanager
def _member_of(
    path: str, file: IO[bytes], wanted: tuple[str, ...], what: str
) -> Iterator[IO[bytes]]:
    import zipfile  # which takes longer than loading a library

    try:
        with zipfile.ZipFile(file) as archive:
            names = [n for n in archive.namelist() if n.rpartition("/")[2] in wanted]
            if "model.wasm" in archive.namelist():
                raise RunError(f"{path} was compiled for wasm32, which its model.mjs loads")
            if len(names) != 1:
                raise RunError(f"{path} is a zip file with {len(names)} {what}, and no bundle")
            with archive.open(names[0]) as member:
                yield member
    except (zipfile.BadZipFile, zipfile.zlib.error) as error:  # type: ignore[attr-defined]
        raise RunError(f"{path} is truncated or damaged: {error}") from None


def _open_library(
    path: str, file: IO[bytes], owner: Model, status: os.stat_result | None
) -> tuple[ctypes.CDLL, bytes | int]:
    """Always gives a fresh instance, which a system does not for a name or a file it has seen.

    With it come a small one's bytes, or a descriptor of a large one, which pickling needs.
    """
    identity: set[object] = set()
    if status and _SYSTEM != "Linux" and path.endswith((".dll", ".dylib")):
        identity = {(status.st_dev, status.st_ino), os.path.normcase(os.path.abspath(path))}
    is_shared = status and _SYSTEM == "Linux" and status.st_size > _COPIED_BYTES
    with ExitStack() as cleanup:
        name = os.path.abspath(path)
        if not is_shared and (not identity or identity & _loaded_in_place):
            identity, (name, file) = set(), _copy(file, cleanup)
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        _check_whole(path, header := file.read(64), size)
        if is_shared:
            library = _open_sharing_weights(path, file, header, size)
        else:
            library = _dlopen(path, name or _fresh_name(file), header)
        content = os.dup(file.fileno()) if size > _COPIED_BYTES else header + file.read()
    _loaded_in_place.update(identity)
    # At exit a daemon thread may still be running the library.
    weakref.finalize(owner, _close_library, library, identity).atexit = False
    if isinstance(content, int):
        weakref.finalize(owner, os.close, content)
    return library, content


def _open_sharing_weights(path: str, file: IO[bytes], header: bytes, size: int) -> ctypes.CDLL:
    """Loads a copy that has a hole for the weights, and maps the file's over that.

    So every instance, in any process, shares them, and the file need not be executable.
    """
    address, start, length = _find_weights(file, header, size)
    with open(_memory_file(), "w+b") as copy:
        for begin, end in ((0, start), (start + length, size)):
            copy.seek(begin)
            for at in range(begin, end, 1 << 20):
                copy.write(os.pread(file.fileno(), min(1 << 20, end - at), at))
        if length:
            _align_to_huge_pages(copy, header)
        copy.truncate(size)
        copy.flush()
        library = _dlopen(path, _fresh_name(copy), header)
    if length:
        base = c_void_p.from_address(library._handle).value or 0  # the first field of a link_map
        system, extent = (
            ctypes.CDLL(None, use_errno=True),
            (c_void_p(base + address), c_int64(length)),
        )
        system.mmap.restype, flags = c_void_p, mmap.MAP_PRIVATE | _MAP_FIXED
        if (
            system.mmap(*extent, mmap.PROT_READ, flags, file.fileno(), c_int64(start))
            != base + address
        ):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
        system.madvise(*extent, _MADV_HUGEPAGE)
    return library


def _align_to_huge_pages(copy: IO[bytes], header: bytes) -> None:
    """Linux places an ordinary file so by itself, and only then can weights take such pages."""
    table, count = struct.unpack_from("<Q16xH", header, 32)
    copy.seek(table)
    segments = struct.iter_unpack("<I4xQQ32x", copy.read(56 * count))
    for index, (kind, offset, address) in enumerate(segments):
        if kind == _PT_LOAD and (address - offset) % _HUGE_PAGE == 0:
            copy.seek(table + 56 * index + 48)
            copy.write(struct.pack("<Q", _HUGE_PAGE))


def _find_weights(file: IO[bytes], header: bytes, size: int) -> tuple[int, int, int]:
    """The address, place in the file and length of the whole pages of an ELF file's weights."""
    with suppress(struct.error, IndexError, OverflowError):  # whatever it is, it is copied whole
        table, count, names = struct.unpack_from("<Q12xHH", header, 40)
        content = os.pread(file.fileno(), 64 * count, min(table, size))
        sections = list(struct.iter_unpack("<I12xQQQ24x", content))
        for name, address, start, length in sections:
            is_weights = os.pread(file.fileno(), 9, sections[names][2] + name) == b".lrodata\0"
            if is_weights and start + length <= size and (address - start) % mmap.PAGESIZE == 0:
                skipped = -start % mmap.PAGESIZE
                pages = max(length - skipped, 0) // mmap.PAGESIZE
                return address + skipped, min(start + skipped, size), pages * mmap.PAGESIZE
    return 0, size, 0


def _memory_file() -> int:
    """It can be run even where no folder's files can. Some builds of Python lack `memfd_create`."""
    machine, close_on_exec = os.uname().machine, 1  # as the kernel spells it
    if (number := _MEMFD_CREATE.get(machine)) is None:
        raise RunError(f"onnxkiln makes no libraries for this machine's {machine}")
    descriptor = ctypes.CDLL(None, use_errno=True).syscall(number, b"onnxkiln", close_on_exec)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


def _copy(file: IO[bytes], cleanup: ExitStack) -> tuple[str, IO[bytes]]:
    """A file with the same content, and its path if it has one."""
    name = "" if _SYSTEM == "Linux" else _temporary_name(cleanup)
    with ExitStack() as writing:
        copy = writing.enter_context(open(name or _memory_file(), "w+b"))
        while piece := file.read(1 << 20):
            copy.write(piece)
        if not name:
            cleanup.push(writing.pop_all())
            return name, copy
    return name, cleanup.enter_context(open(name, "rb"))  # Windows loads none that is being written


def _temporary_name(cleanup: ExitStack) -> str:
    """Windows cannot remove a library that is loaded, so a later load clears old ones away."""
    import glob
    import tempfile

    def remove(name: str, least_age: float = -math.inf) -> None:
        with suppress(OSError):
            if time.time() - os.path.getmtime(name) > least_age:
                os.remove(name)

    for old in glob.glob(os.path.join(glob.escape(tempfile.gettempdir()), "onnxkiln-*.loaded")):
        remove(old, _ABANDONED_SECONDS)
    descriptor, name = tempfile.mkstemp(".loaded", "onnxkiln-")
    os.close(descriptor)
    cleanup.callback(remove, name)
    return name


def _fresh_name(file: IO[bytes]) -> str:
    random_bits = format(int.from_bytes(os.urandom(8), "little"), "b")
    return f"/proc/self/fd/{random_bits.replace('0', '/').replace('1', './')}{file.fileno()}"


def _dlopen(path: str, name: str, header: bytes) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        reason = str(error).replace(name, path).removeprefix(f"{path}: ")
    _check_system(path, header)
    if "libc.so:" in reason or "ld-linux" in reason:
        reason += "; the platform linux is for glibc, and linux-musl for musl"
    raise RunError(f"cannot load {path}: {reason}")


def _close_library(library: ctypes.CDLL, identity: set[object]) -> None:
    if sys.platform != "win32" and hasattr(system := ctypes.CDLL(None), "gnu_get_libc_version"):
        system.dlclose(c_void_p(library._handle))
        return
    if hasattr(library, "kiln_release_all"):  # unless it is not ours
        library.kiln_release_all()
    if sys.platform == "win32":  # musl and macOS never unload it
        ctypes.WinDLL("kernel32").FreeLibrary(c_void_p(library._handle))
        if not identity:  # so it was a copy
            with suppress(OSError):
                os.remove(library._name)
        _loaded_in_place.difference_update(identity)


def _check_whole(path: str, header: bytes, size: int) -> None:
    if len(header) < 64 or not header.startswith(tuple(_SYSTEMS)):
        raise RunError(f"{path} is not a shared library")
    table, entry_bytes, entries = struct.unpack_from("<Q10xHH", header, 40)
    # On Linux alone, loading it would end the process.
    if header.startswith(b"\x7fELF\2") and table + entry_bytes * entries > size:
        raise RunError(f"{path} is truncated")


def _check_system(path: str, header: bytes) -> None:
    system = next(name for magic, name in _SYSTEMS.items() if header.startswith(magic))
    if system != _SYSTEM:
        raise RunError(f"{path} was compiled for {system}, and this is {_SYSTEM}")
    (code,) = struct.unpack_from("<18xH" if system == "Linux" else "<4xI", header)
    machine = _MACHINES.get(code, "another CPU")
    if system != "Windows" and machine != platform.machine():
        raise RunError(f"{path} was compiled for {machine}, and this is {platform.machine()}")


def _port(info: Mapping[str, Any]) -> Port:
    dims = None if info["dims"] is None else tuple(info["dims"])
    return Port(info["name"], info["kind"], _dtype(info["dtype"]), dims)


def _dtype(name: str) -> np.dtype[Any]:
    """A type that NumPy lacks is ml_dtypes's, or without that package its bits as an integer."""
    if name == "string":
        return np.dtype(object)
    if name != "bool" and not hasattr(np, name):
        try:
            import ml_dtypes

            name = np.dtype(getattr(ml_dtypes, name)).name
        except (ImportError, AttributeError):
            name = "uint16" if name == "bfloat16" else "uint8"
    return np.dtype(name)


def _is_numeric(port: Port) -> bool:
    return port.kind == "tensor" and port.dtype.kind != "O"


def _as_array(port: Port, value: Any) -> Any:
    """Arrays are never converted, as that would hide a mistake. Python's numbers and lists are."""
    try:
        array = np.asarray(value)
        if array.dtype != port.dtype and not isinstance(value, np.ndarray | np.generic):
            allowed = {"b": "b", "i": "bi", "u": "bi"}.get(port.dtype.kind, "biuf")
            if isinstance(value, list | tuple | int | float) and (
                array.size == 0 or array.dtype.kind.replace("u", "i") in allowed
            ):
                array = np.asarray(value, port.dtype)
    except (ValueError, OverflowError) as error:
        raise RunError(f"input {port.name!r} is no {port.dtype} array: {error}") from None
    if array.dtype != port.dtype:
        given = type(value).__name__ if array.dtype.kind == "O" else array.dtype
        raise RunError(f"input {port.name!r} is {given}, but the model takes {port.dtype}")
    return array


def _strided(x: Any, alive: list[Any]) -> tuple[int, ...]:
    """The request for an array where it lies."""
    if not x.flags.aligned:  # its strides need not be whole elements
        alive.append(x := x.copy())
    return (x.ctypes.data, x.ndim, *x.shape, *x.strides)


def _wrap_input(port: Port, code: int, value: Any, alive: list[Any], kind: str = "") -> int:
    """The address of an OMTensor for `value`. What it points to is added to `alive`."""
    kind = kind or port.kind
    if kind.startswith("optional"):
        inner = "sequence" if kind == "optional_sequence" else "tensor"
        elements = [] if value is None else [_wrap_input(port, code, value, alive, inner)]
        array, code = np.array(elements, np.int64), _OPTIONAL
    elif kind == "sequence":
        if not isinstance(value, list | tuple):
            given = type(value).__name__
            raise RunError(f"input {port.name!r} is {given}, but the model takes a list of arrays")
        elements = [_wrap_input(port, code, element, alive, "tensor") for element in value]
        array, code = np.array(elements, np.int64), _SEQUENCE
    elif code == _STRING:
        texts = np.asarray(value, object)
        alive.append(pointers := (c_char_p * texts.size)(*(_encode(port, t) for t in texts.flat)))
        array = np.frombuffer(memoryview(pointers), np.int64).reshape(texts.shape)
    else:
        array = np.asarray(_as_array(port, value), order="C")
    sizes = c_int64 * array.ndim
    strides = sizes(*(stride // array.itemsize for stride in array.strides))
    tensor = _Tensor(None, array.ctypes.data, 0, sizes(*array.shape), strides, array.ndim, code)
    alive += (array, tensor)
    return addressof(tensor)


def _join_strings(port: Port, value: Any, alive: list[Any]) -> tuple[int, ...]:
    """The request for a tensor of strings, as one text: a step for each would outlast the run."""
    array = value if type(value) is np.ndarray else np.asarray(value, object)
    texts = array.ravel().tolist()
    try:
        joined = bytearray("\0".join(texts) + "\0", "utf-8")
    except (TypeError, UnicodeEncodeError):
        joined = bytearray()
    if _count_zeros(joined) != (len(texts) or 1):  # some are bytes, or one has a fault to name
        joined = bytearray(b"".join(_encode(port, text) + b"\0" for text in texts))
    alive.append(joined)
    return 0, addressof(_first_byte(joined)), array.ndim, *array.shape


def _count_zeros(data: bytearray) -> int:
    if len(data) < _LEAST_FOR_NUMPY:
        return data.count(0)
    return len(data) - int(np.count_nonzero(np.frombuffer(data, np.uint8)))


def _encode(port: Port, text: Any) -> bytes:
    if not isinstance(text, str | bytes):
        given = type(text).__name__
        raise RunError(f"input {port.name!r} holds {given}, but the model takes strings")
    try:
        encoded = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    except UnicodeEncodeError as error:
        raise RunError(f"input {port.name!r} holds a string that is not text: {error}") from None
    if b"\0" in encoded:
        raise RunError(f"input {port.name!r} holds a string with a NUL character")
    return encoded


def _read_tensor(address: int, dtype: np.dtype[Any], free: _Free) -> Any:
    tensor = _Tensor.from_address(address)
    shape = tensor.shape[: tensor.rank]
    count = math.prod(shape)
    if tensor.type in (_SEQUENCE, _OPTIONAL):
        addresses = ctypes.cast(tensor.data, ctypes.POINTER(c_void_p))[:count]
        elements = [_read_tensor(element, dtype, free) for element in addresses]
        return elements if tensor.type == _SEQUENCE else next(iter(elements), None)
    if tensor.type == _STRING:
        return _read_strings(tensor.data, count).reshape(shape)
    return np.ndarray(shape, dtype, np.asarray(_Memory(tensor, count * dtype.itemsize, free)))


def _read_strings(address: int, count: int) -> Any:
    """The library lays an output's texts end to end. Equal strings may share one."""
    if not count:
        return np.empty(0, object)
    pointers = _Pointers.from_address(address)
    first, last = pointers[0], pointers[count - 1]
    joined = _Bytes.from_address(first)[: last - first + len(c_char_p(last).value or b"")]
    texts = joined.decode(errors="surrogateescape").split("\0")
    strings = np.fromiter(texts, object, len(texts))
    if len(texts) == count:
        return strings
    numbers = np.cumsum(np.frombuffer(b"\1" + joined, np.uint8) == 0)  # of the text at each offset
    addresses = np.frombuffer(_Bytes.from_address(address)[: 8 * count], np.intp)
    return strings[numbers[addresses - first]]
