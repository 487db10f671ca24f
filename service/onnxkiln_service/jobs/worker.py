"""Takes tasks from the queues, and takes over those of workers that have died."""

from __future__ import annotations

import functools
import json
import threading
import time
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer
from dbos import error as dbos_error

from onnxkiln.driver.fingerprint import compiler_version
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
from onnxkiln_service.logs import log
from onnxkiln_service.sandbox.supervisor import Sandbox
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.errors import Unavailable

_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Worker:
    """There can be one in a process, as DBOS is a singleton."""

    def __init__(
        self, settings: Settings, storage: Storage, queues: Queues, sandbox: Sandbox
    ) -> None:
        self.settings, self.storage, self.queues, self.sandbox = settings, storage, queues, sandbox
        self._stop = threading.Event()
        self._attempts: dict[str, Future[None]] = {}  # those under way, by task
        self._unclaimed: set[str] = set()  # tasks that began ahead of their workflows
        self._is_leaving = False
        self._lock = threading.Lock()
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

        @DBOS.workflow(name=WORKFLOW)
        def compile(task: str) -> None:
            self._run(task)

        for queue in QUEUES:
            self._subscriptions.enter_context(
                database.subscribed(queue, functools.partial(self._hear_news, queue))
            )
        DBOS.launch()
        for queue in QUEUES:
            DBOS.register_queue(queue, worker_concurrency=self.settings.workers)

    def stop(self) -> None:
        """Lets running compiles go on for a while. The rest are left for another worker."""
        self._is_leaving = True
        self._subscriptions.close()
        patience = self.settings.shutdown_seconds if self._attempts else 0
        deadline = time.monotonic() + patience
        DBOS.destroy(workflow_completion_timeout_sec=patience)
        wait(self._attempts.copy().values(), deadline - time.monotonic())  # for an unclaimed one
        self._stop.set()
        wait(self._attempts.copy().values(), timeout=10)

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
        with self.storage.database.write() as db:
            tasks.fail(task, "the queue has given this job up", db)

    def _run(self, task: str) -> None:
        self._unclaimed.discard(task)
        self._begin(task).result()
        threading.Thread(target=self._wake_when_free, daemon=True).start()

    def _begin(self, task: str) -> Future[None]:
        """Unless it is under way."""
        with self._lock:
            if task not in self._attempts:
                self._attempts[task] = Future()
                threading.Thread(target=self._attempt, args=[task], daemon=True).start()
            return self._attempts[task]

    def _attempt(self, task: str) -> None:
        try:
            Attempt(task, self.settings, self.storage, self.sandbox, self._stop).run()
        except BaseException as error:
            self._end(task).set_exception(error)
        else:
            self._end(task).set_result(None)

    def _end(self, task: str) -> Future[None]:
        with self._lock:
            return self._attempts.pop(task)

    def _hear_news(self, queue: str) -> None:
        """A task that has the service to itself starts at once, as a claim takes a fifth as long
        as a small compile. Its workflow joins it when DBOS next polls, or another task comes."""
        if task := self._lone_task():
            self._unclaimed.add(task)
            self._begin(task)
        else:
            _wake(queue)

    def _lone_task(self) -> str | None:
        """Never with a shared database, where DBOS may give it to another worker."""
        if self.storage.database.is_shared or self._is_leaving or self._attempts:
            return None
        sql = f"SELECT id, request FROM tasks WHERE {tasks.IS_UNFINISHED} LIMIT 2"
        with suppress(Unavailable, OSError), self.storage.database.read() as db:
            match db.rows(sql):
                case [(task, request)] if json.loads(request)["compiler"] == compiler_version():
                    return str(task)
        return None

    def _wake_when_free(self) -> None:
        """DBOS frees a slot some time after its workflow returns, and then waits to poll."""
        for seconds in (0.01, 0.04, 0.15):
            time.sleep(seconds)
            with suppress(Unavailable, OSError, dbos_error.DBOSException):
                self._drop_needless_workflows()
                with self.storage.database.read() as db:
                    _wake(*db.column("SELECT DISTINCT queue FROM tasks WHERE status = 'queued'"))

    def _drop_needless_workflows(self) -> None:
        """Those of tasks that ended unclaimed, which would hold up the ones behind them."""
        if ended := self._unclaimed.copy():
            with self.storage.database.read() as db:
                ended -= set(db.column(f"SELECT id FROM tasks WHERE {tasks.IS_UNFINISHED}"))
        if ended:
            self._unclaimed -= ended
            DBOS.delete_workflows(list(ended))


def _wake(*queues: str) -> None:
    for queue in queues:
        with suppress(dbos_error.DBOSException):  # it is not launched yet, or no longer
            DBOS.wake_queue(queue)
