"""The data folder, which one process owns at a time."""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

from onnxkiln_service.settings import StartupError


class DataFolder:
    def __init__(self, path: Path, min_free_bytes: int) -> None:
        self.path, self.min_free_bytes = path.expanduser().resolve(), min_free_bytes
        self._temporary = self.path / "tmp"
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._temporary.mkdir(exist_ok=True)
        except BlockingIOError:
            message = f"another onnxkiln process uses {self.path}; choose another `data_dir`"
            raise StartupError(message) from None
        except OSError as error:
            raise StartupError(f"cannot use {self.path} as `data_dir`: {error.strerror}") from None
        self._remove_scratch_folders()  # of a process that was killed

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(
            prefix="onnxkiln-", dir=self._temporary, ignore_cleanup_errors=True
        )

    def require_room(self, size: int) -> None:
        """The reserve lets the database record what happens to the jobs already accepted."""
        if shutil.disk_usage(self.path).free - size < self.min_free_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def close(self) -> None:
        self._remove_scratch_folders()
        os.close(self._lock)

    def _remove_scratch_folders(self) -> None:
        for folder in self._temporary.glob("onnxkiln-*"):
            shutil.rmtree(folder, ignore_errors=True)


def is_disk_full(error: BaseException) -> bool:
    """Whether `error`, of the system or of a database, means that there is no space left."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    cause = getattr(error, "orig", None)
    return (
        getattr(cause, "sqlite_errorname", None) == "SQLITE_FULL"
        or getattr(cause, "sqlstate", None) == "53100"
    )
