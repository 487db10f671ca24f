"""SQLite or PostgreSQL behind one interface: reads, writes in turn, and news of changes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy as sa
import tenacity

from onnxkiln_service.logs import log
from onnxkiln_service.storage import engines
from onnxkiln_service.storage.errors import Unavailable

_WRITE_LOCK = int.from_bytes(b"onnxkiln")
_PATIENCE_SECONDS = 60


class Session:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.topics: set[str] = set()

    def run(self, sql: str, /, **values: Any) -> int:
        """Returns the number of rows changed."""
        return self._execute(sql, values)[1]

    def rows(self, sql: str, /, **values: Any) -> Sequence[Any]:
        return self._execute(sql, values)[0]

    def column(self, sql: str, /, **values: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, **values)]

    def value(self, sql: str, /, **values: Any) -> Any:
        """The first value of the first row, or None."""
        return next((row[0] for row in self.rows(sql, **values)), None)

    def announce(self, topic: str) -> None:
        """Tells the topic's subscribers, on every machine, once this write is committed."""
        self.topics.add(topic)

    def _execute(self, sql: str, values: dict[str, Any]) -> tuple[Sequence[Any], int]:
        if self.connection.dialect.name == "sqlite":
            return engines.execute_in_sqlite(self.connection, sql, values)
        result = self.connection.execute(sa.text(sql), values)
        return result.all() if result.returns_rows else (), result.rowcount


class Database:
    def __init__(self, postgresql_url: str | None, folder: Path) -> None:
        self.is_shared = postgresql_url is not None
        if postgresql_url is None:
            self.engine = engines.sqlite_engine(folder)
        else:
            self.engine = engines.postgresql_engine(engines.postgresql_url(postgresql_url))
        self._folder = folder
        self.url = self.engine.url.render_as_string(hide_password=False)
        self._writing = threading.Lock()
        self._subscribers: dict[Callable[[], object], Sequence[str]] = {}
        self._closed = threading.Event()
        self._has_remains = True  # of deleted rows
        with engines.setting_up(), self.engine.connect() as connection:
            if engines.is_in_the_clear(connection):
                advice = "add sslmode=verify-full to `database_url`, or sslmode=disable"
                log.warning("the database is reached without TLS", extra={"advice": advice})
        if self.is_shared:
            threading.Thread(target=self._listen, daemon=True).start()

    @contextmanager
    def read(self) -> Iterator[Session]:
        with engines.translating_errors(), self.engine.connect() as connection:
            yield Session(connection)

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Session]:
        """A transaction. Only one runs at a time, so that what it read is still so when it ends.

        SQLite does not wait for the disk unless it is `durable`. A power cut can then undo it,
        until the next that is.
        """
        with self._turn_to_write(), engines.translating_errors(), self.engine.begin() as connection:
            session = Session(connection)
            if self.is_shared:
                session.run(f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})")
            else:
                session.run(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                session.run("BEGIN IMMEDIATE")
            yield session
            for topic in session.topics if self.is_shared else ():
                session.run("SELECT pg_notify('onnxkiln', :topic)", topic=topic)
        for topic in session.topics:
            self._publish(topic)

    @contextmanager
    def subscribed(self, callback: Callable[[], object], *topics: str) -> Iterator[None]:
        """News can be lost with a connection, so a subscriber also looks for itself at times."""
        self._subscribers[callback] = topics
        try:
            yield
        finally:
            del self._subscribers[callback]

    def engine_for_queues(self) -> sa.Engine:
        """With an engine of its own, DBOS would not wait out a failover, and would wait for the
        disk to note each start and end, though a task that runs twice does no harm."""
        if self.is_shared:
            return engines.postgresql_engine(self.engine.url)
        return engines.sqlite_engine(self._folder, synchronous="NORMAL")

    def check(self) -> None:
        """Raises unless the database answers, and takes writes."""
        with self.read() as db:  # and rolled back: PostgreSQL's standbys refuse even this
            db.run("DELETE FROM processes WHERE FALSE" if self.is_shared else "SELECT 1")

    def scrub(self, *, has_deleted: bool = True) -> None:
        """Empties SQLite's log, which still has the rows that were deleted.

        Where a long reader, such as a backup, is in the way, a later call does it.
        """
        self._has_remains |= has_deleted
        if self.is_shared or not self._has_remains:
            return
        with suppress(Unavailable, OSError), self._turn_to_write(), self.read() as db:
            db.run("PRAGMA busy_timeout=250")
            try:
                self._has_remains = bool(db.value("PRAGMA wal_checkpoint(TRUNCATE)"))
            finally:
                db.run(f"PRAGMA busy_timeout={1000 * engines.SQLITE_PATIENCE_SECONDS}")

    def compact(self) -> None:
        """Writes SQLite's file anew, if the disk has room for that."""
        if not self.is_shared:
            with suppress(Unavailable, OSError), self.read() as db:
                db.run("VACUUM")

    def close(self) -> None:
        self._closed.set()
        self.engine.dispose()

    @contextmanager
    def _turn_to_write(self) -> Iterator[None]:
        if not self._writing.acquire(timeout=_PATIENCE_SECONDS):
            raise Unavailable("the database: an earlier write has not ended")
        try:
            yield
        finally:
            self._writing.release()

    def _publish(self, topic: str) -> None:
        for callback, wanted in self._subscribers.copy().items():
            if topic in wanted:
                callback()

    def _listen(self) -> None:
        def say_why(state: tenacity.RetryCallState) -> None:
            error = state.outcome and state.outcome.exception()
            log.warning("lost the database", extra={"error": str(error)})

        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(psycopg.Error),
            wait=tenacity.wait_fixed(2),
            stop=tenacity.stop_when_event_set(self._closed),
            before_sleep=say_why,
            retry_error_callback=lambda _: None,
        )(self._relay_notifications)

    def _relay_notifications(self) -> None:
        _, address = self.engine.dialect.create_connect_args(self.engine.url)
        with psycopg.connect(**address, autocommit=True) as connection:
            connection.execute("LISTEN onnxkiln")
            for callback in self._subscribers.copy():  # for news that was missed
                callback()
            for notice in connection.notifies():
                self._publish(notice.payload)
