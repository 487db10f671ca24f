"""The durable queues, which are DBOS's. Each task is a workflow, whose ID begins with its own."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer
from dbos import error as dbos_error

from onnxkiln import Options, __version__
from onnxkiln.driver.stages import STAGES
from onnxkiln.target import resolve_target
from onnxkiln_service.jobs.records import Upload
from onnxkiln_service.settings import MIB
from onnxkiln_service.storage.database import Database, Session
from onnxkiln_service.storage.engines import setting_up
from onnxkiln_service.storage.migrations import MIGRATIONS

APPLICATION = "onnxkiln"
# With the default target, which would be another on a worker of another architecture.
_CAPABILITIES = json.dumps(
    [len(MIGRATIONS), resolve_target(None).name, Options.model_json_schema()]
).encode()
# DBOS gives a worker only the workflows of its own version. Up to release 0.2.0, that was "1".
VERSION = f"{__version__}+{hashlib.sha256(_CAPABILITIES).hexdigest()[:8]}"
WORKFLOW = "compile"
QUEUES = ("compiles", "checks")

_LARGEST_CHECK = 32 * MIB


def choose_queue(uploads: Sequence[Upload], options: Options) -> str:
    """Checks of small models have a queue and workers of their own."""
    generates_code = STAGES[options.emit].binds_target or options.verify or options.profile
    is_large = sum(upload.content.size for upload in uploads) > _LARGEST_CHECK
    return "compiles" if generates_code or is_large else "checks"


def is_older(version: str) -> bool:
    """Whether it is of an earlier release, all of whose tasks this one can run."""

    def numbers(text: str) -> list[int]:
        return [int(word) for word in text.rpartition("+")[0].split(".") if word.isdecimal()]

    return numbers(version) < numbers(VERSION)


def task_of(workflow: str) -> str:
    return workflow.partition(".")[0]


def wake(*queues: str) -> None:
    """Has this process's DBOS look for work now."""
    for queue in queues:
        with suppress(dbos_error.DBOSException):  # it is not launched yet, or no longer
            DBOS.wake_queue(queue)


class QueuePosition(NamedTuple):
    """Where an owner stands in a queue."""

    waiting: int
    own: int  # of those that wait
    next_turn: int


def queue_position(owner: str, queue: str, db: Session) -> QueuePosition:
    """An owner has one task in each turn, from the turn that is now being served.

    The turn is the workflow's priority, so DBOS does the dispatching. Its partitions, one for each
    owner, would not do. With `partition_concurrency=1`, which is its recipe for fairness, a lone
    owner could use only one worker. With more, it draws a partition at random, and gives that one
    all of a worker's free slots. And a partitioned queue skips the workflows that have no
    partition, as those of earlier releases do.
    """
    sql = """SELECT count(*), min(turn), count(*) FILTER (WHERE sender = :owner),
            max(turn) FILTER (WHERE sender = :owner)
        FROM tasks WHERE status = 'queued' AND queue = :queue"""
    ((waiting, current, own, last),) = db.rows(sql, owner=owner, queue=queue)
    return QueuePosition(waiting, own, last + 1 if own else current or 1)


class Queues:
    def __init__(self, database: Database) -> None:
        with setting_up():
            DBOS.migrate(database.url)
        self._client = DBOSClient(
            system_database_engine=database.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
        )

    def enqueue(
        self, queue: str, turn: int, task: str, db: Session, *, again: bool = False
    ) -> None:
        """Inside the transaction that records the task, so that neither exists alone."""
        self._client.enqueue_in_transaction(
            db.connection,
            {
                "workflow_name": WORKFLOW,
                "queue_name": queue,
                "workflow_id": f"{task}.{VERSION}" if again else task,
                "priority": max(turn, 1),  # the tasks of format 1 have turn 0
                "app_version": VERSION,
            },
            task,
        )
        db.announce(queue)
