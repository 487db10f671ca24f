"""Removes the jobs that are too old or take too much room, and the files that nothing holds."""

from __future__ import annotations

import threading
import time

from onnxkiln_service.jobs.ledger import remove_job
from onnxkiln_service.logs import log
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.blobs import stored_bytes

_BATCH = 50
# Oldest first: the jobs that ended before :before, and are not making a stage on demand. With
# joins in place of these subqueries, PostgreSQL would read every task.
_EXPIRED = f"""SELECT id FROM jobs
    WHERE parent IS NULL AND created < :before
    AND coalesce(cancelled, (SELECT finished FROM tasks WHERE tasks.id = jobs.task)) < :before
    AND (SELECT 1 FROM jobs AS child WHERE child.parent = jobs.id
        AND (SELECT finished IS NULL OR finished > :grace FROM tasks WHERE tasks.id = child.task)
        LIMIT 1) IS NULL
    ORDER BY created LIMIT {_BATCH}"""


class Retention:
    """No step takes longer for there being more jobs."""

    def __init__(self, settings: Settings, storage: Storage, stop: threading.Event) -> None:
        self.settings, self.storage, self._stop = settings, storage, stop

    def sweep(self) -> None:
        self.storage.folder.remove_strays()
        self.storage.blobs.release_strays()
        while not self._stop.is_set():
            start = time.monotonic()
            if not (self.storage.blobs.remove_unheld() or self.expire_some()):
                return
            # SQLite's writers do not take turns, so the others need a gap in which to find it free.
            self._stop.wait(time.monotonic() - start)

    def expire_some(self) -> int:
        """Returns how many jobs it removed."""
        settings, now = self.settings, time.time()
        grace = now - settings.retention_grace_seconds
        with self.storage.database.write() as db:
            expired = db.column(_EXPIRED, before=now - settings.retention_seconds, grace=grace)
            for id in expired:
                remove_job(id, db)
            if not expired and stored_bytes(db) > settings.retention_bytes:
                for id in db.column(_EXPIRED, before=grace, grace=grace):
                    remove_job(id, db)
                    expired.append(id)
                    if stored_bytes(db) <= settings.retention_bytes:
                        break
        for id in expired:
            log.info("job expired", extra={"job": id})
        return len(expired)
