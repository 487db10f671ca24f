"""The life of a task: queued, running, then succeeded, failed or cancelled, once and for all."""

from __future__ import annotations

import secrets
import time

from onnxkiln.driver.fingerprint import compiler_version
from onnxkiln_service.diagnostics import internal_error
from onnxkiln_service.jobs.records import Product, Request, Result
from onnxkiln_service.sandbox.messages import FileUse, Findings
from onnxkiln_service.storage import blobs
from onnxkiln_service.storage.database import Session

IS_UNFINISHED = "status IN ('queued', 'running')"
_MOST_TRIES = 3
# What another try, setting or machine may cure: a report also fails for want of memory. Results
# with these errors or warnings are never served from the cache.
_TRANSIENT_CODES = {
    "internal-error",
    "disk-full",
    "limit-exceeded",
    "verify-failed",
    "report-skipped",
}


def progress_topic(id: str) -> str:
    """For a task's start and stages. All other news of it has its ID as the topic."""
    return f"{id} progress"


def add(owner: str, key: str, queue: str, turn: int, request: Request, db: Session) -> str:
    id = secrets.token_hex(16)
    sql = """INSERT INTO tasks (id, sender, key, queue, turn, status, request)
        VALUES (:id, :owner, :key, :queue, :turn, 'queued', :request)"""
    text = request.model_dump_json()
    db.run(sql, id=id, owner=owner, key=key, queue=queue, turn=turn, request=text)
    return id


def uncache(id: str, db: Session) -> None:
    """Later requests no longer share it."""
    db.run("UPDATE tasks SET key = NULL WHERE id = :id", id=id)


def start(id: str, db: Session, *, is_new_try: bool) -> Request | None:
    """None if the task has ended. It is already running if its worker has died.

    DBOS cannot count the tries, as a task may start before its workflow is claimed.
    """
    sql = f"""UPDATE tasks SET status = 'running', stage = NULL, started = :now,
        tries = tries + :more WHERE id = :id AND {IS_UNFINISHED} RETURNING request, tries"""
    for request, tries in db.rows(sql, id=id, now=time.time(), more=int(is_new_try)):
        db.announce(progress_topic(id))
        if tries <= _MOST_TRIES:
            return Request.model_validate_json(request)
        fail(id, f"the worker died or was stopped during each of {_MOST_TRIES} tries", db)
    return None


def is_unfinished(id: str, db: Session) -> bool:
    return bool(db.value(f"SELECT 1 FROM tasks WHERE id = :id AND {IS_UNFINISHED}", id=id))


def set_stage(id: str, stage: str | None, db: Session) -> None:
    db.run(
        f"UPDATE tasks SET stage = :stage WHERE id = :id AND {IS_UNFINISHED}", id=id, stage=stage
    )
    db.announce(progress_topic(id))


def finish(id: str, result: Result, db: Session, use: FileUse | None = None) -> bool:
    """False if the task had already ended."""
    text = db.value(f"SELECT request FROM tasks WHERE id = :id AND {IS_UNFINISHED}", id=id)
    if text is None:
        return False
    given = Request.model_validate_json(text)
    request = _trim(id, given, use, db) if use else given
    result.compiler = compiler_version()
    codes = {each.code for each in result.findings.diagnostics if each.severity != "note"}
    # During an upgrade, a worker's compiler may not be the one that the key was made for.
    if codes & _TRANSIENT_CODES or request.compiler != result.compiler:
        uncache(id, db)
    sql = """UPDATE tasks SET status = :status, stage = NULL, request = :request, result = :result,
        finished = :now WHERE id = :id"""
    status = "failed" if result.findings.error_codes else "succeeded"
    texts = {"request": request.model_dump_json(), "result": result.model_dump_json()}
    db.run(sql, id=id, status=status, now=time.time(), **texts)
    db.announce(id)
    return True


def fail(id: str, reason: str, db: Session) -> None:
    finish(id, Result(findings=Findings(diagnostics=[internal_error(reason)])), db)


def _trim(id: str, given: Request, use: FileUse, db: Session) -> Request:
    request = given.trimmed(use)
    for blob in {file.blob for file in given.files} - {file.blob for file in request.files}:
        blobs.release(id, db, only=blob.name)
    return request


def set_product(id: str, name: str, product: Product, db: Session) -> bool:
    """For a task that has ended. False if it is gone."""
    text = db.value("SELECT result FROM tasks WHERE id = :id", id=id)
    if text is None:
        return False
    result = Result.model_validate_json(text)
    result.products[name], result.later_compilers[name] = product.blob, product.compiler
    sql = "UPDATE tasks SET result = :result WHERE id = :id"
    return bool(db.run(sql, id=id, result=result.model_dump_json()))


def release(id: str, db: Session) -> None:
    """After a job has let go of it: stops the task if none wants it, removes it if none has it."""
    db.announce(id)
    held = db.column("SELECT blob FROM holds WHERE holder = :id", id=id)
    if not db.value("SELECT 1 FROM jobs WHERE task = :id LIMIT 1", id=id):
        blobs.release(id, db)
        db.run("DELETE FROM tasks WHERE id = :id", id=id)
    elif not db.value("SELECT 1 FROM jobs WHERE task = :id AND cancelled IS NULL LIMIT 1", id=id):
        sql = f"""UPDATE tasks SET status = 'cancelled', key = NULL, stage = NULL, finished = :now
            WHERE id = :id AND {IS_UNFINISHED}"""
        db.run(sql, id=id, now=time.time())
    for blob in held:
        _drop_if_stranded(blob, db)


def _drop_if_stranded(blob: str, db: Session) -> None:
    """A cancelled task has not shown that it needs its originals, so they go with their jobs."""
    holders = "FROM holds JOIN tasks ON tasks.id = holder WHERE blob = :blob"
    if db.value(f"SELECT 1 {holders} AND status <> 'cancelled' LIMIT 1", blob=blob):
        return
    rows = db.rows(f"SELECT DISTINCT id, request {holders}", blob=blob)
    requests = {id: Request.model_validate_json(text) for id, text in rows}
    if any(request.model.blob.name == blob for request in requests.values()):
        return
    for id, given in requests.items():
        files = given.numbered_files.items()
        if unused := [n for n, file in files if (file.role, file.blob.name) == ("original", blob)]:
            request = _trim(id, given, FileUse(unused=unused, is_dump=False), db)
            sql = "UPDATE tasks SET request = :request WHERE id = :id"
            db.run(sql, id=id, request=request.model_dump_json())
