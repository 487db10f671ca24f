"""Takes tasks from the queues, and runs an attempt at each."""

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
from onnxkiln_service.jobs import tasks
from onnxkiln_service.jobs.attempt import Attempt
from onnxkiln_service.jobs.queues import APPLICATION, QUEUES, VERSION, WORKFLOW, Queues, wake
from onnxkiln_service.jobs.recovery import Recovery
from onnxkiln_service.sandbox.supervisor import Sandbox
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.errors import Unavailable


class Worker:
    """There can be one in a process, as DBOS is a singleton."""

    def __init__(
        self, settings: Settings, storage: Storage, queues: Queues, sandbox: Sandbox
    ) -> None:
        self.settings, self.storage, self.sandbox = settings, storage, sandbox
        self._recovery = Recovery(storage, queues)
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
                database.subscribed(functools.partial(self._hear_news, queue), queue)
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
        if not self._is_leaving:
            self._recovery.run()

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
            wake(queue)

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
                    wake(*db.column("SELECT DISTINCT queue FROM tasks WHERE status = 'queued'"))

    def _drop_needless_workflows(self) -> None:
        """Those of tasks that ended unclaimed, which would hold up the ones behind them."""
        if ended := self._unclaimed.copy():
            with self.storage.database.read() as db:
                ended -= set(db.column(f"SELECT id FROM tasks WHERE {tasks.IS_UNFINISHED}"))
        if ended:
            self._unclaimed -= ended
            DBOS.delete_workflows(list(ended))
