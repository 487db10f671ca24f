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
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from ctypes import addressof, c_char, c_char_p, c_int, c_int64, c_void_p
from typing import IO, Any, NamedTuple

import numpy as np

_FORMAT = 1  # of omCompilationInfo and of the private entries
_INLINE_BYTES = 16384  # as in the library's reply
_STRING, _SEQUENCE, _OPTIONAL = 8, 126, 127
_MACHINES = {62: "x86_64", 183: "aarch64", 0x1000007: "x86_64", 0x100000C: "arm64"}  # ELF, Mach-O
_SYSTEMS = {b"\x7fELF": "Linux", b"MZ": "Windows", b"\xcf\xfa\xed\xfe": "macOS", b"\0asm": "wasm32"}
_SYSTEM = {"win32": "Windows", "darwin": "macOS"}.get(sys.platform, "Linux")
_ABANDONED_SECONDS = 3600
_COPIED_BYTES = 4 << 20
_LIBRARY_NAMES = ("model.so", "model.dll", "model.dylib")

_mapped_files: set[object] = set()  # by device and inode, and by path where a system goes by that
_first_byte = c_char.from_buffer
# Views of memory whose length is known only when they are read.
_Pointers: Any = c_void_p * (1 << 40)
_Bytes: Any = c_char * (1 << 48)
_Free = Callable[[int], None]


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


def load(path: str | os.PathLike[str] | Any, threads: int | None = None) -> Model:
    """Loads a library, a bundle, a wheel or an Artifact.

    `threads` defaults to ONNXKILN_THREADS, else the CPUs we may use.
    """
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    if hasattr(path, "_temporary_file"):
        with open(path._temporary_file, "rb") as file:
            return _load_copy("the artifact", file, threads)
    return Model(os.fspath(path), threads)


def _load_copy(name: str, content: bytes | IO[bytes], threads: int | None) -> Model:
    model = Model.__new__(Model)
    model._start(name, io.BytesIO(content) if isinstance(content, bytes) else content, threads)
    return model


def _load_again(path: str, stamp: tuple[int, int], threads: int | None) -> Model:
    model = Model(path, threads)
    if model._stamp != stamp:
        raise RunError(f"{path} has changed since its Model was pickled")
    return model


class Model:
    """A loaded library. Several threads may run it at once."""

    def __init__(self, path: str, threads: int | None) -> None:
        with open(path, "rb") as file:
            self._start(path, file, threads, os.fstat(file.fileno()))

    def _start(
        self, path: str, file: IO[bytes], threads: int | None, status: os.stat_result | None = None
    ) -> None:
        """`status` is given for a file that lasts, which processes can share."""
        with _library_in(path, file) as content:
            shared = status if content is file else None
            library, self._content = _open_library(path, content, self, shared)
        self._library, self._path, self._threads = library, os.path.abspath(path), threads
        self._stamp = status and _stamp(status)
        try:
            library.omCompilationInfo.restype = library.kiln_last_error.restype = c_char_p
            self._run_packed = library.kiln_run_packed
        except AttributeError:
            raise RunError(f"{path} was not made by onnxkiln") from None
        self._info = json.loads(library.omCompilationInfo())
        if self._info["format"] != _FORMAT:
            raise RunError(f"{path} needs the loader of {self._info['compiler_version']}")
        self._free = _deallocator(library)
        library.omTensorDestroy.argtypes = [c_void_p]
        library.kiln_set_threads(c_int64(threads or 0))

        self.inputs = tuple(map(_port, self._info["inputs"]))
        self.outputs = tuple(map(_port, self._info["outputs"]))
        self.metadata: dict[str, str] = self._info.get("metadata", {})
        self.source: dict[str, Any] = self._info.get("source", {})
        self.labels: dict[str, list[int] | list[str]] = {
            port["name"]: port["labels"] for port in self._info["outputs"] if "labels" in port
        }
        joins = self._info.get("takes_joined_strings")
        self._joined = {p.name for p in self.inputs if joins and p.kind == "tensor"}
        self._codes = {port["name"]: port["code"] for port in self._info["inputs"]}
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
        self._idle_replies: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """A large library goes by its path, if that still leads to it, and any other whole."""
        if isinstance(self._content, bytes):
            return _load_copy, (self._path, self._content, self._threads)
        with suppress(OSError):
            if self._stamp == _stamp(os.stat(self._path)):
                return _load_again, (self._path, self._stamp, self._threads)
        with mmap.mmap(self._content, 0, access=mmap.ACCESS_READ) as content:
            return _load_copy, (self._path, content[:], self._threads)

    @property
    def cpu(self) -> str | None:
        """The CPU whose code the library chose when it was loaded; None if it has none to run."""
        if not hasattr(self._library, "kiln_cpu"):  # release 0.1 had code for one CPU
            return str(self._info["target"])
        self._library.kiln_cpu.restype = c_char_p
        name: bytes | None = self._library.kiln_cpu()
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
        run = self._add_buffers(out, request) if out else self._run_packed

        try:
            reply = self._idle_replies.pop()
        except IndexError:
            reply = self._reply_type()
        if run(struct.pack(f"{len(request)}q", *request), reply):
            raise RunError(self._library.kiln_last_error().decode(errors="replace"))
        words = self._unpack_reply(reply, _INLINE_BYTES)
        outputs = []
        for name, at, sizes, dtype in self._output_plan:
            if out and name in out:
                outputs.append(out[name])
            elif words[at]:
                outputs.append(self._take_output(words[at], dtype))
            else:
                outputs.append(np.ndarray(words[sizes], dtype, reply, words[at + 1]).copy())
        self._idle_replies.append(reply)
        return outputs

    def _add_buffers(self, out: Mapping[str, Any], request: list[int]) -> Any:
        """Gives the entry that takes such a request."""
        if not hasattr(self._library, "kiln_run_packed_into"):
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
        return self._library.kiln_run_packed_into

    def _complete(self, inputs: Any) -> dict[str, Any]:
        """Checks the names, and adds the optionals that were left out."""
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

    def _take_output(self, address: int, dtype: np.dtype[Any]) -> Any:
        try:
            return _read_tensor(address, dtype, self._free)
        finally:
            self._library.omTensorDestroy(address)

    def _take_profile(self) -> list[tuple[str, list[int]]]:
        """Each kernel's label, and its calls, nanoseconds, flops and bytes since the last call."""
        totals = np.zeros((len(self._info["kernels"]), 4), np.int64)
        self._library.kiln_take_profile(c_void_p(totals.ctypes.data))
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
    import zipfile  # which takes longer than loading a library

    try:
        with zipfile.ZipFile(file) as archive:
            names = [n for n in archive.namelist() if n.rpartition("/")[2] in _LIBRARY_NAMES]
            if "model.wasm" in archive.namelist():
                raise RunError(f"{path} was compiled for wasm32, which its model.mjs loads")
            if len(names) != 1:
                raise RunError(f"{path} is a zip file with {len(names)} libraries, and no bundle")
            with archive.open(names[0]) as member:
                yield member
    except (zipfile.BadZipFile, zipfile.zlib.error) as error:  # type: ignore[attr-defined]
        raise RunError(f"{path} is truncated or damaged: {error}") from None


