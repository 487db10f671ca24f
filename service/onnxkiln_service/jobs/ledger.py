"""Jobs, as users see them. Each stands for a task, which identical jobs share."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onnxkiln import Options
from onnxkiln.driver.fingerprint import compiler_version
from onnxkiln.target import resolve_target
from onnxkiln_service import metrics
from onnxkiln_service.jobs import tasks
from onnxkiln_service.jobs.queues import Queues, choose_queue, standing
from onnxkiln_service.jobs.records import (
    ID_PATTERN,
    File,
    Job,
    Request,
    Result,
    Upload,
    cache_key,
)
from onnxkiln_service.logs import log
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.blobs import Blob, LocalFile
from onnxkiln_service.storage.database import Session
from onnxkiln_service.storage.errors import BlobLost, Unavailable

_SELECT = """SELECT jobs.*, status, stage, request, result, started, finished
    FROM jobs JOIN tasks ON tasks.id = jobs.task"""


class QueueFull(Exception):
    def __init__(self, *, only_for_owner: bool) -> None:
        self.only_for_owner = only_for_owner


class Ledger:
    def __init__(self, storage: Storage, settings: Settings) -> None:
        self.database, self.blobs, self.settings = storage.database, storage.blobs, settings
        self.queues = Queues(storage.database)

    def submit(
        self,
        owner: str,
        uploads: Sequence[Upload],
        options: Options,
        parent: str | None = None,
        *,
        previews: bool = True,
        fresh: bool = False,
    ) -> Job:
        """Once this returns, the job and its files are durable."""
        settled = options
        if options.target == "host":  # here and now, as the workers' CPUs may differ
            settled = options.model_copy(update={"target": resolve_target("host").name})
        key, queue = cache_key(owner, uploads, settled, previews), choose_queue(uploads, options)
        job = {"owner": owner, "parent": parent, "options": options.model_dump_json()}
        contents = [upload.content for upload in uploads]
        unfit = self._unfit_to_share(key, contents, fresh)
        with self.database.write() as db:
            if unfit:
                tasks.uncache(unfit, db)
            if task := _task_with(key, db):
                return _add(job, task, db, cached=True)
            self._take_turn(owner, queue, db)  # so that a refusal comes before anything is stored
        with self.blobs.holding(contents) as hold, self.database.write() as db:
            if task := _task_with(key, db):
                return _add(job, task, db, cached=True)
            turn = self._take_turn(owner, queue, db)
            pairs = zip(uploads, hold.blobs, strict=True)
            files = [File(role=each.role, name=each.name, blob=blob) for each, blob in pairs]
            request = Request(
                options=settled, files=files, previews=previews, compiler=compiler_version()
            )
            task = tasks.add(owner, key, queue, turn, request, db)
            hold.hand_to(task, db)
            self.queues.enqueue(queue, turn, task, db)
            return _add(job, task, db, cached=False)

    def get(self, reader: str, id: str) -> Job | None:
        """One of the reader's own jobs, or one that is shared."""
        if not re.match(ID_PATTERN, id):  # PostgreSQL refuses some text outright
            return None
        sql = f"{_SELECT} WHERE jobs.id = :id AND (owner = :reader OR shared)"
        with self.database.read() as db:
            rows = db.rows(sql, id=id, reader=reader)
        return _job(rows[0], reader) if rows else None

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
                AND EXISTS (SELECT 1 FROM tasks WHERE id = jobs.task AND {tasks.IS_UNFINISHED})"""
            db.run(sql, now=time.time(), id=job.id)
            tasks.release(job.task, db)
            rows = db.rows(f"{_SELECT} WHERE jobs.id = :id", id=job.id)
        return _job(rows[0]) if rows else job

    def share(self, job: Job, shared: bool) -> None:
        with self.database.write() as db:
            db.run("UPDATE jobs SET shared = :shared WHERE id = :id", shared=shared, id=job.id)
            db.announce(job.task)

    def keep_product(self, job: Job, name: str, content: LocalFile | Blob) -> Blob:
        """Adds to, or replaces one of, the products of a job that has ended."""
        with self.blobs.holding([content]) as hold, self.database.write() as db:
            if not tasks.set_product(job.task, name, hold.blobs[0], db):
                raise BlobLost
            hold.hand_to(job.task, db)
        return hold.blobs[0]

    def delete(self, job: Job) -> None:
        with self.database.write() as db:
            remove_job(job.id, db)
        with suppress(Unavailable):  # the job is gone all the same, and a sweep does the rest
            while self.blobs.remove_unheld():
                pass

    def _unfit_to_share(
        self, key: str, contents: Sequence[LocalFile | Blob], fresh: bool
    ) -> str | None:
        """The cached task, if it is stale for a `fresh` request, or has lost one of its files."""
        with self.database.read() as db:
            rows = db.rows("SELECT id, request, result FROM tasks WHERE key = :key", key=key)
        if not rows:
            return None
        task, request, result = str(rows[0].id), rows[0].request, rows[0].result
        if fresh and result:
            return task
        sent = {content.digest for content in contents if isinstance(content, LocalFile)}
        files = Request.model_validate_json(request).files
        mendable = {file.blob for file in files if file.blob.digest in sent}
        if result:
            mendable.update(Result.model_validate_json(result).products.values())
        return None if all(map(self.blobs.is_intact, mendable)) else task

    def _take_turn(self, owner: str, queue: str, db: Session) -> int:
        """Among several tokens, none may have as many waiting as there is room left for."""
        waiting, own, turn = standing(owner, queue, db)
        room = self.settings.max_queued_jobs - waiting
        if room <= 0 or (own >= room and len(self.settings.tokens) > 1):
            raise QueueFull(only_for_owner=room > 0)
        return turn


def _task_with(key: str, db: Session) -> str | None:
    task: str | None = db.value("SELECT id FROM tasks WHERE key = :key", key=key)
    return task


def remove_job(id: str, db: Session) -> None:
    sql = "SELECT task FROM jobs WHERE id = :id UNION SELECT task FROM jobs WHERE parent = :id"
    affected = db.column(sql, id=id)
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
        sql = """INSERT INTO jobs (id, owner, task, parent, options, cached, created)
            VALUES (:id, :owner, :task, :parent, :options, :cached, :now)"""
        db.run(sql, **job, id=id, task=task, cached=cached, now=time.time())
        metrics.JOBS.labels(cached=str(cached).lower()).inc()
        log.info("job accepted", extra={"job": parent or id, "task": task, "cached": cached})
    return _job(db.rows(f"{_SELECT} WHERE jobs.id = :id", id=id)[0])


def _job(row: Any, reader: str | None = None) -> Job:
    is_cancelled = row.cancelled is not None
    has_result = row.result is not None and not is_cancelled
    return Job(
        id=row.id,
        owner=row.owner,
        reader=row.owner if reader is None else reader,
        shared=bool(row.shared),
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
