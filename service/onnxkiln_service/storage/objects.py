"""Named files in a folder or an S3 bucket."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from obstore.store import LocalStore, S3Store

from onnxkiln_service.settings import MIB, Settings, StartupError


class Objects:
    def __init__(self, store: LocalStore | S3Store) -> None:
        self.store = store

    def put(self, name: str, source: Path) -> None:
        self.store.put(name, source, chunk_size=8 * MIB, max_concurrency=2)

    def fetch(self, name: str, destination: Path) -> None:
        with destination.open("wb") as file:
            for chunk in self.store.get(name).stream(MIB):
                file.write(chunk)

    async def stream(self, name: str, span: range) -> AsyncIterator[Any]:
        """Opens the object at once, so that a failure comes before any reply has begun."""
        part = await self.store.get_async(name, options={"range": (span.start, span.stop)})
        return part.stream(MIB)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.store.delete(name)

    def check(self) -> None:
        """Raises unless the store answers, and accepts our keys."""
        self.store.list_with_delimiter("absent")


class FolderObjects(Objects):
    """obstore would copy where a link will do, and it does not fsync."""

    def __init__(self, folder: Path) -> None:
        super().__init__(LocalStore(folder, mkdir=True))
        self.folder = folder

    def put(self, name: str, source: Path) -> None:
        _link_or_copy(source, self.folder / name)
        for path in (self.folder / name, self.folder):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def fetch(self, name: str, destination: Path) -> None:
        _link_or_copy(self.folder / name, destination)


def open_objects(settings: Settings, data_folder: Path) -> Objects:
    url = urlsplit(settings.storage_url or (data_folder / "blobs").as_uri())
    if url.scheme not in ("file", "s3") or (url.scheme == "file") == bool(url.netloc):
        raise StartupError("`storage_url` must be s3://BUCKET/PREFIX or file:///FOLDER")
    try:
        if url.scheme == "file":
            return FolderObjects(Path(unquote(url.path)))
        objects = Objects(_bucket(url.geturl(), settings))
        objects.check()
        return objects
    except Exception as error:  # obstore raises its own errors and several of Python's
        raise StartupError(f"cannot use `storage_url`: {str(error).splitlines()[0]}") from None


def _bucket(url: str, settings: Settings) -> S3Store:
    secret = settings.s3_secret_access_key
    config: Any = {
        "endpoint": settings.s3_endpoint,
        "region": settings.s3_region,
        "access_key_id": settings.s3_access_key_id,
        "secret_access_key": secret and secret.get_secret_value(),
    }
    given: Any = {name: value for name, value in config.items() if value}
    # The default timeout, 30 s, covers a whole download, which goes at the client's pace.
    client: Any = {"allow_http": True, "timeout": "6h", "read_timeout": "60s"}
    return S3Store.from_url(url, config=given, client_options=client)


def _link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP):
            raise
        shutil.copyfile(source, destination)