def _open_library(
    path: str, file: IO[bytes], owner: Model, status: os.stat_result | None
) -> tuple[ctypes.CDLL, bytes | int]:
    """Always gives a fresh instance, which a system does not for a name or a file it has seen.

    A file that lasts is mapped in place, so that processes share its weights, unless it is mapped
    here already. Linux instead copies a small one, which nothing that happens to the file can harm.
    With it come a small one's bytes, or a descriptor of a large one, which pickling needs.
    """
    identity: set[object] = set()
    if status and _SYSTEM == "Linux" and status.st_size > _COPIED_BYTES:
        identity = {(status.st_dev, status.st_ino)}
    elif status and _SYSTEM != "Linux" and path.endswith((".dll", ".dylib")):
        identity = {(status.st_dev, status.st_ino), os.path.normcase(os.path.abspath(path))}
    with ExitStack() as cleanup:
        name = os.path.abspath(path)
        if not identity or identity & _mapped_files:
            identity, (name, file) = set(), _copy(file, cleanup)
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        _check_whole(path, header := file.read(64), size)
        library = _dlopen(path, name if name and _SYSTEM != "Linux" else _fresh_name(file), header)
        content = os.dup(file.fileno()) if size > _COPIED_BYTES else header + file.read()
    _mapped_files.update(identity)
    # At exit a daemon thread may still be running the library.
    weakref.finalize(owner, _close_library, library, identity).atexit = False
    if isinstance(content, int):
        weakref.finalize(owner, os.close, content)
    return library, content


def _copy(file: IO[bytes], cleanup: ExitStack) -> tuple[str, IO[bytes]]:
    """A file with the same content, and its path if it has one."""
    name = "" if hasattr(os, "memfd_create") else _temporary_name(cleanup)
    with ExitStack() as writing:
        copy = writing.enter_context(open(name or os.memfd_create("onnxkiln"), "w+b"))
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
    if hasattr(library, "kiln_release_all"):
        library.kiln_release_all()
    if sys.platform == "win32":
        ctypes.WinDLL("kernel32").FreeLibrary(c_void_p(library._handle))
        if not identity:  # so it was a copy
            with suppress(OSError):
                os.remove(library._name)
    elif hasattr(system := ctypes.CDLL(None), "gnu_get_libc_version"):
        system.dlclose(c_void_p(library._handle))
    else:
        return  # musl and macOS never unload it
    _mapped_files.difference_update(identity)


def _deallocator(library: ctypes.CDLL) -> _Free:
    """The `free` of the C library that it uses. In release 0.1 that was always the process's."""
    prototype = ctypes.CFUNCTYPE(None, c_void_p)
    if not hasattr(library, "kiln_deallocator"):
        return prototype(("free", ctypes.CDLL(None)))
    library.kiln_deallocator.restype = c_void_p
    return prototype(library.kiln_deallocator())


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
    if joined.count(0) != (len(texts) or 1):  # some are bytes, or one has a fault to name
        joined = bytearray(b"".join(_encode(port, text) + b"\0" for text in texts))
    alive.append(joined)
    return 0, addressof(_first_byte(joined)), array.ndim, *array.shape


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
    """The library lays an output's strings end to end, so they are decoded in one step."""
    if not count:
        return np.empty(0, object)
    pointers = _Pointers.from_address(address)
    first, last = pointers[0], pointers[count - 1]
    joined = _Bytes.from_address(first)[: last - first + len(c_char_p(last).value or b"")]
    return np.fromiter(joined.decode(errors="surrogateescape").split("\0"), object, count)
