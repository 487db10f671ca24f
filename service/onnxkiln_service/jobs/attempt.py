"""One try at a task: fetch its files, compile them in the sandbox, store what came of it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import tenacity

from onnxkiln.diagnostics import Diagnostic
from onnxkiln_service import metrics
from onnxkiln_service.diagnostics import disk_full, internal_error, outdated_options, upload_damaged
from onnxkiln_service.jobs import stored_options, tasks
from onnxkiln_service.jobs.records import Request, Result
from onnxkiln_service.logs import log
from onnxkiln_service.sandbox.messages import CompileOrder, Findings, Progress
from onnxkiln_service.sandbox.supervisor import Sandbox
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.blobs import LocalFile
from onnxkiln_service.storage.errors import BlobDamaged, Unavailable, is_disk_full, is_transient

_LOOK_SECONDS = 0.1
_RETRY_SECONDS = 1


class Interrupted(BaseException):
    """The worker is stopping. DBOS records no BaseException, so the workflow can be recovered."""


class _Unwanted(BaseException):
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
        self.owner = ""
        self.next_look = time.monotonic() + _LOOK_SECONDS

    def run(self) -> None:
        """Goes on until the database has the outcome, however long it or the storage is away."""
        try:
            try:
                self.persist(self.compile, is_transient)
            except Exception as error:
                log.exception("compile was cut short", extra=self.ids)
                failure = Progress(findings=Findings(diagnostics=[_explain(error)]))
                self.persist(lambda: self.finish(failure, []), lambda _: True)
        except _Unwanted:
            self.ended("cancelled")

    def persist(self, step: Callable[[], None], outlasts: Callable[[Exception], bool]) -> None:
        def say_why(state: tenacity.RetryCallState) -> None:
            error = state.outcome and state.outcome.exception()
            log.warning("compile is held up", extra={**self.ids, "error": repr(error)})

        def pause(seconds: float) -> None:
            self.stop.wait(seconds)
            self.watch(self.stage)

        tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda e: isinstance(e, Exception) and outlasts(e)),
            wait=tenacity.wait_fixed(_RETRY_SECONDS),
            before_sleep=say_why,
            sleep=pause,
        )(step)

    @property
    def ids(self) -> dict[str, object]:
        return {"jobs": self.jobs, "task": self.task}

    def compile(self) -> None:
        with self.database.write(durable=False) as db:
            request = tasks.start(self.task, db, is_new_try=not self.jobs)
            sql = "SELECT coalesce(parent, id), owner FROM jobs WHERE task = :task LIMIT 20"
            jobs = db.rows(sql, task=self.task)
        if request is None:
            return
        self.jobs, self.owner = [id for id, _ in jobs], jobs[0].owner
        log.info("compile started", extra=self.ids)
        with self.storage.folder.scratch() as folder:
            order = self.fetch(request, Path(folder))
            seconds = self.settings.max_compile_seconds
            progress = self.sandbox.compile(order, seconds, self.watch, self.jobs)
            products = [order.folder / name for name in progress.products]
            self.persist(lambda: self.finish(progress, products), is_transient)

    def fetch(self, request: Request, folder: Path) -> CompileOrder:
        inputs, outputs = folder / "in", folder / "out"
        inputs.mkdir()
        outputs.mkdir()
        files = []
        for number, file in enumerate(request.files):
            self.watch(None)
            self.storage.blobs.fetch(file.blob, inputs / str(number))
            files.append((file.role, file.name, inputs / str(number)))
        limits = {name: int(value) for name, value in self.settings if name.startswith("max_")}
        return CompileOrder(
            options=stored_options.checked(request.options),
            title=request.title,
            files=files,
            previews=request.previews,
            folder=outputs,
            limits=limits,
            needs_confinement=self.settings.needs_confinement,
        )

    def watch(self, stage: str | None) -> None:
        if self.stop.is_set():
            raise Interrupted
        if time.monotonic() < self.next_look:
            return  # a small model would spend longer on its reports than in its stages
        self.next_look = time.monotonic() + _LOOK_SECONDS
        with suppress(Unavailable, OSError):  # a compile can go on without the database
            if stage != self.stage:
                with self.database.write(durable=False) as db:
                    tasks.set_stage(self.task, stage, db)
                self.stage = stage
            with self.database.read() as db:
                if not tasks.is_unfinished(self.task, db):
                    raise _Unwanted

    def finish(self, progress: Progress, products: list[Path]) -> None:
        """The products become visible with the status, so a partial one is never served."""
        findings, use = progress.findings, progress.file_use
        contents = [LocalFile.of(path) for path in products]
        with self.storage.blobs.holding(self.owner, contents) as hold, self.database.write() as db:
            blobs = {path.name: blob for path, blob in zip(products, hold.blobs, strict=True)}
            if not tasks.finish(self.task, Result(findings=findings, products=blobs), db, use):
                raise _Unwanted
            hold.hand_to(self.task, db)
        if use.unused:
            self.storage.blobs.purge()
            self.database.scrub()
        for stage, seconds in findings.timings.items():
            metrics.STAGE_SECONDS.labels(stage).observe(seconds)
        self.ended("failed" if findings.error_codes else "succeeded")

    def ended(self, status: str) -> None:
        metrics.COMPILES.labels(status).inc()
        log.info("compile ended", extra={**self.ids, "status": status})


def _explain(error: Exception) -> Diagnostic:
    if is_disk_full(error):
        return disk_full()
    if isinstance(error, stored_options.OutdatedOptions):
        return outdated_options(str(error))
    if isinstance(error, BlobDamaged):
        return upload_damaged()
    return internal_error(f"the worker failed ({type(error).__name__})")
