"""Named files in a folder or an S3 bucket."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from obstore.store import LocalStore, S3Store

from onnxkiln_service.settings import MIB, Settings, StartupError
from onnxkiln_service.storage.errors import Unavailable, first_line, is_disk_full


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # obstore raises its own errors and several of Python's
        if is_disk_full(error) or isinstance(error, Unavailable):
            raise
        raise Unavailable(f"the storage: {first_line(error)}") from error


class Objects:
    def __init__(self, store: LocalStore | S3Store, impatient: S3Store | None = None) -> None:
        self.store, self._impatient = store, impatient or store

    @_translating_errors()
    def put(self, sources: Mapping[str, Path | bytes]) -> None:
        for name, source in sources.items():
            self.store.put(name, source, chunk_size=8 * MIB, max_concurrency=2)

    @_translating_errors()
    def read(self, name: str) -> bytes | None:
        """None if there is no such object."""
        with suppress(FileNotFoundError):
            return bytes(self.store.get(name).bytes())
        return None

    @_translating_errors()
    def fetch(self, name: str, destination: Path) -> None:
        with destination.open("wb") as file:
            for chunk in self.store.get(name).stream(MIB):
                file.write(chunk)

    async def stream(self, name: str, span: range) -> AsyncIterator[Any]:
        """Opens the object at once, so that a failure comes before any reply has begun."""
        with _translating_errors():
            part = await self.store.get_async(name, options={"range": (span.start, span.stop)})
        return part.stream(MIB)

    @_translating_errors()
    def stamp(self, name: str) -> str | None:
        """A text that changes whenever the object is written. None if there is no such object."""
        try:
            found = self.store.head(name)
        except FileNotFoundError:
            self.check()  # a store that is away has not lost anything
            return None
        return f"{found['size']} {found['e_tag']}"

    @_translating_errors()
    def digest(self, name: str) -> str:
        digest = hashlib.sha256()
        for chunk in self.store.get(name).stream(MIB):
            digest.update(chunk)
        return digest.hexdigest()

    @_translating_errors()
    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.store.delete(name)

    def free_bytes(self) -> int | None:
        """None for a store that does not fill."""
        return None

    @_translating_errors()
    def check(self) -> None:
        """Raises unless the store answers within seconds, and accepts our keys."""
        self._impatient.list_with_delimiter("absent")


class FolderObjects(Objects):
    """obstore would copy where a link will do, and it does not fsync."""

    def __init__(self, folder: Path, *, is_shared: bool) -> None:
        super().__init__(LocalStore(folder, mkdir=True))
        self.folder, self._is_shared = folder, is_shared
        self._syncing = ThreadPoolExecutor(8)  # a disk serves several at once as fast as one

    @_translating_errors()
    def put(self, sources: Mapping[str, Path | bytes]) -> None:
        self.check()
        for name, source in sources.items():
            (self.folder / name).unlink(missing_ok=True)  # a damaged one
            if isinstance(source, bytes):
                (self.folder / name).write_bytes(source)
            else:
                _link_or_copy(source, self.folder / name)
        list(self._syncing.map(_sync, [*(self.folder / name for name in sources), self.folder]))

    @_translating_errors()
    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.folder / name).read_bytes()
        return None

    @_translating_errors()
    def fetch(self, name: str, destination: Path) -> None:
        _link_or_copy(self.folder / name, destination)

    @_translating_errors()
    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    @_translating_errors()
    def check(self) -> None:
        if not self._is_shared:  # a shared one that is gone is more likely not mounted
            self.folder.mkdir(exist_ok=True)
        if not os.access(self.folder, os.R_OK | os.W_OK | os.X_OK):
            raise Unavailable(f"the storage: {self.folder} is gone, or cannot be written")


def open_objects(settings: Settings, data_folder: Path) -> Objects:
    url = urlsplit(settings.storage_url or (data_folder / "blobs").as_uri())
    if url.scheme not in ("file", "s3") or (url.scheme == "file") == bool(url.netloc):
        raise StartupError("`storage_url` must be s3://BUCKET/PREFIX or file:///FOLDER")
    try:
        if url.scheme == "file":
            return FolderObjects(Path(unquote(url.path)), is_shared=bool(settings.storage_url))
        # The timeout covers a whole download, which goes at the client's pace. Retries are few, as
        # workers and clients have their own.
        patient = _bucket(url.geturl(), settings, retries=3, timeout="6h", read_timeout="60s")
        patient.list_with_delimiter("absent")
        return Objects(patient, _bucket(url.geturl(), settings, retries=0, timeout="3s"))
    except Exception as error:
        advice = "; install the system's CA certificates" * ("No CA certificates" in str(error))
        raise StartupError(f"cannot use `storage_url`: {first_line(error)}{advice}") from None


def _bucket(url: str, settings: Settings, *, retries: int, **timeouts: str) -> S3Store:
    secret = settings.s3_secret_access_key
    config: Any = {
        "endpoint": settings.s3_endpoint,
        "region": settings.s3_region,
        "access_key_id": settings.s3_access_key_id,
        "secret_access_key": secret and secret.get_secret_value(),
    }
    given: Any = {name: value for name, value in config.items() if value}
    client: Any = {"allow_http": True, **timeouts}
    retrying: Any = {"max_retries": retries, "retry_timeout": timedelta(seconds=15)}
    return S3Store.from_url(url, config=given, client_options=client, retry_config=retrying)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP):
            raise
        shutil.copyfile(source, destination)
