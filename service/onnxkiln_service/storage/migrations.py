"""The format of stored data, as the steps that build it. Never edit a released step: add one.

Each statement runs on both SQLite and PostgreSQL. Times are seconds since 1970.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnxkiln_service.settings import StartupError
from onnxkiln_service.storage.database import Database

_FORMAT_1 = (
    # A task is one compile. `request` and `result` are the JSON of jobs/records.py, and `key` is
    # null once later requests must not share it.
    """CREATE TABLE tasks (
        id TEXT PRIMARY KEY, key TEXT UNIQUE, queue TEXT NOT NULL, status TEXT NOT NULL,
        stage TEXT, request TEXT NOT NULL, result TEXT,
        started DOUBLE PRECISION, finished DOUBLE PRECISION)""",
    "CREATE INDEX tasks_by_status ON tasks (status, queue)",
    # A job is one request for a task. One with a parent makes a stage on demand, and is not listed.
    """CREATE TABLE jobs (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, task TEXT NOT NULL REFERENCES tasks,
        parent TEXT REFERENCES jobs ON DELETE CASCADE, options TEXT NOT NULL,
        cached BOOLEAN NOT NULL, created DOUBLE PRECISION NOT NULL, cancelled DOUBLE PRECISION)""",
    "CREATE INDEX jobs_by_owner ON jobs (owner, id)",
    "CREATE INDEX jobs_by_task ON jobs (task)",
    "CREATE INDEX jobs_by_parent ON jobs (parent)",
    # `digest` is null while the blob is being written, and again while it is being removed.
    "CREATE TABLE blobs (name TEXT PRIMARY KEY, digest TEXT, size BIGINT NOT NULL)",
    "CREATE INDEX blobs_by_digest ON blobs (digest)",
    # A blob is kept while something holds it: a task, or a process that is about to give it to one.
    """CREATE TABLE holds (
        blob TEXT NOT NULL REFERENCES blobs, holder TEXT NOT NULL, process TEXT)""",
    "CREATE INDEX holds_by_blob ON holds (blob)",
    "CREATE INDEX holds_by_holder ON holds (holder)",
    "CREATE TABLE processes (id TEXT PRIMARY KEY, heartbeats BIGINT NOT NULL)",
)
MIGRATIONS: Sequence[Sequence[str]] = (_FORMAT_1,)


def migrate(database: Database, migrations: Sequence[Sequence[str]] = MIGRATIONS) -> None:
    """Brings the database to the latest format, wholly or not at all."""
    with database.write() as db:
        db.run("CREATE TABLE IF NOT EXISTS formats (version INTEGER PRIMARY KEY)")
        current = db.value("SELECT coalesce(max(version), 0) FROM formats")
        if current > len(migrations):
            raise StartupError(
                f"the stored data has format {current}, and this release reads up to format "
                f"{len(migrations)}; upgrade onnxkiln"
            )
        for version, statements in enumerate(migrations[current:], current + 1):
            for statement in statements:
                db.run(statement)
            db.run("INSERT INTO formats VALUES (:version)", version=version)
