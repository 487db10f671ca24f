"""Jobs, as users see them. Each stands for a task, which identical jobs share."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Sequence
from typing import Any

from onnxkiln import Options
from onnxkiln.target import resolve_target
from onnxkiln_service import metrics
from onnxkiln_service.jobs import tasks
from onnxkiln_service.jobs.queues import Queues, choose_queue
from onnxkiln_service.jobs.records import (
    ID_PATTERN,
    File,
    Job,
    Request,
    Result,
    Upload,
    cache_key,
    compiler_version,
)
from onnxkiln_service.logs import log
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.blobs import BlobLost
from onnxkiln_service.storage.database import Session

_SELECT = """SELECT jobs.*, status, stage, request, result, started, finished
    FROM jobs JOIN tasks ON tasks.id = jobs.task"""


class QueueFull(Exception):
    pass


class Ledger:
    def __init__(self, storage: Storage, max_queued: int) -> None:
        self.database, self.blobs, self.max_queued = storage.database, storage.blobs, max_queued
        self.queues = Queues(storage.database)

    def submit(
        self, owner: str, uploads: Sequence[Upload], options: Options, parent: str | None = None
    ) -> Job:
        """Once this returns, the job and its files are durable."""
        settled = options
        if options.target == "host":  # here and now, as the workers' CPUs may differ
            settled = options.model_copy(update={"target": resolve_target("host").name})
        previews = parent is None
        key, queue = cache_key(owner, uploads, settled, previews), choose_queue(uploads, options)
        job = {"owner": owner, "parent": parent, "options": options.model_dump_json()}
        with self.database.write() as db:
            if task := self._share(key, queue, db):
                return _add(job, task, db, cached=True)
        contents = [upload.content for upload in uploads]
        with self.blobs.holding(contents) as hold, self.database.write() as db:
            if task := self._share(key, queue, db):
                return _add(job, task, db, cached=True)
            pairs = zip(uploads, hold.blobs, strict=True)
            files = [File(role=each.role, name=each.name, blob=blob) for each, blob in pairs]
            request = Request(
                options=settled, files=files, previews=previews, compiler=compiler_version()
            )
            task = tasks.add(key, queue, request, db)
            hold.hand_to(task, db)
            self.queues.enqueue(queue, task, db)
            return _add(job, task, db, cached=False)

    def get(self, owner: str, id: str) -> Job | None:
        if not re.match(ID_PATTERN, id):  # PostgreSQL refuses some text outright
            return None
        with self.database.read() as db:
            rows = db.rows(f"{_SELECT} WHERE jobs.id = :id AND owner = :owner", id=id, owner=owner)
        return _job(rows[0]) if rows else None

    def page(self, owner: str, after: str | None, limit: int) -> list[Job]:
        older = "AND jobs.id < :after" if after else ""
        sql = f"""{_SELECT} WHERE owner = :owner AND parent IS NULL {older}
            ORDER BY jobs.id DESC LIMIT :limit"""
        with self.database.read() as db:
            return [_job(row) for row in db.rows(sql, owner=owner, after=after, limit=limit)]

    def cancel(self, job: Job) -> Job:
        """Its task goes on while another job wants it."""
        with self.database.write() as db:
            sql = f"""UPDATE jobs SET cancelled = :now WHERE id = :id AND cancelled IS NULL
                AND task IN (SELECT id FROM tasks WHERE {tasks.IS_UNFINISHED})"""
            db.run(sql, now=time.time(), id=job.id)
            tasks.release(job.task, db)
            rows = db.rows(f"{_SELECT} WHERE jobs.id = :id", id=job.id)
        return _job(rows[0]) if rows else job

    def delete(self, job: Job) -> None:
        with self.database.write() as db:
            remove_job(job.id, db)
        self.blobs.remove_unheld()

    def _share(self, key: str, queue: str, db: Session) -> str | None:
        """The task with this key. Where there is none, the queue must have room for one."""
        task: str | None = db.value("SELECT id FROM tasks WHERE key = :key", key=key)
        sql = "SELECT count(*) FROM tasks WHERE status = 'queued' AND queue = :queue"
        if task is None and db.value(sql, queue=queue) >= self.max_queued:
            raise QueueFull
        return task


def remove_job(id: str, db: Session) -> None:
    affected = db.column("SELECT DISTINCT task FROM jobs WHERE id = :id OR parent = :id", id=id)
    db.run("DELETE FROM jobs WHERE id = :id", id=id)
    for task in affected:
        tasks.release(task, db)


def _add(job: dict[str, Any], task: str, db: Session, *, cached: bool) -> Job:
    id = None
    if parent := job["parent"]:
        if not db.value("SELECT id FROM jobs WHERE id = :id", id=parent):
            raise BlobLost
        sql = "SELECT id FROM jobs WHERE parent = :parent AND task = :task"
        id = db.value(sql, parent=parent, task=task)
    if id is None:
        id = f"{time.time_ns():016x}{secrets.token_hex(8)}"  # so that IDs sort by age
        sql = "INSERT INTO jobs VALUES (:id, :owner, :task, :parent, :options, :cached, :now, NULL)"
        db.run(sql, **job, id=id, task=task, cached=cached, now=time.time())
        metrics.JOBS.labels(cached=str(cached).lower()).inc()
        log.info("job accepted", extra={"job": parent or id, "task": task, "cached": cached})
    return _job(db.rows(f"{_SELECT} WHERE jobs.id = :id", id=id)[0])


def _job(row: Any) -> Job:
    is_cancelled = row.cancelled is not None
    has_result = row.result is not None and not is_cancelled
    return Job(
        id=row.id,
        owner=row.owner,
        task=row.task,
        status="cancelled" if is_cancelled else row.status,
        stage=None if is_cancelled else row.stage,
        cached=bool(row.cached),
        options=Options.model_validate_json(row.options),
        request=Request.model_validate_json(row.request),
        result=Result.model_validate_json(row.result) if has_result else Result(),
        created=row.created,
        # A shared task may have begun, and even ended, before this job.
        started=row.started and max(row.started, row.created),
        finished=row.cancelled or (row.finished and max(row.finished, row.created)),
    )
