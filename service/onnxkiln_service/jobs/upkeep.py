"""What every process does in the background: heartbeats, noticing deaths, and retention."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from onnxkiln_service.jobs.ledger import remove_job
from onnxkiln_service.jobs.tasks import IS_UNFINISHED
from onnxkiln_service.logs import log
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.blobs import held_bytes

_MISSED_HEARTBEATS = 5
_HEARTBEATS_PER_SWEEP = 10
# Oldest first: the jobs that ended before :before, and are not making a stage on demand.
_EXPIRED = f"""SELECT jobs.id FROM jobs JOIN tasks ON tasks.id = jobs.task
    WHERE parent IS NULL AND created < :before AND coalesce(cancelled, finished) < :before
    AND NOT EXISTS (
        SELECT 1 FROM jobs AS child JOIN tasks AS its ON its.id = child.task
        WHERE child.parent = jobs.id AND (its.{IS_UNFINISHED} OR its.finished > :grace))
    ORDER BY jobs.id LIMIT 1"""


class Upkeep:
    def __init__(self, settings: Settings, storage: Storage) -> None:
        self.settings, self.storage, self.database = settings, storage, storage.database
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        # How often each (process, heartbeats) was seen. Counting looks needs no common clock, and
        # takes nobody for dead merely because the database was away.
        self._sightings: Counter[tuple[str, int]] = Counter()
        if not self.database.is_shared:  # the folder's lock proves that the others are dead
            with self.database.write() as db:
                db.run("DELETE FROM processes")
        self.beat()  # before this process holds anything

    def start(self) -> None:
        self.repeat(self.beat)
        self.repeat(self.sweep, _HEARTBEATS_PER_SWEEP)

    def beat(self) -> None:
        with self.database.write() as db:
            sql = """INSERT INTO processes VALUES (:id, 0)
                ON CONFLICT (id) DO UPDATE SET heartbeats = processes.heartbeats + 1"""
            db.run(sql, id=self.storage.process)
            seen = [(id, count) for id, count in db.rows("SELECT id, heartbeats FROM processes")]
            self._sightings = Counter({each: self._sightings[each] + 1 for each in seen})
            for (id, _), times in self._sightings.items():
                if times > _MISSED_HEARTBEATS:
                    db.run("DELETE FROM processes WHERE id = :id", id=id)

    def sweep(self) -> None:
        settings, now = self.settings, time.time()
        with self.database.write() as db:
            dead = "process IS NOT NULL AND process NOT IN (SELECT id FROM processes)"
            db.run(f"DELETE FROM holds WHERE {dead}")
        grace = now - settings.retention_grace_seconds
        while self._expire_one(now - settings.retention_seconds, grace):
            pass
        while self._is_over_size() and self._expire_one(grace, grace):
            pass
        self.storage.blobs.remove_unheld()

    def leave(self) -> None:
        """Leaves the list of processes, so that others take over this one's work at once."""
        self._stop.set()
        for thread in self._threads:
            thread.join(timeout=5)
        with suppress(DBAPIError), self.database.write() as db:
            db.run("DELETE FROM processes WHERE id = :id", id=self.storage.process)

    def _is_over_size(self) -> bool:
        with self.database.read() as db:
            return held_bytes(db) > self.settings.retention_bytes

    def _expire_one(self, before: float, grace: float) -> bool:
        with self.database.write() as db:
            if id := db.value(_EXPIRED, before=before, grace=grace):
                remove_job(id, db)
                log.info("job expired", extra={"job": id})
        return id is not None and not self._stop.is_set()

    def repeat(self, chore: Callable[[], None], heartbeats: int = 1) -> None:
        def loop() -> None:
            while not self._stop.is_set():
                try:
                    chore()
                except Exception as error:
                    log.warning("upkeep failed", extra={"in": chore.__name__, "error": str(error)})
                self._stop.wait(heartbeats * self.settings.heartbeat_seconds)

        self._threads.append(threading.Thread(target=loop, daemon=True))
        self._threads[-1].start()
