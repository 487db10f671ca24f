"""Inputs for a library, as NumPy and ONNX save them."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from onnxkiln.runtime.loader import Port, RunError

_POSITION = re.compile(r"(?:arr|input)_([0-9]+)")
_UNREADABLE = "the inputs are not an .npz or .npy file of arrays, or a .pb file of a tensor"


class UnreadableInputs(RunError):
    """The file holds no arrays that we can read."""


def given_inputs(source: Path | Mapping[str, Any], ports: Sequence[Port]) -> dict[str, Any]:
    """By name, in the types of `ports`. Raises RunError where they cannot be read or do not fit."""
    by_name = {port.name: port for port in ports}
    arrays = _read(source, by_name) if isinstance(source, Path) else source
    inputs: dict[str, Any] = {}
    for key, value in arrays.items():
        name = key
        if key not in by_name and (match := _POSITION.fullmatch(key)):
            name = ports[int(match[1])].name if int(match[1]) < len(ports) else key
        if name in inputs:
            raise RunError(f"input {name!r} is given twice, by name and by position")
        inputs[name] = value
    for port in ports:
        # The elements of a sequence, as `onnxkiln run` saves them.
        while port.kind.endswith("sequence") and (
            (key := f"{port.name}.{len(inputs.get(port.name, ()))}") in inputs.keys() - by_name
        ):
            inputs[port.name] = [*inputs.get(port.name, ()), inputs.pop(key)]
        if port.name in inputs:
            inputs[port.name] = _converted(inputs[port.name], port)
    return inputs


def input_files(folder: Path) -> list[Path]:
    """The arrays in a folder. One of ONNX's test data sets also holds the expected outputs."""
    files = (path for path in sorted(folder.iterdir()) if path.suffix in (".npy", ".pb"))
    return [path for path in files if not re.fullmatch(r"output_[0-9]+", path.stem)]


def _read(path: Path, ports: Mapping[str, Port]) -> dict[str, Any]:
    arrays = {}
    try:
        for file, content in _files(path):
            name, array = _array(content)
            arrays[name if name and name in ports else file] = array
    except (ValueError, TypeError, KeyError, EOFError, DecodeError, zipfile.BadZipFile, zlib.error):
        raise UnreadableInputs(_UNREADABLE) from None
    return arrays


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each array's file, under its name without the extension. A lone one is the first input."""
    if path.is_dir():
        yield from ((each.stem, each.read_bytes()) for each in input_files(path))
    elif (content := path.read_bytes()).startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                yield name.removesuffix(PurePosixPath(name).suffix), archive.read(name)
    else:
        yield "arr_0", content


def _array(content: bytes) -> tuple[str | None, Any]:
    if content.startswith(b"\x93NUMPY"):
        if b"'|O'" in content[:64]:
            raise UnreadableInputs("the inputs hold pickled objects; save text with `astype(str)`")
        return None, np.load(io.BytesIO(content), allow_pickle=False)
    tensor = TensorProto.FromString(content)
    if tensor.data_location == TensorProto.EXTERNAL:  # which would read any file that it names
        raise UnreadableInputs("a tensor among the inputs keeps its data in another file")
    return tensor.name, numpy_helper.to_array(tensor)


def _converted(value: Any, port: Port) -> Any:
    """Floats may be rounded. Any other value must stay as it is."""
    if isinstance(value, list) and port.kind.endswith("sequence"):
        return [_converted(each, port) for each in value]
    if value is None or (array := np.asarray(value)).dtype == port.dtype:
        return value if value is None else array
    if array.dtype == np.dtype((np.void, port.dtype.itemsize)):
        return array.view(port.dtype)  # NumPy saves the bytes of a bfloat16, but not the type
    if port.dtype.kind == "O" and array.dtype.kind in "SU":
        return array.astype(str).astype(object) if array.dtype.kind == "U" else array
    if port.dtype.kind == "O" or not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise RunError(f"input {port.name!r} holds {array.dtype}, but must be {port.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(port.dtype)
        if "float" in port.dtype.name:
            misfits = np.isfinite(array) & ~np.isfinite(converted)
        else:
            misfits = converted != array
    if misfits.any():
        message = f"input {port.name!r} holds {array[misfits][0]}, which does not fit {port.dtype}"
        raise RunError(message)
    return converted
