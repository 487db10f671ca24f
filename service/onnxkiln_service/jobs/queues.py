"""The durable queues, which are DBOS's. Each task is one workflow, with the same ID."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer

from onnxkiln import Options
from onnxkiln.driver.stages import STAGES
from onnxkiln_service.jobs.records import Upload
from onnxkiln_service.settings import MIB
from onnxkiln_service.storage.database import Database, Session
from onnxkiln_service.storage.engines import setting_up

APPLICATION = "onnxkiln"
# DBOS resumes only workflows of its own application version, so this must outlast releases.
APPLICATION_VERSION = "1"
WORKFLOW = "compile"
QUEUES = ("compiles", "checks")

_LARGEST_CHECK = 32 * MIB


def choose_queue(uploads: Sequence[Upload], options: Options) -> str:
    """Checks of small models have a queue and workers of their own."""
    generates_code = STAGES[options.emit].binds_target or options.verify or options.profile
    is_large = sum(upload.content.size for upload in uploads) > _LARGEST_CHECK
    return "compiles" if generates_code or is_large else "checks"


class Standing(NamedTuple):
    """Where an owner stands in a queue."""

    waiting: int
    own: int  # of those that wait
    next_turn: int


def standing(owner: str, queue: str, db: Session) -> Standing:
    """An owner has one task in each turn, from the turn that is now being served.

    The turn is the workflow's priority. DBOS's partitions would not do: it limits them, but
    promises no order between them, and a queue cannot become partitioned while it has work.
    """
    sql = """SELECT count(*), min(turn), count(*) FILTER (WHERE sender = :owner),
            max(turn) FILTER (WHERE sender = :owner)
        FROM tasks WHERE status = 'queued' AND queue = :queue"""
    ((waiting, current, own, last),) = db.rows(sql, owner=owner, queue=queue)
    return Standing(waiting, own, last + 1 if own else current or 1)


class Queues:
    def __init__(self, database: Database) -> None:
        with setting_up():
            DBOS.migrate(database.url)
        self._client = DBOSClient(
            system_database_engine=database.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
        )

    def enqueue(self, queue: str, turn: int, task: str, db: Session) -> None:
        """Inside the transaction that records the task, so that neither exists alone."""
        self._client.enqueue_in_transaction(
            db.connection,
            {
                "workflow_name": WORKFLOW,
                "queue_name": queue,
                "workflow_id": task,
                "priority": turn,
                "app_version": APPLICATION_VERSION,
            },
            task,
        )
        db.announce(queue)
