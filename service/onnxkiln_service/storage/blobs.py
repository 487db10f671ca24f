"""Uploads and artifacts. Equal contents are stored once for each owner, and kept while held.

A name is never used for other content or after its removal, so removing a blob cannot race with
storing the same content again. A damaged blob is repaired as soon as its content comes by.
Owners share no blob, so that none can tell from a size or a time what another has sent.
"""

from __future__ import annotations

import hashlib
import secrets
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from onnxkiln_service.logs import log
from onnxkiln_service.storage.database import Database, Session
from onnxkiln_service.storage.errors import BlobDamaged, BlobLost, Unavailable
from onnxkiln_service.storage.objects import Objects

_BATCH = 200
_IS_HELD = "EXISTS (SELECT 1 FROM holds WHERE blob = blobs.name)"
_STAGED_SECONDS = 3600
_FIND = "SELECT name, digest, size FROM blobs WHERE owner = :owner AND digest = :digest"
_REGISTER = "INSERT INTO blobs (name, size, owner) VALUES (:name, :size, :owner)"
_SET_STAMP = "UPDATE blobs SET stamp = :stamp WHERE name = :name"


@dataclass(frozen=True)
class Blob:
    name: str
    digest: str
    size: int


@dataclass(frozen=True)
class LocalFile:
    source: Path | bytes  # a small one need not be written, as it may be stored already
    digest: str
    size: int

    @staticmethod
    def of(source: Path | bytes) -> LocalFile:
        if isinstance(source, bytes):
            return LocalFile(source, hashlib.sha256(source).hexdigest(), len(source))
        with source.open("rb") as file:
            return LocalFile(source, hashlib.file_digest(file, "sha256").hexdigest(), file.tell())

    def read(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()


@dataclass
class Hold:
    """Blobs that this process keeps for a moment, until it hands them to a task."""

    id: str = field(default_factory=lambda: secrets.token_hex(16))
    blobs: list[Blob] = field(default_factory=list)
    is_handed_on: bool = False

    def hand_to(self, task: str, db: Session) -> None:
        sql = "UPDATE holds SET holder = :task, process = NULL WHERE holder = :id"
        if db.run(sql, task=task, id=self.id) != len(self.blobs):
            raise BlobLost  # the other processes took this one for dead
        self.is_handed_on = True


class Blobs:
    def __init__(self, database: Database, objects: Objects, process: str) -> None:
        self.database, self.objects, self.process = database, objects, process
        self._open_holds: set[str] = set()

    @contextmanager
    def holding(self, owner: str, contents: Sequence[LocalFile | Blob]) -> Iterator[Hold]:
        """Stores what is not stored, or not whole. The hold has a blob for each of `contents`."""
        hold, is_released = Hold(), False
        new: dict[str, Blob] = {}
        self._open_holds.add(hold.id)
        try:
            with self.database.write() as db:
                for content in contents:
                    hold.blobs.append(_find_or_register(owner, content, new, db))
                    sql = "INSERT INTO holds VALUES (:blob, :holder, :process)"
                    db.run(sql, blob=hold.blobs[-1].name, holder=hold.id, process=self.process)
            old = set(hold.blobs) - set(new.values())
            damaged = [blob for blob in old if not self.is_intact(blob)]
            given = {each.digest: each.source for each in contents if isinstance(each, LocalFile)}
            if any(blob.digest not in given for blob in damaged):
                raise BlobDamaged
            if wanting := [*new.values(), *damaged]:
                self._write(owner, {blob: given[blob.digest] for blob in wanting})
            yield hold
            is_released = hold.is_handed_on  # and committed, as nothing was raised
        finally:
            self._open_holds.remove(hold.id)
            if not is_released:
                with suppress(Unavailable, OSError), self.database.write() as db:  # or a sweep does
                    release(hold.id, db)

    def find(self, owner: str, digest: str) -> Blob | None:
        with self.database.read() as db:
            return next((Blob(*row) for row in db.rows(_FIND, owner=owner, digest=digest)), None)

    def stage(self, owner: str, content: LocalFile) -> None:
        """Keeps it for a job that is still to come, and gives the owner's others more time."""
        with self.holding(owner, [content]) as hold, self.database.write() as db:
            name = hold.blobs[0].name
            release(name, db)
            hold.hand_to(name, db)
            db.run("INSERT INTO staged VALUES (:name, 0) ON CONFLICT DO NOTHING", name=name)
            sql = """UPDATE staged SET expires = :expires
                WHERE (SELECT owner FROM blobs WHERE name = staged.blob) = :owner OR blob = :name"""
            db.run(sql, expires=time.time() + _STAGED_SECONDS, owner=owner, name=name)

    def unstage(self, names: Collection[str]) -> None:
        with self.database.read() as db:
            staged = set(db.column("SELECT blob FROM staged")).intersection(names)
        if staged:
            with self.database.write() as db:
                for name in staged:
                    _unstage(name, db)
            self.purge()

    def is_intact(self, *blobs: Blob) -> bool:
        """Reads an object only if it has been written since it was last known to be whole."""
        with self.database.read() as db:
            sql = "SELECT stamp FROM blobs WHERE name = :name"
            stamps = {blob: db.value(sql, name=blob.name) for blob in blobs}
        for blob, known in stamps.items():
            stamp = self.objects.stamp(blob.name)
            if stamp is None or (stamp != known and self.objects.digest(blob.name) != blob.digest):
                log.warning("a stored file is gone or changed", extra={"blob": blob.name})
                return False
            if stamp != known:
                self._set_stamp(blob, stamp)
        return True

    def mark_suspect(self, blob: Blob) -> None:
        """For whoever has read other bytes than it should hold. The next use checks it."""
        self._set_stamp(blob, None)

    def fetch(self, blob: Blob, destination: Path) -> None:
        if self.objects.stamp(blob.name) is None:
            raise BlobDamaged
        self.objects.fetch(blob.name, destination)
        if LocalFile.of(destination).digest != blob.digest:
            self.mark_suspect(blob)
            raise BlobDamaged

    def count(self) -> None:
        """From here on the totals are kept up with each change."""
        with self.database.write() as db:
            holder = """SELECT min(jobs.owner) FROM holds JOIN jobs ON jobs.task = holds.holder
                WHERE holds.blob = blobs.name"""
            db.run(f"UPDATE blobs SET owner = ({holder}) WHERE owner IS NULL")  # before format 3
            db.run("DELETE FROM owners")
            db.run("""INSERT INTO owners SELECT owner, sum(size) FROM blobs
                WHERE digest IS NOT NULL AND owner IS NOT NULL GROUP BY owner""")

    def release_orphans(self) -> None:
        """The holds of dead processes, of jobs that never came, and those left in an outage."""
        with self.database.write() as db:
            for name in db.column("SELECT blob FROM staged WHERE expires < :now", now=time.time()):
                _unstage(name, db)
            alive = db.column("SELECT id FROM processes")
            sql = "SELECT DISTINCT process, holder FROM holds WHERE process IS NOT NULL"
            for process, holder in db.rows(sql):
                is_left_over = process == self.process and holder not in self._open_holds
                if is_left_over or process not in alive:
                    release(holder, db)

    def purge(self) -> None:
        """Removes the blobs that nothing holds, now if it can. Otherwise a sweep does."""
        with suppress(Unavailable, OSError):
            while self.remove_unheld():
                pass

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

    def _write(self, owner: str, sources: dict[Blob, Path | bytes]) -> None:
        self.objects.put({blob.name: source for blob, source in sources.items()})
        stamps = {blob: self.objects.stamp(blob.name) for blob in sources}
        with self.database.write(durable=False) as db:  # handing them to a task is durable
            for blob, stamp in stamps.items():
                # Listed again, should the others have taken this process for dead and swept it.
                sql = f"{_REGISTER} ON CONFLICT DO NOTHING"
                db.run(sql, name=blob.name, size=blob.size, owner=owner)
                db.run(_SET_STAMP, stamp=stamp, name=blob.name)
                sql = f"""UPDATE blobs SET digest = :digest
                    WHERE name = :name AND digest IS NULL AND {_IS_HELD} RETURNING owner"""
                for its_owner in db.column(sql, digest=blob.digest, name=blob.name):
                    _add_to_total(its_owner, blob.size, db)

    def _set_stamp(self, blob: Blob, stamp: str | None) -> None:
        with suppress(Unavailable, OSError), self.database.write() as db:  # reading needs no writes
            db.run(_SET_STAMP, stamp=stamp, name=blob.name)


def release(holder: str, db: Session, only: str | None = None) -> None:
    """Of all the holder's blobs, or one. Those that nothing else holds are as good as gone."""
    sql = f"DELETE FROM holds WHERE holder = :id {'AND blob = :only' * bool(only)} RETURNING blob"
    for name in db.column(sql, id=holder, only=only):
        sql = f"""UPDATE blobs SET digest = NULL
            WHERE name = :name AND digest IS NOT NULL AND NOT {_IS_HELD} RETURNING owner, size"""
        for owner, size in db.rows(sql, name=name):
            _add_to_total(owner, -size, db)


def stored_bytes(db: Session) -> dict[str, int]:
    """By owner."""
    sql = "SELECT owner, stored_bytes FROM owners WHERE stored_bytes > 0"
    return dict(db.rows(sql))


def transfer(owner: str, new_owner: str, db: Session) -> None:
    db.run(
        "UPDATE blobs SET owner = :new_owner WHERE owner = :owner", owner=owner, new_owner=new_owner
    )
    sql = "DELETE FROM owners WHERE owner = :owner RETURNING stored_bytes"
    for size in db.column(sql, owner=owner):
        _add_to_total(new_owner, size, db)


def _unstage(name: str, db: Session) -> None:
    db.run("DELETE FROM staged WHERE blob = :name", name=name)
    release(name, db)


def _add_to_total(owner: str | None, size: int, db: Session) -> None:
    if owner is not None:  # or it was never counted
        sql = """INSERT INTO owners VALUES (:owner, :size)
            ON CONFLICT (owner) DO UPDATE SET stored_bytes = owners.stored_bytes + :size"""
        db.run(sql, owner=owner, size=size)


def _find_or_register(
    owner: str, content: LocalFile | Blob, new: dict[str, Blob], db: Session
) -> Blob:
    """A new blob is listed before it is written, so that a crash leaves no unlisted object."""
    digest, size = content.digest, content.size
    if name := db.value(_FIND, owner=owner, digest=digest):
        return Blob(name, digest, size)
    if isinstance(content, Blob):  # which, from before format 3, may count as another owner's
        if db.value("SELECT digest FROM blobs WHERE name = :name", name=content.name):
            return content
        raise BlobLost
    if digest not in new:
        new[digest] = Blob(secrets.token_hex(16), digest, size)
        db.run(_REGISTER, name=new[digest].name, size=size, owner=owner)
    return new[digest]
