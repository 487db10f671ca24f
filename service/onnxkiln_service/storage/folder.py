"""The data folder, which one process owns at a time."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path

import filelock

from onnxkiln_service.settings import MIB, StartupError

_BALLAST_BYTES = 4 * MIB


class DataFolder:
    def __init__(self, path: Path, min_free_bytes: int) -> None:
        self.path, self.min_free_bytes = path.expanduser().resolve(), min_free_bytes
        self._temporary = self.path / "tmp"
        self._ballast = self.path / "ballast"
        self._in_use: weakref.WeakSet[tempfile.TemporaryDirectory[str]] = weakref.WeakSet()
        self._making = threading.Lock()
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = filelock.FileLock(self.path / "lock", mode=0o600, thread_local=False)
            self._lock.acquire(blocking=False)
            self._temporary.mkdir(exist_ok=True)
        except filelock.Timeout:
            message = f"another onnxkiln process uses {self.path}; choose another `data_dir`"
            raise StartupError(message) from None
        except OSError as error:
            raise StartupError(f"cannot use {self.path} as `data_dir`: {error.strerror}") from None
        self.remove_orphans()  # of a process that was killed
        self.drop_ballast_if_full()

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        with self._making:
            self._temporary.mkdir(exist_ok=True)
            folder = tempfile.TemporaryDirectory(
                prefix="onnxkiln-", dir=self._temporary, ignore_cleanup_errors=True
            )
            self._in_use.add(folder)
        return folder

    def remove_orphans(self) -> None:
        """Even removing a scratch folder can fail, as it does without a descriptor to spare."""
        with self._making:
            in_use = {Path(folder.name) for folder in self._in_use}
            orphans = set(self._temporary.glob("onnxkiln-*")) - in_use
        for folder in orphans:
            shutil.rmtree(folder, ignore_errors=True)

    def has_room(self, size: int) -> bool:
        """The reserve lets the database record what happens to the jobs already accepted."""
        size += 0 if self._ballast.exists() else _BALLAST_BYTES
        return shutil.disk_usage(self.path).free - size >= self.min_free_bytes

    def temporary_bytes(self) -> int:
        """What will be free again once the uploads and compiles under way have ended."""
        total = 0
        for folder, _, names in os.walk(self._temporary):
            for name in names:
                with suppress(OSError):
                    status = Path(folder, name).lstat()
                    total += 512 * status.st_blocks * (status.st_nlink == 1)
        return total

    def take_on_ballast(self) -> None:
        """Even deleting a job is a write, so this file holds room for it on a disk that fills."""
        if not self._ballast.exists() and shutil.disk_usage(self.path).free > _BALLAST_BYTES + MIB:
            with self._ballast.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, _BALLAST_BYTES)

    def drop_ballast_if_full(self) -> None:
        if shutil.disk_usage(self.path).free < MIB:
            self._ballast.unlink(missing_ok=True)

    def close(self) -> None:
        self._in_use.clear()
        self.remove_orphans()
        self._lock.release()
