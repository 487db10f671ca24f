"""Uploads and artifacts. Equal contents are stored once, and kept while something holds them.

A name is never used twice, so removing a blob cannot race with storing the same content again.
"""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from onnxkiln_service.storage.database import Database, Session
from onnxkiln_service.storage.objects import Objects


class BlobLost(Exception):
    """A blob was removed before it could be handed to a task."""


@dataclass(frozen=True)
class Blob:
    name: str
    digest: str
    size: int


@dataclass(frozen=True)
class LocalFile:
    path: Path
    digest: str
    size: int

    @staticmethod
    def of(path: Path) -> LocalFile:
        with path.open("rb") as file:
            return LocalFile(path, hashlib.file_digest(file, "sha256").hexdigest(), file.tell())


@dataclass
class Hold:
    """Blobs that this process keeps for a moment, until it hands them to a task."""

    id: str = field(default_factory=lambda: secrets.token_hex(16))
    blobs: list[Blob] = field(default_factory=list)

    def hand_to(self, task: str, db: Session) -> None:
        sql = "UPDATE holds SET holder = :task, process = NULL WHERE holder = :id"
        if db.run(sql, task=task, id=self.id) != len(self.blobs):
            raise BlobLost  # the other processes took this one for dead


class Blobs:
    def __init__(self, database: Database, objects: Objects, process: str) -> None:
        self.database, self.objects, self.process = database, objects, process

    @contextmanager
    def holding(self, contents: Sequence[LocalFile | Blob]) -> Iterator[Hold]:
        """Stores what is not stored yet. The hold has a blob for each of `contents`."""
        hold = Hold()
        new: dict[str, tuple[Blob, Path]] = {}
        with self.database.write() as db:
            for content in contents:
                hold.blobs.append(_find_or_register(content, new, db))
                sql = "INSERT INTO holds VALUES (:blob, :holder, :process)"
                db.run(sql, blob=hold.blobs[-1].name, holder=hold.id, process=self.process)
        try:
            if new:
                self._write(list(new.values()))
            yield hold
        finally:
            with self.database.write() as db:
                db.run("DELETE FROM holds WHERE holder = :id", id=hold.id)

    def remove_unheld(self) -> None:
        unheld = "NOT EXISTS (SELECT 1 FROM holds WHERE blob = blobs.name)"
        with self.database.write() as db:
            names = db.column(f"UPDATE blobs SET digest = NULL WHERE {unheld} RETURNING name")
        for name in names:
            self.objects.delete(name)
        with self.database.write() as db:
            for name in names:
                db.run("DELETE FROM blobs WHERE name = :name", name=name)

    def _write(self, new: Sequence[tuple[Blob, Path]]) -> None:
        for blob, path in new:
            self.objects.put(blob.name, path)
        with self.database.write() as db:
            for blob, _ in new:
                sql = """UPDATE blobs SET digest = :digest
                    WHERE name = :name AND EXISTS (SELECT 1 FROM holds WHERE blob = :name)"""
                db.run(sql, digest=blob.digest, name=blob.name)


def held_bytes(db: Session) -> int:
    held = "EXISTS (SELECT 1 FROM holds WHERE blob = blobs.name)"
    return int(db.value(f"SELECT coalesce(sum(size), 0) FROM blobs WHERE {held}"))


def _find_or_register(
    content: LocalFile | Blob, new: dict[str, tuple[Blob, Path]], db: Session
) -> Blob:
    """A new blob is listed before it is written, so that a crash leaves no unlisted object."""
    digest, size = content.digest, content.size
    if name := db.value("SELECT name FROM blobs WHERE digest = :digest", digest=digest):
        return Blob(name, digest, size)
    if isinstance(content, Blob):
        raise BlobLost
    if digest not in new:
        name = secrets.token_hex(16)
        db.run("INSERT INTO blobs VALUES (:name, NULL, :size)", name=name, size=size)
        new[digest] = Blob(name, digest, size), content.path
    return new[digest][0]
