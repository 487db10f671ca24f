"""Jobs, as users see them. Each stands for a task, which identical jobs share."""

from __future__ import annotations

import json
import re
import secrets
import time
from functools import lru_cache
from typing import Any

from onnxkiln import Options
from onnxkiln.driver.fingerprint import compiler_version
from onnxkiln.target import resolve_target
from onnxkiln_service import metrics
from onnxkiln_service.jobs import stored_options, tasks
from onnxkiln_service.jobs.queues import Queues, choose_queue, queue_position
from onnxkiln_service.jobs.records import (
    ID_PATTERN,
    File,
    Job,
    Product,
    Request,
    Result,
    Submission,
    cache_key,
)
from onnxkiln_service.logs import log
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage, blobs
from onnxkiln_service.storage.blobs import Blob, LocalFile
from onnxkiln_service.storage.database import Session
from onnxkiln_service.storage.errors import BlobLost
from onnxkiln_service.tokens import Tokens, user_label

_SELECT = """SELECT jobs.*, status, stage, request, result, started, finished
    FROM jobs JOIN tasks ON tasks.id = jobs.task"""
_FOREVER = 1e18
_LAST_DATE = 2.5e11  # in the year 9892, which a date can still name


class QueueFull(Exception):
    def __init__(self, *, only_for_owner: bool) -> None:
        self.only_for_owner = only_for_owner


class TooMuchKept(Exception):
    """The owner's kept jobs would take more than its share of the storage."""


