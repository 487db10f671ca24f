"""Uploads and artifacts. Equal contents are stored once, and kept while something holds them.

A name is never used for other content or after its removal, so removing a blob cannot race with
storing the same content again. A damaged blob is mended as soon as its content comes by.
"""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from onnxkiln_service.logs import log
from onnxkiln_service.storage.database import Database, Session
from onnxkiln_service.storage.errors import BlobDamaged, BlobLost, Unavailable
from onnxkiln_service.storage.objects import Objects

_BATCH = 200
_IS_HELD = "EXISTS (SELECT 1 FROM holds WHERE blob = blobs.name)"
_REGISTER = "INSERT INTO blobs (name, size) VALUES (:name, :size)"
_SET_STAMP = "UPDATE blobs SET stamp = :stamp WHERE name = :name"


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
        self._open_holds: set[str] = set()

    @contextmanager
    def holding(self, contents: Sequence[LocalFile | Blob]) -> Iterator[Hold]:
        """Stores what is not stored, or not whole. The hold has a blob for each of `contents`."""
        hold = Hold()
        new: dict[str, Blob] = {}
        self._open_holds.add(hold.id)
        try:
            with self.database.write() as db:
                for content in contents:
                    hold.blobs.append(_find_or_register(content, new, db))
                    sql = "INSERT INTO holds VALUES (:blob, :holder, :process)"
                    db.run(sql, blob=hold.blobs[-1].name, holder=hold.id, process=self.process)
            old = set(hold.blobs) - set(new.values())
            damaged = [blob for blob in old if not self.is_intact(blob)]
            paths = {each.digest: each.path for each in contents if isinstance(each, LocalFile)}
            if any(blob.digest not in paths for blob in damaged):
                raise BlobDamaged
            if wanting := [*new.values(), *damaged]:
                self._write({blob: paths[blob.digest] for blob in wanting})
            yield hold
        finally:
            self._open_holds.remove(hold.id)
            with suppress(Unavailable, OSError), self.database.write() as db:  # or a sweep does
                release(hold.id, db)

    def is_intact(self, blob: Blob) -> bool:
        """Reads the object only if it has been written since it was last known to be whole."""
        stamp = self.objects.stamp(blob.name)
        with self.database.read() as db:
            known = db.value("SELECT stamp FROM blobs WHERE name = :name", name=blob.name)
        if stamp is None or (stamp != known and self.objects.digest(blob.name) != blob.digest):
            log.warning("a stored file is gone or changed", extra={"blob": blob.name})
            return False
        if stamp != known:
            self._set_stamp(blob, stamp)
        return True

    def doubt(self, blob: Blob) -> None:
        """For whoever has read other bytes than it should hold."""
        self._set_stamp(blob, None)

    def fetch(self, blob: Blob, destination: Path) -> None:
        if self.objects.stamp(blob.name) is None:
            raise BlobDamaged
        self.objects.fetch(blob.name, destination)
        if LocalFile.of(destination).digest != blob.digest:
            self.doubt(blob)
            raise BlobDamaged

    def count(self) -> None:
        """From here on the total is kept up with each change."""
        with self.database.write() as db:
            total = "SELECT coalesce(sum(size), 0) FROM blobs WHERE digest IS NOT NULL"
            db.run(f"UPDATE totals SET stored_bytes = ({total})")

    def release_strays(self) -> None:
        """The holds of dead processes, and those that this one could not release in an outage."""
        with self.database.write() as db:
            alive = db.column("SELECT id FROM processes")
            sql = "SELECT DISTINCT process, holder FROM holds WHERE process IS NOT NULL"
            for process, holder in db.rows(sql):
                is_left_over = process == self.process and holder not in self._open_holds
                if is_left_over or process not in alive:
                    release(holder, db)

    def remove_unheld(self) -> int:
        """Removes some of the blobs that nothing holds, and returns how many."""
        with self.database.read() as db:
            sql = f"SELECT name FROM blobs WHERE digest IS NULL AND NOT {_IS_HELD} LIMIT {_BATCH}"
            names = db.column(sql)
        for name in names:
            self.objects.delete(name)
        if names:
            with self.database.write() as db:
                for name in names:
                    db.run("DELETE FROM blobs WHERE name = :name", name=name)
        return len(names)

    def _write(self, sources: dict[Blob, Path]) -> None:
        stamps = {}
        for blob, path in sources.items():
            self.objects.put(blob.name, path)
            stamps[blob] = self.objects.stamp(blob.name)
        with self.database.write() as db:
            for blob, stamp in stamps.items():
                # Listed again, should the others have taken this process for dead and swept it.
                db.run(f"{_REGISTER} ON CONFLICT DO NOTHING", name=blob.name, size=blob.size)
                db.run(_SET_STAMP, stamp=stamp, name=blob.name)
                sql = f"""UPDATE blobs SET digest = :digest
                    WHERE name = :name AND digest IS NULL AND {_IS_HELD}"""
                if db.run(sql, digest=blob.digest, name=blob.name):
                    _add_to_total(blob.size, db)

    def _set_stamp(self, blob: Blob, stamp: str | None) -> None:
        with suppress(Unavailable, OSError), self.database.write() as db:  # reading needs no writes
            db.run(_SET_STAMP, stamp=stamp, name=blob.name)


def release(holder: str, db: Session) -> None:
    """The blobs that nothing else holds are now as good as gone."""
    for name in db.column("DELETE FROM holds WHERE holder = :id RETURNING blob", id=holder):
        sql = f"""UPDATE blobs SET digest = NULL
            WHERE name = :name AND digest IS NOT NULL AND NOT {_IS_HELD} RETURNING size"""
        for size in db.column(sql, name=name):
            _add_to_total(-size, db)


def stored_bytes(db: Session) -> int:
    return int(db.value("SELECT stored_bytes FROM totals"))


def _add_to_total(size: int, db: Session) -> None:
    db.run("UPDATE totals SET stored_bytes = stored_bytes + :size", size=size)


def _find_or_register(content: LocalFile | Blob, new: dict[str, Blob], db: Session) -> Blob:
    """A new blob is listed before it is written, so that a crash leaves no unlisted object."""
    digest, size = content.digest, content.size
    if name := db.value("SELECT name FROM blobs WHERE digest = :digest", digest=digest):
        return Blob(name, digest, size)
    if isinstance(content, Blob):
        raise BlobLost
    if digest not in new:
        new[digest] = Blob(secrets.token_hex(16), digest, size)
        db.run(_REGISTER, name=new[digest].name, size=size)
    return new[digest]
