"""The format of stored data, as the steps that build it. Never edit a released step: add one.

Each statement runs on both SQLite and PostgreSQL. Times are seconds since 1970.
"""

from __future__ import annotations

from collections.abc import Sequence

import sqlalchemy as sa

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
_FORMAT_2 = (
    # Owners take turns in a queue, and each has only a share of it. Both are read only while the
    # task is queued. The name is not `owner`, which the queries of format 1 would find ambiguous
    # while their processes await an upgrade.
    "ALTER TABLE tasks ADD COLUMN sender TEXT",
    "ALTER TABLE tasks ADD COLUMN turn INTEGER NOT NULL DEFAULT 0",
    """UPDATE tasks SET sender = (SELECT min(owner) FROM jobs WHERE task = tasks.id)
        WHERE status = 'queued'""",
    # Whether any token that knows the job's ID may read it.
    "ALTER TABLE jobs ADD COLUMN shared BOOLEAN NOT NULL DEFAULT FALSE",
    # What the store said of the object when it was last known to be whole.
    "ALTER TABLE blobs ADD COLUMN stamp TEXT",
    # The rest lets retention find its work without reading every row. A blob now loses its digest
    # together with its last hold, and `totals` has the size of those that have one.
    "DROP INDEX jobs_by_parent",
    "CREATE INDEX jobs_by_parent ON jobs (parent) WHERE parent IS NOT NULL",
    "CREATE INDEX jobs_by_age ON jobs (created) WHERE parent IS NULL",
    "CREATE INDEX holds_by_process ON holds (process, holder) WHERE process IS NOT NULL",
    "UPDATE blobs SET digest = NULL WHERE NOT EXISTS (SELECT 1 FROM holds WHERE blob = blobs.name)",
    "CREATE TABLE totals (stored_bytes BIGINT NOT NULL)",
    "INSERT INTO totals VALUES (0)",  # each process counts as it starts
)
_FORMAT_3 = (
    # It only adds, as processes of format 2 go on beside it during an upgrade. They alone still
    # write `totals`. Each owner now has blobs of its own, and `owners` has their size.
    "ALTER TABLE blobs ADD COLUMN owner TEXT",
    "CREATE INDEX blobs_by_owner ON blobs (owner, digest)",
    "CREATE TABLE owners (owner TEXT PRIMARY KEY, stored_bytes BIGINT NOT NULL)",
    # A blob that was sent ahead of its job, and holds itself until then.
    "CREATE TABLE staged (blob TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL)",
    # Retention spares a job until this time.
    "ALTER TABLE jobs ADD COLUMN kept_until DOUBLE PRECISION NOT NULL DEFAULT 0",
    "CREATE INDEX jobs_kept ON jobs (owner) WHERE kept_until > 0",
    # Which tasks a process makes and runs: see jobs/queues.py.
    "ALTER TABLE processes ADD COLUMN version TEXT",
    # How many workers have begun it.
    "ALTER TABLE tasks ADD COLUMN tries INTEGER NOT NULL DEFAULT 0",
)
MIGRATIONS: Sequence[Sequence[str]] = (_FORMAT_1, _FORMAT_2, _FORMAT_3)


def migrate(database: Database, migrations: Sequence[Sequence[str]] = MIGRATIONS) -> None:
    """Brings the database to the latest format, wholly or not at all."""
    with database.write() as db:
        if not sa.inspect(db.connection).has_table("formats"):  # IF NOT EXISTS would need CREATE
            db.run("CREATE TABLE formats (version INTEGER PRIMARY KEY)")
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
    if 0 < current < len(migrations):
        database.compact()  # earlier releases left deleted rows in the file
