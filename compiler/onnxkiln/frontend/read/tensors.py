"""Turns `TensorProto`s into arrays. External data is mapped, not read."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from onnxkiln.basics.files import BAD_PATH
from onnxkiln.basics.limits import Limits
from onnxkiln.diagnostics import ModelError
from onnxkiln.frontend.read.proto_types import data_of, read_dtype, text_of
from onnxkiln.frontend.read.wire import OWN_BYTES
from onnxkiln.ir import Array, DType, TensorType
from onnxkiln.symbolic import MAX_SIZE

_MAX_RANK = 32
_LEAST_MAPPED_BYTES, _MOST_MAPPINGS = 1 << 18, 128


class TensorReader:
    """A location is a key into `files`, or else a path inside the folder of the file `model`."""

    def __init__(self, files: Mapping[str, Path], model: Path | None, limits: Limits) -> None:
        self._files = {_normal(location): path for location, path in files.items()}
        self._model, self._limits = model, limits
        self._mapped: dict[str, Array] = {}
        self._readers: dict[str, str] = {}  # each given file stands for one location only
        self._densified_bytes = self._mappings = 0
        self.paths: dict[str, Path] = {}  # the files read so far

    def add_own_bytes(self, content: memoryview) -> None:
        self._mapped[OWN_BYTES] = np.frombuffer(content, np.uint8)

    def read(self, tensor: TensorProto | SparseTensorProto) -> Array:
        if isinstance(tensor, SparseTensorProto):
            return self._densify(tensor)
        type = tensor_type(tensor)
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                array = self._read_external(tensor, type.dtype)
            elif type.dtype is DType.string:
                strings = [data_of(each) for each in tensor.string_data]
                array = np.array(strings, object).reshape(tensor.dims)
            else:
                array = numpy_helper.to_array(tensor)
        except (ValueError, TypeError, IndexError):
            message = f"the data of tensor '{text_of(tensor.name)}' do not fit its type, {type}"
            raise ModelError("invalid-graph", message) from None
        return array.view(np.uint8).astype(bool) if type.dtype is DType.bool else array

    def _read_external(self, tensor: TensorProto, dtype: DType) -> Array:
        entries = {entry.key: text_of(entry.value) for entry in tensor.external_data}
        location = _normal(entries.get("location", ""))
        content = self._map(location)
        is_packed = dtype.bits < 8 and dtype is not DType.bool
        needed = -(-math.prod(tensor.dims) * (dtype.bits if is_packed else dtype.itemsize * 8) // 8)
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or needed
        if length != needed or offset < 0 or dtype is DType.string:
            raise ValueError
        if offset + length > content.size:
            message = f"external data file '{location}' is too short, at {content.size:,} bytes"
            help = "is it cut off, or another model's?"
            if content[:23].tobytes() == b"version https://git-lfs":
                help = "it is a Git LFS pointer; fetch the data with `git lfs pull`"
            raise ModelError("external-data", message, help=help)
        data = content[offset : offset + length]
        if is_packed:
            inline = TensorProto(data_type=dtype.code, dims=tensor.dims, raw_data=data.tobytes())
            return numpy_helper.to_array(inline)
        return data.view(dtype.numpy).reshape(tensor.dims)

    def _map(self, location: str) -> Array:
        if location not in self._mapped:
            try:
                path = self._find(location)
                content = self._load(path)
            except (OSError, ValueError, RuntimeError) as error:
                if isinstance(error, OSError) and error.errno not in (None, *BAD_PATH):
                    raise  # the machine's trouble, not the model's
                message = f"external data file '{location}' is missing or cannot be read"
                help = "keep it beside the model, or send it along as `data`"
                if self._files:
                    help += f"; the files given are {', '.join(map(repr, self._files))}"
                raise ModelError("external-data", message, help=help) from None
            self._mapped[location], self.paths[location] = np.asarray(content, np.uint8), path
        return self._mapped[location]

    def _load(self, path: Path) -> Array:
        """Each mapping holds a descriptor, and a model may have a file for every tensor."""
        if path.stat().st_size < _LEAST_MAPPED_BYTES or self._mappings == _MOST_MAPPINGS:
            return np.frombuffer(path.read_bytes(), np.uint8)
        self._mappings += 1
        return np.memmap(path, np.uint8, "r")

    def _find(self, location: str) -> Path:
        # Browsers and curl send a file under its last name alone.
        for key in (location, posixpath.basename(location)):
            if key in self._files and self._readers.setdefault(key, location) == location:
                return self._files[key]
        if self._model is not None:
            path = (self._model.parent / location).resolve()
            # In a download cache, the model and its data are both links into one other folder.
            is_sibling = path.parent == self._model.resolve().parent and "/" not in location
            if not (path.is_relative_to(self._model.parent.resolve()) or is_sibling):
                message = f"external data location '{location}' leads out of the model's folder"
                help = "copy the file into the folder, or give it as `data`"
                raise ModelError("external-data", message, help=help)
            if path.is_file():
                return path
        raise FileNotFoundError(location)

    def _densify(self, sparse: SparseTensorProto) -> Array:
        type, count = tensor_type(sparse), math.prod(sparse.dims)
        self._densified_bytes += count * type.dtype.itemsize
        what = "the dense size of the sparse tensors"
        self._limits.enforce("max_unpacked_bytes", self._densified_bytes, what)
        values, indices = self.read(sparse.values), self.read(sparse.indices)
        dense = np.full(count, "" if type.dtype is DType.string else 0, type.dtype.numpy)
        try:
            coordinates, shape = (
                (indices.T, sparse.dims) if indices.ndim == 2 else ([indices], count)
            )
            dense[np.ravel_multi_index(tuple(coordinates), shape)] = values.reshape(len(indices))
        except (ValueError, TypeError, IndexError):
            message = f"the indices of sparse tensor '{text_of(sparse.values.name)}' do not fit it"
            raise ModelError("invalid-graph", message) from None
        return dense.reshape(sparse.dims)


def tensor_type(tensor: TensorProto | SparseTensorProto) -> TensorType:
    values = tensor.values if isinstance(tensor, SparseTensorProto) else tensor
    shape = tuple(tensor.dims)
    extent = math.prod(size or 1 for size in shape[:_MAX_RANK])
    if len(shape) > _MAX_RANK or min(shape, default=0) < 0 or extent > MAX_SIZE:
        message = f"tensor '{text_of(values.name)}' has the impossible shape {list(shape)}"
        raise ModelError("invalid-graph", message)
    return TensorType(read_dtype(values.data_type), shape)


def _normal(location: str) -> str:
    return posixpath.normpath(location.replace("\\", "/"))
