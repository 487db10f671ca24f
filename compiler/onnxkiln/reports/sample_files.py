"""Finds the samples in a file or a folder of inputs. A sample is the inputs of one run."""

from __future__ import annotations

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeAlias

from onnxkiln.basics.limits import Limits, advice_to_raise
from onnxkiln.runtime.loader import RunError

# The content of each array's file, under its name without the extension.
ArrayFiles: TypeAlias = dict[str, bytes]
_Read: TypeAlias = Callable[[Sequence[str]], Iterable[bytes]]

_DATA_SET = re.compile(r"test_data_set_[0-9]+")
_EXPECTED_OUTPUT = re.compile(r"output_[0-9]+")
_ZIP = b"PK"


def sample_files(path: Path, limits: Limits) -> Iterator[tuple[str, ArrayFiles]]:
    """Each sample is read when its turn comes. One that stands alone has no name."""
    if path.is_dir():
        names = [each.relative_to(path).as_posix() for each in input_files(path)]
        yield from _samples(names, lambda chosen: ((path / n).read_bytes() for n in chosen), limits)
        return
    # A pipe can be read only once, and a zip file only by seeking.
    with path.open("rb") if path.is_file() else io.BytesIO(path.read_bytes()) as file:
        is_zip = file.read(len(_ZIP)) == _ZIP
        file.seek(0)
        if not is_zip:
            yield "", {"arr_0": file.read()}
            return
        with zipfile.ZipFile(file) as archive:
            yield from _samples(_members(archive), _reader(archive, limits), limits)


def input_files(folder: Path) -> list[Path]:
    """Those that hold inputs. ONNX's test data sets also hold the expected outputs."""
    data_sets = (each for each in folder.iterdir() if _DATA_SET.fullmatch(each.name))
    files = (file for each in (folder, *filter(Path.is_dir, data_sets)) for file in each.iterdir())
    return sorted(file for file in files if _holds_inputs(file.name) and not file.is_dir())


def _holds_inputs(name: str) -> bool:
    path = PurePosixPath(name)
    if path.name.startswith("."):
        return False
    return path.suffix == ".npz" or (
        path.suffix in (".npy", ".pb") and not _EXPECTED_OUTPUT.fullmatch(path.stem)
    )


def _samples(names: list[str], read: _Read, limits: Limits) -> Iterator[tuple[str, ArrayFiles]]:
    groups: dict[str, list[str]] = defaultdict(list)
    for name in names:
        groups[_sample_of(name)].append(name)
    if groups.keys() <= {""}:
        yield "", dict(zip(map(_without_suffix, names), read(names), strict=True))
        return
    for sample in sorted(groups, key=lambda name: (len(name), name)):  # so 9 precedes 10
        files = [name for name in groups[sample] if _holds_inputs(name)]
        if sample.endswith(".npz") and files:
            with zipfile.ZipFile(io.BytesIO(*read(files))) as archive:
                members = _members(archive)
                contents = _reader(archive, limits)(members)
                yield sample, dict(zip(map(_without_suffix, members), contents, strict=True))
        elif files:
            stems = (PurePosixPath(name).stem for name in files)
            yield sample or ".", dict(zip(stems, read(files), strict=True))


def _sample_of(name: str) -> str:
    """An .npz is a sample, and so is a data set. Any other arrays make one between them."""
    path = PurePosixPath(name)
    if path.suffix == ".npz":
        return name
    return str(path.parent) if _DATA_SET.fullmatch(path.parent.name) else ""


def _members(archive: zipfile.ZipFile) -> list[str]:
    """Without folders, and without what macOS adds to an archive."""
    names = (each.filename for each in archive.infolist() if not each.is_dir())
    return [n for n in names if not (n.startswith("__MACOSX/") or n.endswith(".DS_Store"))]


def _reader(archive: zipfile.ZipFile, limits: Limits) -> _Read:
    def read(names: Sequence[str]) -> Iterable[bytes]:
        packed = (each for each in map(archive.getinfo, names) if each.compress_type)
        if sum(each.file_size for each in packed) > limits.max_unpacked_bytes:
            message = (
                f"a sample, unpacked, exceeds the limit of {limits.max_unpacked_bytes:,} bytes"
            )
            raise RunError(f"{message}; {advice_to_raise('max_unpacked_bytes')}")
        return map(archive.read, names)

    return read


def _without_suffix(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)
