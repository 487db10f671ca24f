"""What every process does in the background: heartbeats, noticing deaths, and retention."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from onnxkiln_service.jobs.queues import VERSION
from onnxkiln_service.jobs.retention import Retention
from onnxkiln_service.logs import log
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.errors import Unavailable

_MISSED_HEARTBEATS = 5
HEARTBEATS_PER_SWEEP = 10


class Maintenance:
    def __init__(self, settings: Settings, storage: Storage) -> None:
        self.settings, self.storage, self.database = settings, storage, storage.database
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self.retention = Retention(settings, storage, self._stop)
        # How often each (process, heartbeats) was seen. Counting looks needs no common clock, and
        # takes nobody for dead merely because the database was away.
        self._sightings: Counter[tuple[str, int]] = Counter()
        if not self.database.is_shared:  # the folder's lock proves that the others are dead
            with self.database.write() as db:
                db.run("DELETE FROM processes")
        self.beat()  # before this process holds anything

    def start(self) -> None:
        if self.database.is_shared:
            self.repeat(self.beat)

    def beat(self) -> None:
        with self.database.write() as db:
            sql = """INSERT INTO processes (id, heartbeats, version) VALUES (:id, 0, :version)
                ON CONFLICT (id) DO UPDATE SET heartbeats = processes.heartbeats + 1"""
            db.run(sql, id=self.storage.process, version=VERSION)
            seen = [(id, count) for id, count in db.rows("SELECT id, heartbeats FROM processes")]
            sightings = Counter({each: self._sightings[each] + 1 for each in seen})
            for (id, _), times in sightings.items():
                if times > _MISSED_HEARTBEATS:
                    db.run("DELETE FROM processes WHERE id = :id", id=id)
        self._sightings = sightings  # only now: where this write fails, so do the others'

    def leave(self) -> None:
        """Leaves the list of processes, so that others take over this one's work at once."""
        self._stop.set()
        for thread in self._threads:
            thread.join(timeout=5)
        with suppress(Unavailable, OSError), self.database.write() as db:
            db.run("DELETE FROM processes WHERE id = :id", id=self.storage.process)

    def repeat(self, chore: Callable[[], None], heartbeats: int = 1) -> None:
        def loop() -> None:
            while not self._stop.is_set():
                try:
                    chore()
                except Exception as error:
                    log.warning(
                        "maintenance failed", extra={"in": chore.__name__, "error": str(error)}
                    )
                self._stop.wait(heartbeats * self.settings.heartbeat_seconds)

        self._threads.append(threading.Thread(target=loop, daemon=True))
        self._threads[-1].start()
