"""Inputs for a library, as NumPy and ONNX save them."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from onnxkiln.basics.limits import Limits
from onnxkiln.reports.sample_files import sample_files
from onnxkiln.runtime.loader import Port, RunError

InputSource: TypeAlias = Path | Mapping[str, Any] | Sequence[Mapping[str, Any]]

_POSITION = re.compile(r"(?:arr|input)_([0-9]+)")
_UNREADABLE = "the inputs are not an .npz or .npy file of arrays, or a .pb file of a tensor"
_FILE_FAULTS = (
    *(ValueError, TypeError, KeyError, EOFError, DecodeError),
    *(zipfile.BadZipFile, zlib.error, NotImplementedError),
)


class UnreadableInputs(RunError):
    """The file holds no arrays that we can read."""


class Sample(NamedTuple):
    name: str  # empty if it stands alone
    inputs: dict[str, Any]  # by name, in the types of the library's ports


def given_samples(
    source: InputSource, ports: Sequence[Port], limits: Limits | None = None
) -> Iterator[Sample]:
    """At least one. Raises RunError where they cannot be read or do not fit."""
    count = 0
    for name, arrays in _arrays(source, {port.name for port in ports}, limits or Limits()):
        with naming_sample(name, RunError):
            sample = Sample(name, _fitted(arrays, ports))
        count += 1
        yield sample
    if not count:
        raise UnreadableInputs("the inputs hold no sample")


def given_inputs(source: InputSource, ports: Sequence[Port]) -> dict[str, Any]:
    """The only sample."""
    first, *others = islice(given_samples(source, ports), 2)
    if others:
        raise UnreadableInputs(f"the inputs hold several samples; choose one, such as {first.name}")
    return first.inputs


@contextmanager
def naming_sample(name: str, *kinds: type[Exception]) -> Iterator[None]:
    """Says which sample an error of these kinds is about."""
    try:
        yield
    except kinds as error:
        raise type(error)(f"{error} (in the sample '{name}')" if name else str(error)) from None


def _arrays(
    source: InputSource, names: Container[str], limits: Limits
) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if isinstance(source, Mapping):
        yield "", source
    elif isinstance(source, Path):
        with _reading():
            for sample, files in sample_files(source, limits):
                with naming_sample(sample, RunError), _reading():
                    arrays = dict(_named_array(*each, names) for each in files.items())
                yield sample, arrays
    else:
        for position, each in enumerate(source):
            if not isinstance(each, Mapping):
                raise UnreadableInputs("each sample in a list is a dictionary of arrays by name")
            yield f"inputs[{position}]", each


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except _FILE_FAULTS:
        raise UnreadableInputs(_UNREADABLE) from None


def _named_array(file: str, content: bytes, names: Container[str]) -> tuple[str, Any]:
    """A zip file that was made of a folder has that folder's name before each of its own."""
    own_name, array = _array(content)
    known = (each for each in (own_name, file) if each and each in names)
    if file.rpartition(".")[0] in names:  # an element of a sequence
        return next(known, file), array
    return next(known, file.rpartition("/")[2]), array


def _fitted(arrays: Mapping[str, Any], ports: Sequence[Port]) -> dict[str, Any]:
    by_name = {port.name: port for port in ports}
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
            (key := f"{port.name}.{len(inputs.get(port.name, ()))}") in inputs
            and key not in by_name
        ):
            inputs[port.name] = [*inputs.get(port.name, ()), inputs.pop(key)]
        if port.name in inputs:
            inputs[port.name] = _converted(inputs[port.name], port)
    return inputs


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
