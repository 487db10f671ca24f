"""Takes tasks from the queues, and takes over those of workers that have died."""

from __future__ import annotations

import functools
import json
import threading
import time
from contextlib import ExitStack, suppress

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer
from dbos import error as dbos_error

from onnxkiln_service.diagnostics import internal_error
from onnxkiln_service.jobs import stored_options, tasks
from onnxkiln_service.jobs.attempt import Attempt
from onnxkiln_service.jobs.queues import (
    APPLICATION,
    QUEUES,
    VERSION,
    WORKFLOW,
    Queues,
    is_older,
    task_of,
)
from onnxkiln_service.jobs.records import Result
from onnxkiln_service.logs import log
from onnxkiln_service.sandbox.messages import Findings
from onnxkiln_service.sandbox.supervisor import Sandbox
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.errors import Unavailable

_RECOVERIES = 2
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Worker:
    """There can be one in a process, as DBOS is a singleton."""

    def __init__(
        self, settings: Settings, storage: Storage, queues: Queues, sandbox: Sandbox
    ) -> None:
        self.settings, self.storage, self.queues, self.sandbox = settings, storage, queues, sandbox
        self._stop = threading.Event()
        self._running = 0
        self._is_leaving = False
        self._changed = threading.Condition()
        self._subscriptions = ExitStack()

    def start(self) -> None:
        database = self.storage.database
        config: DBOSConfig = {
            "name": APPLICATION,
            "application_version": VERSION,
            "executor_id": self.storage.process,
            "serializer": DBOSPortableJSONSerializer(),
            "system_database_engine": database.engine_for_queues(),
            "log_level": "WARNING",
        }
        DBOS(config=config)

        @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=_RECOVERIES)
        def compile(task: str) -> None:
            self._run(task)

        for queue in QUEUES:
            self._subscriptions.enter_context(
                database.subscribed(queue, functools.partial(_wake, queue))
            )
        DBOS.launch()
        for queue in QUEUES:
            DBOS.register_queue(queue, worker_concurrency=self.settings.workers)

    def stop(self) -> None:
        """Lets running compiles go on for a while. The rest are left for another worker."""
        self._is_leaving = True
        self._subscriptions.close()
        patience = self.settings.shutdown_seconds if self._running else 0
        DBOS.destroy(workflow_completion_timeout_sec=patience)
        self._stop.set()
        with self._changed:
            self._changed.wait_for(lambda: not self._running, timeout=10)

    def recover(self) -> None:
        """Queues again what dead workers were running, and forgets the workflows that ended."""
        if self._is_leaving:
            return
        running = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        with self.storage.database.read() as db:  # second, as a process is listed before it runs
            alive = dict(db.rows("SELECT id, version FROM processes"))
        alive[self.storage.process] = VERSION
        if dead := {each.executor_id for each in running if each.executor_id} - alive.keys():
            recovered = [handle.workflow_id for handle in DBOS.recover_workflows(list(dead))]
            log.warning("taking over from a dead worker", extra={"tasks": recovered})
            _wake(*QUEUES)
        self._adopt_other_versions(set(alive.values()))
        ended = DBOS.list_workflows(status=_ENDED, limit=1000, load_input=False, load_output=False)
        for workflow in ended:
            if workflow.status != "SUCCESS":
                self._give_up(task_of(workflow.workflow_id))
        if ended:
            DBOS.delete_workflows([workflow.workflow_id for workflow in ended])

    def _adopt_other_versions(self, alive: set[str]) -> None:
        """Takes the tasks of earlier releases, and of a later one that has been rolled back."""
        for each in DBOS.list_workflows(status="ENQUEUED", load_input=False, load_output=False):
            version = each.app_version or ""
            is_ours_to_take = is_older(version) or version not in alive
            if is_ours_to_take and self._queue_again(task_of(each.workflow_id), version):
                DBOS.delete_workflow(each.workflow_id)

    def _queue_again(self, task: str, version: str) -> bool:
        """False for a task with an option of a later release, which waits for that release."""
        sql = f"SELECT queue, turn, request FROM tasks WHERE id = :id AND {tasks.IS_UNFINISHED}"
        with self.storage.database.write() as db:
            for queue, turn, request in db.rows(sql, id=task):
                try:
                    stored_options.checked(json.loads(request)["options"])
                except stored_options.OutdatedOptions:
                    if not is_older(version):
                        return False
                self.queues.enqueue(queue, turn, task, db, again=True)
        return True

    def _give_up(self, task: str) -> None:
        error = internal_error(
            f"the worker died or was stopped during each of {_RECOVERIES + 1} tries"
        )
        with self.storage.database.write() as db:
            tasks.finish(task, Result(findings=Findings(diagnostics=[error])), db)

    def _run(self, task: str) -> None:
        with self._changed:
            self._running += 1
        try:
            Attempt(task, self.settings, self.storage, self.sandbox, self._stop).run()
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()
        threading.Thread(target=self._wake_when_free, daemon=True).start()

    def _wake_when_free(self) -> None:
        """DBOS frees a slot some time after its workflow returns, and then waits to poll."""
        for seconds in (0.01, 0.04, 0.15):
            time.sleep(seconds)
            with suppress(Unavailable, OSError), self.storage.database.read() as db:
                _wake(*db.column("SELECT DISTINCT queue FROM tasks WHERE status = 'queued'"))


def _wake(*queues: str) -> None:
    for queue in queues:
        with suppress(dbos_error.DBOSException):  # it is not launched yet, or no longer
            DBOS.wake_queue(queue)
