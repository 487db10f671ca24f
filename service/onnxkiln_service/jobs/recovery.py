"""Takes over the tasks of dead workers and of other releases."""

from __future__ import annotations

import json

from dbos import DBOS

from onnxkiln_service.jobs import stored_options, tasks
from onnxkiln_service.jobs.queues import QUEUES, VERSION, Queues, is_older, task_of, wake
from onnxkiln_service.logs import log
from onnxkiln_service.storage import Storage

_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Recovery:
    """For a process in which DBOS is launched."""

    def __init__(self, storage: Storage, queues: Queues) -> None:
        self.storage, self.queues = storage, queues

    def run(self) -> None:
        """Queues again what dead workers were running, and forgets the workflows that ended."""
        running = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        with self.storage.database.read() as db:  # second, as a process is listed before it runs
            alive = dict(db.rows("SELECT id, version FROM processes"))
        alive[self.storage.process] = VERSION
        if dead := {each.executor_id for each in running if each.executor_id} - alive.keys():
            recovered = [handle.workflow_id for handle in DBOS.recover_workflows(list(dead))]
            log.warning("taking over from a dead worker", extra={"tasks": recovered})
            wake(*QUEUES)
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
