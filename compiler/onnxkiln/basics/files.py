"""Where caches are, and writing a file so that nobody sees it half done."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

# A path that the user chose cannot be used. Other system errors are not the user's mistake.
BAD_PATH = {
    errno.ENOENT,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.EEXIST,
    errno.ENAMETOOLONG,
    errno.ELOOP,
}


def cache_folder() -> Path:
    if folder := os.environ.get("ONNXKILN_CACHE_DIR"):
        return Path(folder).absolute()
    import platformdirs  # not at the top, as loading a library needs none of it

    return platformdirs.user_cache_path("onnxkiln", appauthor=False).absolute()


def open_executable(path: Path) -> BinaryIO:
    """A new file, with the mode that a linker gives. A server's sandbox allows no `chmod`."""
    return open(path, "wb", opener=partial(os.open, mode=0o777))


def scratch_beside(path: Path) -> Path:
    return path.with_name(f".onnxkiln-{os.urandom(8).hex()}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write, which then takes the place of `path`.

    Writing over a library in place would crash every process that has it loaded.
    """
    if path.exists() and not path.is_file():  # a pipe or a device, such as /dev/stdout
        with open(path, "wb") as stream, tempfile.TemporaryDirectory(prefix="onnxkiln-") as folder:
            yield (scratch := Path(folder, "output"))
            with open(scratch, "rb") as content:
                shutil.copyfileobj(content, stream)
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"the folder {path.parent} does not exist")
    scratch = scratch_beside(path)
    try:
        yield scratch
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)
