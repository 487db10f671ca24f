"""SQLite or PostgreSQL behind one interface: reads, writes in turn, and news of changes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy as sa

from onnxkiln_service.logs import log
from onnxkiln_service.settings import StartupError

_WRITE_LOCK = int.from_bytes(b"onnxkiln")


class Session:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self.topics: set[str] = set()

    def run(self, sql: str, /, **values: Any) -> int:
        """Returns the number of rows changed."""
        return self.connection.execute(sa.text(sql), values).rowcount

    def rows(self, sql: str, /, **values: Any) -> Sequence[Any]:
        return self.connection.execute(sa.text(sql), values).all()

    def column(self, sql: str, /, **values: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, **values)]

    def value(self, sql: str, /, **values: Any) -> Any:
        """The first value of the first row, or None."""
        return self.connection.scalar(sa.text(sql), values)

    def announce(self, topic: str) -> None:
        """Tells the topic's subscribers, on every machine, once this write is committed."""
        self.topics.add(topic)


class Database:
    def __init__(self, postgresql_url: str | None, folder: Path) -> None:
        self.is_shared = postgresql_url is not None
        self.engine = _postgresql(postgresql_url) if postgresql_url else _sqlite(folder)
        self.url = self.engine.url.render_as_string(hide_password=False)
        self._writing = threading.Lock()
        self._subscribers: dict[Callable[[], object], str] = {}
        self._closed = threading.Event()
        try:
            self.engine.connect().close()
        except sa.exc.DBAPIError as error:
            raise StartupError(f"cannot open the database: {error.orig}") from None
        if self.is_shared:
            threading.Thread(target=self._listen, daemon=True).start()

    @contextmanager
    def read(self) -> Iterator[Session]:
        with self.engine.connect() as connection:
            yield Session(connection)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """A transaction. Only one runs at a time, so that what it read is still so when it ends."""
        with self._writing, self.engine.begin() as connection:
            session = Session(connection)
            lock = f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
            session.run(lock if self.is_shared else "BEGIN IMMEDIATE")
            yield session
            for topic in session.topics if self.is_shared else ():
                session.run("SELECT pg_notify('onnxkiln', :topic)", topic=topic)
        for topic in session.topics:
            self._publish(topic)

    @contextmanager
    def subscribed(self, topic: str, callback: Callable[[], object]) -> Iterator[None]:
        """News can be lost with a connection, so a subscriber also looks for itself at times."""
        self._subscribers[callback] = topic
        try:
            yield
        finally:
            del self._subscribers[callback]

    def close(self) -> None:
        self._closed.set()
        self.engine.dispose()

    def _publish(self, topic: str) -> None:
        for callback, wanted in self._subscribers.copy().items():
            if wanted == topic:
                callback()

    def _listen(self) -> None:
        url = self.engine.url.set(drivername="postgresql").render_as_string(hide_password=False)
        while not self._closed.is_set():
            try:
                with psycopg.connect(url, autocommit=True) as connection:
                    connection.execute("LISTEN onnxkiln")
                    for notice in connection.notifies():
                        self._publish(notice.payload)
            except psycopg.Error as error:
                log.warning("lost the database", extra={"error": str(error)})
                self._closed.wait(2)


def _postgresql(url: str) -> sa.Engine:
    if not url.startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
        raise StartupError("`database_url` must start with postgresql://")
    try:
        parsed = sa.make_url(url).set(drivername="postgresql+psycopg")
    except (sa.exc.ArgumentError, ValueError):
        raise StartupError("`database_url` is not a valid URL") from None
    # A process that freezes inside a write must not keep the lock from the others.
    options = "-c idle_in_transaction_session_timeout=30s"
    arguments = {"connect_timeout": 10, "options": options}
    return sa.create_engine(parsed, pool_pre_ping=True, connect_args=arguments)


def _sqlite(folder: Path) -> sa.Engine:
    url = sa.URL.create("sqlite", database=str(folder / "onnxkiln.sqlite"))
    engine = sa.create_engine(url, connect_args={"timeout": 30})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")

    return engine
