"""The life of a task: queued, running, then succeeded, failed or cancelled, once and for all."""

from __future__ import annotations

import secrets
import time

from onnxkiln_service.jobs.records import Request, Result, compiler_version
from onnxkiln_service.storage.database import Session

IS_UNFINISHED = "status IN ('queued', 'running')"
# Failures that another try, or another setting, may cure. These are never served from the cache.
_PASSING_FAILURES = {"internal-error", "disk-full", "limit-exceeded"}


def add(key: str, queue: str, request: Request, db: Session) -> str:
    id = secrets.token_hex(16)
    sql = """INSERT INTO tasks (id, key, queue, status, request)
        VALUES (:id, :key, :queue, 'queued', :request)"""
    db.run(sql, id=id, key=key, queue=queue, request=request.model_dump_json())
    return id


def start(id: str, db: Session) -> Request | None:
    """None if the task is no longer wanted. It is already running if its worker has died."""
    sql = f"""UPDATE tasks SET status = 'running', stage = NULL, started = :now
        WHERE id = :id AND {IS_UNFINISHED} RETURNING request"""
    requests = db.column(sql, id=id, now=time.time())
    db.announce(id)
    return Request.model_validate_json(requests[0]) if requests else None


def is_unfinished(id: str, db: Session) -> bool:
    return bool(db.value(f"SELECT 1 FROM tasks WHERE id = :id AND {IS_UNFINISHED}", id=id))


def set_stage(id: str, stage: str | None, db: Session) -> None:
    db.run(
        f"UPDATE tasks SET stage = :stage WHERE id = :id AND {IS_UNFINISHED}", id=id, stage=stage
    )
    db.announce(id)


def finish(id: str, result: Result, db: Session) -> bool:
    """False if the task had already ended."""
    text = db.value(f"SELECT request FROM tasks WHERE id = :id AND {IS_UNFINISHED}", id=id)
    if text is None:
        return False
    errors = result.findings.error_codes
    # During an upgrade, a worker's compiler may not be the one that the key was made for.
    if (
        errors & _PASSING_FAILURES
        or Request.model_validate_json(text).compiler != compiler_version()
    ):
        db.run("UPDATE tasks SET key = NULL WHERE id = :id", id=id)
    sql = """UPDATE tasks SET status = :status, stage = NULL, result = :result, finished = :now
        WHERE id = :id"""
    status = "failed" if errors else "succeeded"
    db.run(sql, id=id, status=status, result=result.model_dump_json(), now=time.time())
    db.announce(id)
    return True


def release(id: str, db: Session) -> None:
    """After a job has let go of it: stops the task if none wants it, removes it if none has it."""
    db.announce(id)
    cancelled = db.column("SELECT cancelled FROM jobs WHERE task = :id", id=id)
    if not cancelled:
        db.run("DELETE FROM holds WHERE holder = :id", id=id)
        db.run("DELETE FROM tasks WHERE id = :id", id=id)
    elif all(cancelled):
        sql = f"""UPDATE tasks SET status = 'cancelled', key = NULL, stage = NULL, finished = :now
            WHERE id = :id AND {IS_UNFINISHED}"""
        db.run(sql, id=id, now=time.time())
