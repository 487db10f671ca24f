"""The data folder, which one process owns at a time."""

from __future__ import annotations

import shutil
import tempfile
import threading
import weakref
from pathlib import Path

import filelock

from onnxkiln_service.settings import StartupError
from onnxkiln_service.storage.errors import no_space


class DataFolder:
    def __init__(self, path: Path, min_free_bytes: int) -> None:
        self.path, self.min_free_bytes = path.expanduser().resolve(), min_free_bytes
        self._temporary = self.path / "tmp"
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
        self.remove_strays()  # of a process that was killed

    def scratch(self) -> tempfile.TemporaryDirectory[str]:
        with self._making:
            self._temporary.mkdir(exist_ok=True)
            folder = tempfile.TemporaryDirectory(
                prefix="onnxkiln-", dir=self._temporary, ignore_cleanup_errors=True
            )
            self._in_use.add(folder)
        return folder

    def remove_strays(self) -> None:
        """Even removing a scratch folder can fail, as it does without a descriptor to spare."""
        with self._making:
            in_use = {Path(folder.name) for folder in self._in_use}
            strays = set(self._temporary.glob("onnxkiln-*")) - in_use
        for folder in strays:
            shutil.rmtree(folder, ignore_errors=True)

    def require_room(self, size: int) -> None:
        """The reserve lets the database record what happens to the jobs already accepted."""
        if shutil.disk_usage(self.path).free - size < self.min_free_bytes:
            raise no_space()

    def close(self) -> None:
        self._in_use.clear()
        self.remove_strays()
        self._lock.release()
