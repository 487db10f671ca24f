"""Removes the jobs that are too old or take too much room, and the files that nothing holds."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from onnxkiln_service.jobs.ledger import remove_job
from onnxkiln_service.logs import log
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.blobs import stored_bytes
from onnxkiln_service.storage.database import Session
from onnxkiln_service.storage.errors import Unavailable, no_space
from onnxkiln_service.tokens import user_label

_BATCH = 50
_SHARE_OF_DISK = 0.9  # the rest is for the uploads and compiles that come before the next sweep
# The jobs that ended before :before, and are neither kept nor making a stage on demand. With joins
# in place of these subqueries, PostgreSQL would read every task.
_EXPIRED = """SELECT id, owner FROM jobs
    WHERE parent IS NULL AND created < :before AND kept_until < :now
    AND coalesce(cancelled, (SELECT finished FROM tasks WHERE tasks.id = jobs.task)) < :before
    AND (SELECT 1 FROM jobs AS child WHERE child.parent = jobs.id
        AND (SELECT finished IS NULL OR finished > :grace FROM tasks WHERE tasks.id = child.task)
        LIMIT 1) IS NULL"""
_OLDEST = f"{_EXPIRED} ORDER BY created LIMIT {_BATCH}"
_OLDEST_OF_OWNER = f"{_EXPIRED} AND owner = :owner ORDER BY id LIMIT {_BATCH}"


class Retention:
    """No step takes longer for there being more jobs."""

    def __init__(self, settings: Settings, storage: Storage, stop: threading.Event) -> None:
        self.settings, self.storage, self._stop = settings, storage, stop

    def sweep(self) -> None:
        self.storage.folder.remove_orphans()
        with suppress(OSError, Unavailable):  # on a full disk, the rest makes room for this
            self.storage.blobs.release_orphans()
        self._free({})
        self.storage.folder.take_on_ballast()

    def make_room(self, owner: str, size: int) -> None:
        """For a file in the data folder. Raises if the disk is full of what cannot go."""
        folder = self.storage.folder
        if not folder.has_room(size) and self.settings.storage_url is None:
            self._free({owner: size})
        if not folder.has_room(size):
            raise no_space()

    def _free(self, wanted: Mapping[str, int]) -> None:
        while not self._stop.is_set():
            start = time.monotonic()
            if not (self.storage.blobs.remove_unheld() or self.expire_some(wanted)):
                break
            # SQLite's writers do not take turns, so the others need a gap in which to find it free.
            self._stop.wait(time.monotonic() - start)
        self.storage.database.scrub(has_deleted=False)

    def expire_some(self, wanted: Mapping[str, int] | None = None) -> int:
        """`wanted` has the bytes that owners are about to add. Returns how many jobs it removed."""
        now, free = time.time(), self.storage.objects.free_bytes()
        times = {"now": now, "grace": now - self.settings.retention_grace_seconds}
        with self.storage.database.write() as db:
            expired = db.rows(_OLDEST, before=now - self.settings.retention_seconds, **times)
            for job in expired:
                remove_job(job.id, self.storage, db)
            expired = expired or self._evict(wanted or {}, free, times, db)
        for job in expired:
            log.info("job expired", extra={"job": job.id, "user": user_label(job.owner)})
        if expired:
            self.storage.database.scrub()
        return len(expired)

    def _evict(
        self, wanted: Mapping[str, int], free: int | None, times: dict[str, float], db: Session
    ) -> list[Any]:
        """Only from owners that have more than an equal share, and first from the largest."""
        sizes = Counter(stored_bytes(db))
        budget = self._budget(sizes.total(), sum(wanted.values()), free)
        sizes.update(wanted)
        evicted = []
        for owner, size in sizes.most_common():
            excess = min(sizes.total() - budget, size - budget / len(sizes))
            if excess <= 0:
                break
            goal = size - wanted.get(owner, 0) - excess
            for job in db.rows(_OLDEST_OF_OWNER, owner=owner, before=times["grace"], **times):
                remove_job(job.id, self.storage, db)
                evicted.append(job)
                if stored_bytes(db).get(owner, 0) <= goal:
                    break
            if evicted:
                break
        return evicted

    def _budget(self, stored: int, wanted: int, free: int | None) -> float:
        """What may be stored: `retention_bytes`, or less if the disk has no room for that."""
        budget = self.settings.retention_bytes + wanted
        if free is None:
            return budget
        room = stored + free - self.settings.min_free_bytes
        if self.settings.storage_url is None and not wanted:
            room += self.storage.folder.temporary_bytes()
        # Where something else fills the disk, so that no upload would fit anyway, the jobs stay.
        return min(budget, _SHARE_OF_DISK * room) if room > wanted else budget
