"""How to connect to SQLite and to PostgreSQL, and what their errors mean."""

from __future__ import annotations

import sqlite3
from collections import namedtuple
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from onnxkiln_service.settings import StartupError, is_loopback
from onnxkiln_service.storage.errors import Unavailable, first_line, no_space

SQLITE_PATIENCE_SECONDS = 30
_OLDEST_SQLITE = (3, 35)  # the first with RETURNING
_DRIVER = "postgresql+psycopg"
# Unless the URL says otherwise. Without them, a server that vanishes hangs its clients for hours.
_TIMEOUTS = {"connect_timeout": "10", "keepalives_idle": "10", "tcp_user_timeout": "30000"}
# A process that freezes inside a write must not keep the lock from the others. It is a statement
# because PgBouncer refuses the `options` start-up parameter.
_LIMIT_IDLE_TRANSACTIONS = """SELECT set_config(name, '30s', false) FROM pg_settings
    WHERE name = 'idle_in_transaction_session_timeout' AND setting = '0'"""
# By its estimates it would compile retention's query, in 500 times as long as that takes to run.
_NO_JIT = "SELECT set_config(name, 'off', false) FROM pg_settings WHERE name = 'jit'"


def sqlite_engine(folder: Path, synchronous: str = "FULL") -> sa.Engine:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise StartupError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and the service needs "
            f"{'.'.join(map(str, _OLDEST_SQLITE))} or later; use another Python, "
            "or PostgreSQL through `database_url`"
        )
    url = sa.URL.create("sqlite", database=str(folder / "onnxkiln.sqlite"))
    engine = sa.create_engine(url, connect_args={"timeout": SQLITE_PATIENCE_SECONDS})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")
        connection.execute("PRAGMA secure_delete=ON")
        connection.execute(f"PRAGMA synchronous={synchronous}")
        connection.isolation_level = "IMMEDIATE"

    return engine


def execute_in_sqlite(
    connection: sa.Connection, sql: str, values: dict[str, Any]
) -> tuple[list[Any], int]:
    """The rows, and the number changed. SQLAlchemy would take several times as long as SQLite."""
    driver = connection.connection.driver_connection
    assert driver is not None
    try:
        cursor = driver.execute(sql, values)
        rows = cursor.fetchall()
    except sqlite3.Error as error:
        raise sa.exc.DBAPIError.instance(sql, None, error, sqlite3.Error) from error
    return list(map(_row_type(cursor.description)._make, rows)) if rows else [], cursor.rowcount


@cache
def _row_type(description: tuple[Any, ...]) -> Any:
    return namedtuple("Row", [column[0] for column in description], rename=True)


def postgresql_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(url, pool_pre_ping=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(_LIMIT_IDLE_TRANSACTIONS)
        connection.execute(_NO_JIT)
        connection.commit()

    @sa.event.listens_for(engine, "handle_error")
    def leave_a_standby(context: Any) -> None:
        """After a failover, only a new connection finds the new primary."""
        if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
            context.is_disconnect = True

    return engine


def postgresql_url(text: str) -> sa.URL:
    """libpq reads it, as SQLAlchemy has other rules for sockets, escapes and several hosts."""
    scheme, _, rest = text.partition("://")
    if scheme not in ("postgresql", "postgres", _DRIVER):
        raise StartupError("`database_url` must start with postgresql://")
    try:
        given = {key: str(value) for key, value in conninfo_to_dict(f"postgres://{rest}").items()}
        user, password, name = (given.pop(key, None) for key in ("user", "password", "dbname"))
        if (hosts := given.get("host", "").count(",") + 1) > 1:
            given.setdefault("target_session_attrs", "read-write")
            if "," not in (port := given.get("port", "")):  # SQLAlchemy wants one for each host
                given["port"] = ",".join([port] * hosts)
        url = sa.URL.create(_DRIVER, user, password, database=name, query=_TIMEOUTS | given)
        url.get_dialect()().create_connect_args(url)
    except (sa.exc.ArgumentError, psycopg.Error, ValueError):  # whose text may hold the password
        raise StartupError("`database_url` is not a valid URL") from None
    return url


def is_in_the_clear(connection: sa.Connection) -> bool:
    """Whether libpq has done without TLS on a network, and was not told to."""
    driver = connection.connection.driver_connection
    if not isinstance(driver, psycopg.Connection) or driver.pgconn.ssl_in_use:
        return False
    is_local = not driver.info.hostaddr or is_loopback(driver.info.hostaddr)
    return not is_local and driver.info.get_parameters().get("sslmode") != "disable"


@contextmanager
def translating_errors() -> Iterator[None]:
    """Raises Unavailable, or the system's error for a full disk, where the SQL is not at fault."""
    try:
        yield
    except sa.exc.TimeoutError as error:
        raise Unavailable("the database has no free connection") from error
    except sa.exc.DBAPIError as error:
        code = getattr(error.orig, "sqlite_errorname", None) or getattr(error.orig, "sqlstate", "")
        if code in ("SQLITE_FULL", psycopg.errors.DiskFull.sqlstate):
            raise no_space() from error
        is_outage = isinstance(error, sa.exc.OperationalError) and code != "SQLITE_ERROR"
        # psycopg's own, for a server whose notice that it hangs up comes as one more result.
        is_cut = isinstance(error.orig, psycopg.InternalError) and not code
        if is_outage or is_cut or error.connection_invalidated:
            raise Unavailable(f"the database: {first_line(error.orig or error)}") from error
        raise


@contextmanager
def setting_up() -> Iterator[None]:
    """A database that cannot be opened, or given its tables, is the operator's to repair."""
    try:
        yield
    except Unavailable as error:
        raise StartupError(f"cannot use {error}") from None
    except sa.exc.DBAPIError as error:
        message = f"cannot use the database: {first_line(error.orig or error)}"
        if isinstance(error.orig, psycopg.errors.InsufficientPrivilege):
            message += (
                "; the role must own the tables, and have CREATE on the database and its schema"
            )
        raise StartupError(message) from None
