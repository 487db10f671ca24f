"""Writes the zip files that hold a library: bundles and wheels."""

from __future__ import annotations

import hashlib
import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path

from onnxkiln.basics.files import replacing
from onnxkiln.basics.weights_names import EXTENSION
from onnxkiln.linking.description import Description


def large_members(library: Path, description: Description, weights: Path | None) -> dict[str, Path]:
    """The library and its separate weights, by their names in an archive."""
    members = {f"model{description.target.platform.extension}": library}
    return members | ({f"model{EXTENSION}": weights} if weights else {})


def library_digest(library: Path) -> bytes:
    with open(library, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def write_archive(
    output: Path, libraries: Mapping[str, Path], texts: Mapping[str, str | bytes], comment: str = ""
) -> None:
    with replacing(output) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.comment = comment.encode()
        for name, library in libraries.items():
            entry = _entry(name, 0o644 if name.endswith(EXTENSION) else 0o755)
            # stored: weights deflate slowly, and hardly at all
            entry.file_size = library.stat().st_size
            with open(library, "rb") as source, archive.open(entry, "w") as member:
                shutil.copyfileobj(source, member, 1 << 20)
        for name, text in texts.items():
            archive.writestr(_entry(name, 0o644), text, zipfile.ZIP_DEFLATED)


def _entry(name: str, mode: int) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)  # with a fixed date, so that archives are reproducible
    entry.external_attr = (0o100000 | mode) << 16
    return entry