class Ledger:
    def __init__(self, storage: Storage, settings: Settings, tokens: Tokens) -> None:
        self.storage, self.database, self.blobs = storage, storage.database, storage.blobs
        self.settings, self.tokens = settings, tokens
        self.queues = Queues(storage.database)

    def submit(self, submission: Submission, *, fresh: bool = False) -> Job:
        """Once this returns, the job and its files are durable."""
        owner, uploads, options = submission.owner, submission.uploads, submission.options
        if options.target == "host":  # here and now, as the workers' CPUs may differ
            options = options.model_copy(update={"target": resolve_target("host").name})
        key, queue = cache_key(submission, options), choose_queue(uploads, options)
        contents = [upload.content for upload in uploads]
        with self.database.read() as db:
            earlier = db.rows("SELECT id, request, result FROM tasks WHERE key = :key", key=key)
            if not earlier:  # so that a refusal comes before anything is stored
                self._take_turn(owner, queue, db)
        for row in earlier:
            is_stale = (fresh and row.result) or self._needs_repair(row, submission)
            with self.database.write() as db:
                if is_stale:
                    tasks.uncache(row.id, db)
                if task := _task_with(key, db):
                    return self._add(submission, task, db, cached=True)
                self._take_turn(owner, queue, db)
        with self.blobs.holding(owner, contents) as hold, self.database.write() as db:
            if task := _task_with(key, db):
                return self._add(submission, task, db, cached=True)
            turn = self._take_turn(owner, queue, db)
            pairs = zip(uploads, hold.blobs, strict=True)
            request = Request(
                options=stored_options.store(options),
                files=[File(role=each.role, name=each.name, blob=blob) for each, blob in pairs],
                previews=submission.previews,
                compiler=compiler_version(),
                inherited_title=submission.title,
            )
            task = tasks.add(owner, key, queue, turn, request, db)
            hold.hand_to(task, db)
            self.queues.enqueue(queue, turn, task, db)
            return self._add(submission, task, db, cached=False)

    def get(self, reader: str, id: str) -> Job | None:
        """One of the reader's own jobs, or one that is shared."""
        if not re.match(ID_PATTERN, id):  # PostgreSQL refuses some text outright
            return None
        sql = f"{_SELECT} WHERE jobs.id = :id AND (owner = :reader OR shared)"
        with self.database.read() as db:
            rows = db.rows(sql, id=id, reader=reader)
        return self._job(rows[0], reader) if rows else None

    def page(self, owner: str, after: str | None, limit: int) -> list[Job]:
        older = "AND jobs.id < :after" if after else ""
        sql = f"""{_SELECT} WHERE owner = :owner AND parent IS NULL {older}
            ORDER BY jobs.id DESC LIMIT :limit"""
        with self.database.read() as db:
            return [self._job(row) for row in db.rows(sql, owner=owner, after=after, limit=limit)]

    def cancel(self, job: Job) -> Job:
        """Its task goes on while another job wants it."""
        with self.database.write() as db:
            sql = f"""UPDATE jobs SET cancelled = :now WHERE id = :id AND cancelled IS NULL
                AND EXISTS (SELECT 1 FROM tasks WHERE id = jobs.task AND {tasks.IS_UNFINISHED})"""
            db.run(sql, now=time.time(), id=job.id)
            tasks.release(job.task, db)
            rows = db.rows(f"{_SELECT} WHERE jobs.id = :id", id=job.id)
        latest = self._job(rows[0]) if rows else job
        if len(latest.request.files) < len(job.request.files):
            self.blobs.purge()
            self.database.scrub()
        return latest

    def share(self, job: Job, shared: bool) -> None:
        with self.database.write() as db:
            db.run("UPDATE jobs SET shared = :shared WHERE id = :id", shared=shared, id=job.id)
            db.announce(job.task)

    def keep(self, job: Job, kept: bool) -> Job:
        """A job that is no longer kept gets the grace of one that has just finished."""
        until = _FOREVER if kept else time.time() + self.settings.retention_grace_seconds
        sql = """SELECT sum(size) FROM blobs WHERE name IN (SELECT blob FROM holds
            JOIN jobs ON jobs.task = holder
            WHERE jobs.owner = :owner AND kept_until > 0 AND kept_until = :end)"""
        share = self.settings.retention_bytes / self.tokens.table().owner_count
        with self.database.write() as db:
            if kept != job.kept:
                db.run("UPDATE jobs SET kept_until = :until WHERE id = :id", until=until, id=job.id)
                if kept and (db.value(sql, owner=job.owner, end=_FOREVER) or 0) > share:
                    raise TooMuchKept
            rows = db.rows(f"{_SELECT} WHERE jobs.id = :id", id=job.id)
            db.announce(job.task)
        return self._job(rows[0]) if rows else job

    def stages_on_demand(self, job: Job) -> list[Job]:
        """The jobs that have made further stages of this one, oldest first."""
        with self.database.read() as db:
            rows = db.rows(f"{_SELECT} WHERE parent = :id ORDER BY jobs.id", id=job.id)
        return [self._job(row) for row in rows]

    def keep_product(
        self, job: Job, name: str, content: LocalFile | Blob, compiler: str
    ) -> Product:
        """Adds to, or replaces one of, the products of a job that has ended."""
        with self.blobs.holding(job.owner, [content]) as hold, self.database.write() as db:
            product = Product(hold.blobs[0], compiler)
            if not tasks.set_product(job.task, name, product, db):
                raise BlobLost
            hold.hand_to(job.task, db)
        return product

    def delete(self, job: Job) -> None:
        with self.database.write() as db:
            remove_job(job.id, self.storage, db)
        self.blobs.purge()
        self.database.scrub()

    def transfer_jobs(self) -> None:
        """Gives the jobs of each secret that now has a name to that name."""
        sql = """SELECT 1 WHERE EXISTS (SELECT 1 FROM jobs WHERE owner = :owner)
            OR EXISTS (SELECT 1 FROM owners WHERE owner = :owner)"""
        new_owners = self.tokens.table().new_owners
        with self.database.read() as db:
            due = {
                owner: new_owner
                for owner, new_owner in new_owners.items()
                if db.value(sql, owner=owner)
            }
        for owner, new_owner in due.items():
            with self.database.write() as db:
                db.run(
                    "UPDATE jobs SET owner = :new_owner WHERE owner = :owner",
                    owner=owner,
                    new_owner=new_owner,
                )
                blobs.transfer(owner, new_owner, db)
            log.info("jobs transferred", extra={"from": user_label(owner), "user": new_owner})

    def _needs_repair(self, task: Any, submission: Submission) -> bool:
        """Whether a cached task has lost a file that this submission would give it again."""
        request, result = task.request, task.result
        contents = (upload.content for upload in submission.uploads)
        sent = {content.digest for content in contents if isinstance(content, LocalFile)}
        files = Request.model_validate_json(request).files
        repairable = {file.blob for file in files if file.blob.digest in sent}
        if result and submission.parent:  # which is how a lost product is made again
            repairable.update(Result.model_validate_json(result).products.values())
        return not self.blobs.is_intact(*repairable)

    def _take_turn(self, owner: str, queue: str, db: Session) -> int:
        """Among several owners, none may have as many waiting as there is room left for."""
        waiting, own, turn = queue_position(owner, queue, db)
        room = self.settings.max_queued_jobs - waiting
        if room <= 0 or (own >= room and self.tokens.table().owner_count > 1):
            raise QueueFull(only_for_owner=room > 0)
        return turn

    def _add(self, submission: Submission, task: str, db: Session, *, cached: bool) -> Job:
        id, owner, parent = None, submission.owner, submission.parent
        if parent:
            if not db.value("SELECT id FROM jobs WHERE id = :id", id=parent):
                raise BlobLost
            sql = "SELECT id FROM jobs WHERE parent = :parent AND task = :task"
            id = db.value(sql, parent=parent, task=task)
        if id is None:
            id = f"{time.time_ns():016x}{secrets.token_hex(8)}"  # so that IDs sort by age
            sql = """INSERT INTO jobs (id, owner, task, parent, options, cached, created)
                VALUES (:id, :owner, :task, :parent, :options, :cached, :now)"""
            options = json.dumps(stored_options.store(submission.options))
            row = {"id": id, "owner": owner, "task": task, "parent": parent, "options": options}
            db.run(sql, **row, cached=cached, now=time.time())
            metrics.JOBS.labels(cached=str(cached).lower()).inc()
        return self._job(db.rows(f"{_SELECT} WHERE jobs.id = :id", id=id)[0])

    def _job(self, row: Any, reader: str | None = None) -> Job:
        is_cancelled = row.cancelled is not None
        has_result = row.result is not None and not is_cancelled
        # A shared task may have begun, and even ended, before this job.
        finished = row.cancelled or (row.finished and max(row.finished, row.created))
        expires = finished and max(finished + self.settings.retention_seconds, row.kept_until)
        return Job(
            id=row.id,
            owner=row.owner,
            reader=row.owner if reader is None else reader,
            shared=bool(row.shared),
            task=row.task,
            status="cancelled" if is_cancelled else row.status,
            stage=None if is_cancelled else row.stage,
            cached=bool(row.cached),
            options=_options_in(row.options),
            request=Request.model_validate_json(row.request),
            result=Result.model_validate_json(row.result) if has_result else Result(),
            created=row.created,
            started=row.started and max(row.started, row.created),
            finished=finished,
            kept=row.kept_until >= _FOREVER,
            expires=expires if expires and expires < _LAST_DATE else None,
        )


@lru_cache(maxsize=64)
def _options_in(text: str) -> Options:
    return stored_options.unchecked(json.loads(text))


def _task_with(key: str, db: Session) -> str | None:
    task: str | None = db.value("SELECT id FROM tasks WHERE key = :key", key=key)
    return task


def remove_job(id: str, storage: Storage, db: Session) -> None:
    storage.folder.drop_ballast_if_full()
    sql = "SELECT task FROM jobs WHERE id = :id UNION SELECT task FROM jobs WHERE parent = :id"
    affected = db.column(sql, id=id)
    db.run("DELETE FROM jobs WHERE id = :id", id=id)
    for task in affected:
        tasks.release(task, db)
