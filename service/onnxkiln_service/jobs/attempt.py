"""One try at a task: fetch its files, compile them in the sandbox, store what came of it."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from pathlib import Path

from sqlalchemy.exc import OperationalError

from onnxkiln_service import metrics
from onnxkiln_service.diagnostics import disk_full, internal_error
from onnxkiln_service.jobs import tasks
from onnxkiln_service.jobs.records import Request, Result
from onnxkiln_service.logs import log
from onnxkiln_service.sandbox.messages import Findings, Order
from onnxkiln_service.sandbox.supervisor import Sandbox
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.blobs import BlobLost, LocalFile
from onnxkiln_service.storage.folder import is_disk_full

_LOOK_SECONDS = 0.1


class Interrupted(BaseException):
    """The worker is stopping. DBOS records no BaseException, so the workflow can be recovered."""


class _Unwanted(Exception):
    """The task was cancelled or removed, or another worker has finished it."""


class Attempt:
    def __init__(
        self,
        task: str,
        settings: Settings,
        storage: Storage,
        sandbox: Sandbox,
        stop: threading.Event,
    ) -> None:
        self.task, self.settings, self.storage = task, settings, storage
        self.database, self.sandbox, self.stop = storage.database, sandbox, stop
        self.stage: str | None = None
        self.jobs: list[str] = []
        self.next_look = time.monotonic() + _LOOK_SECONDS

    def run(self) -> None:
        """Goes on until the database has the outcome, however long the database is away."""
        failure = None
        while True:
            try:
                if failure is None:
                    self.compile()
                else:
                    self.finish(failure, [])
                return
            except _Unwanted:
                self.ended("cancelled")
                return
            except Exception as error:
                log.exception("compile was cut short", extra=self.ids)
                if is_disk_full(error):
                    failure = Findings(diagnostics=[disk_full()])
                elif not isinstance(error, OperationalError | BlobLost):
                    cause = f"the worker or its storage failed ({type(error).__name__})"
                    failure = Findings(diagnostics=[internal_error(cause)])
                if self.stop.wait(1):
                    raise Interrupted from None

    @property
    def ids(self) -> dict[str, object]:
        return {"jobs": self.jobs, "task": self.task}

    def compile(self) -> None:
        with self.database.write() as db:
            request = tasks.start(self.task, db)
            sql = "SELECT coalesce(parent, id) FROM jobs WHERE task = :task LIMIT 20"
            self.jobs = db.column(sql, task=self.task)
        if request is None:
            return
        log.info("compile started", extra=self.ids)
        with self.storage.folder.scratch() as folder:
            order = self.fetch(request, Path(folder))
            seconds = self.settings.max_compile_seconds
            progress = self.sandbox.compile(order, seconds, self.watch, self.jobs)
            self.finish(progress.findings, [order.folder / name for name in progress.products])

    def fetch(self, request: Request, folder: Path) -> Order:
        inputs, outputs = folder / "in", folder / "out"
        inputs.mkdir()
        outputs.mkdir()
        files = []
        for number, file in enumerate(request.files):
            self.watch(None)
            self.storage.objects.fetch(file.blob.name, inputs / str(number))
            files.append((file.role, file.name, inputs / str(number)))
        limits = {name: int(value) for name, value in self.settings if name.startswith("max_")}
        options, previews = request.options, request.previews
        return Order(options=options, files=files, previews=previews, folder=outputs, limits=limits)

    def watch(self, stage: str | None) -> None:
        if self.stop.is_set():
            raise Interrupted
        is_first_stage = stage and not self.stage
        if time.monotonic() < self.next_look and not is_first_stage:
            return  # a small model would spend longer on its reports than in its stages
        self.next_look = time.monotonic() + _LOOK_SECONDS
        with suppress(OperationalError):  # a compile can go on without the database
            if stage != self.stage:
                with self.database.write() as db:
                    tasks.set_stage(self.task, stage, db)
                self.stage = stage
            with self.database.read() as db:
                if not tasks.is_unfinished(self.task, db):
                    raise _Unwanted

    def finish(self, findings: Findings, products: list[Path]) -> None:
        """The products become visible with the status, so a partial one is never served."""
        contents = [LocalFile.of(path) for path in products]
        with self.storage.blobs.holding(contents) as hold, self.database.write() as db:
            blobs = {path.name: blob for path, blob in zip(products, hold.blobs, strict=True)}
            if not tasks.finish(self.task, Result(findings=findings, products=blobs), db):
                raise _Unwanted
            hold.hand_to(self.task, db)
        for stage, seconds in findings.timings.items():
            metrics.STAGE_SECONDS.labels(stage).observe(seconds)
        self.ended("failed" if findings.error_codes else "succeeded")

    def ended(self, status: str) -> None:
        metrics.COMPILES.labels(status).inc()
        log.info("compile ended", extra={**self.ids, "status": status})
