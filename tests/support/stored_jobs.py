"""Fills a database with finished jobs, far faster than submitting them would."""

import time

import sqlalchemy as sa

from onnxkiln_service.jobs.records import File, Request, Result
from onnxkiln_service.storage.blobs import Blob

BLOB_BYTES = 1000
_INSERTS = (
    "INSERT INTO blobs (name, digest, size, owner) VALUES (:id, :id, :size, '')",
    "INSERT INTO holds (blob, holder) VALUES (:id, :id)",
    """INSERT INTO tasks (id, key, queue, status, request, result, started, finished)
        VALUES (:id, :id, 'compiles', 'succeeded', :request, :result, :time, :time)""",
    """INSERT INTO jobs (id, owner, task, options, cached, created)
        VALUES (:id, '', :id, :options, FALSE, :time)""",
)


def add_finished_jobs(storage, count, age=3600):
    """Each has a task and an upload of its own, which is listed but not written. Oldest first."""
    ids, first = [f"{number:032x}" for number in range(count)], time.time() - age
    model = File(role="model", name="model", blob=Blob("ID", "ID", BLOB_BYTES))
    request = Request(options={}, files=[model], previews=True, compiler="").model_dump_json()
    same = {
        "size": BLOB_BYTES,
        "options": "{}",
        "result": Result().model_dump_json(),
    }
    rows = [
        {"id": id, "time": first + number / count, "request": request.replace("ID", id), **same}
        for number, id in enumerate(ids)
    ]
    with storage.database.write() as db:
        for sql in _INSERTS:
            db.connection.execute(sa.text(sql), rows)
    storage.blobs.count()
    return ids
