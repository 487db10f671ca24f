"""The two kinds of process, from their start to an orderly end."""

from __future__ import annotations

import gc
import os
import select
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import uvicorn

from onnxkiln_service import preflight
from onnxkiln_service.api.app import create_app
from onnxkiln_service.api.connections import Listener, connection_limit
from onnxkiln_service.api.context import Service
from onnxkiln_service.jobs.ledger import Ledger
from onnxkiln_service.jobs.maintenance import HEARTBEATS_PER_SWEEP, Maintenance
from onnxkiln_service.jobs.queues import VERSION
from onnxkiln_service.jobs.worker import Worker
from onnxkiln_service.logs import configure_logs, log
from onnxkiln_service.sandbox.supervisor import Sandbox
from onnxkiln_service.settings import Settings, StartupError
from onnxkiln_service.storage import Storage
from onnxkiln_service.tokens import Tokens

_STOPPING_SECONDS = 15  # beyond `shutdown_seconds`


def serve(settings: Settings) -> None:
    """Runs the API, the web page and workers, until SIGTERM or SIGINT."""
    preflight.check_variables(os.environ)
    preflight.check_access(settings, os.environ)
    if not settings.workers and not (settings.database_url and settings.storage_url):
        raise StartupError("with no `workers`, others need a `database_url` and a `storage_url`")
    _run(settings, settings.port, operations_only=False)


def work(settings: Settings) -> None:
    """Runs workers alone, until SIGTERM or SIGINT."""
    preflight.check_variables(os.environ)
    if not (settings.database_url and settings.storage_url and settings.workers):
        raise StartupError(
            "a worker needs the server's `database_url` and `storage_url`, and `workers` above 0"
        )
    _run(settings, settings.worker_port, operations_only=True)


def _run(settings: Settings, port: int | None, *, operations_only: bool) -> None:
    configure_logs(settings.log_format)
    tokens = Tokens(settings)
    if settings.workers:
        preflight.check_confinement(settings)
        if settings.needs_confinement:
            preflight.check_private_paths(settings)
    # Any thread may receive a signal. That wakes the main one from a read, but not from a lock.
    stopped, stop = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(stop, warn_on_full_buffer=False)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    limit = connection_limit(settings)
    with ExitStack() as parts:  # which stop in the reverse order
        listener = None if port is None else parts.enter_context(Listener(settings, port, limit))
        storage = Storage(settings)
        parts.callback(storage.close)
        sandbox = Sandbox(storage.folder) if settings.workers else None
        if sandbox:
            parts.callback(sandbox.close)
        ledger = Ledger(storage, settings, tokens)
        maintenance = Maintenance(settings, storage)
        parts.callback(maintenance.leave)
        maintenance.start()
        service = Service(settings, storage, tokens, ledger, maintenance.retention, sandbox)
        if listener:
            parts.enter_context(_serving(service, listener, stop, operations_only))
        if sandbox:
            worker = Worker(settings, storage, ledger.queues, sandbox)
            parts.callback(worker.stop)
            worker.start()
            maintenance.repeat(worker.recover)
            maintenance.repeat(sandbox.prepare)
            fields = {"workers": settings.workers, "memory_bytes": int(settings.max_memory_bytes)}
            log.info("working", extra={**fields, "id": storage.process, "version": VERSION})
        maintenance.repeat(ledger.transfer_jobs, HEARTBEATS_PER_SWEEP)
        maintenance.repeat(maintenance.retention.sweep, HEARTBEATS_PER_SWEEP)
        gc.freeze()  # or each full collection would stall every request while it walks the modules
        select.select([stopped], [], [])
        log.info("stopping")
        _exit_after(settings.shutdown_seconds + _STOPPING_SECONDS)


def _exit_after(seconds: float) -> None:
    """DBOS retries a write for ever on a full disk or a lost database. No job needs that write."""

    def leave() -> None:
        log.warning("stopping without the database")
        os._exit(0)

    timer = threading.Timer(seconds, leave)
    timer.daemon = True
    timer.start()


@contextmanager
def _serving(
    service: Service, listener: Listener, stop: int, operations_only: bool
) -> Iterator[None]:
    """Answers in a thread, so that clients still get the results of the last compiles."""
    config = uvicorn.Config(
        create_app(service, listener, operations_only=operations_only),
        interface="asgi3",
        lifespan="off",
        ws="none",
        loop="asyncio",  # which accepts through the listener's own method
        proxy_headers=False,  # the listener knows a connection by its real address
        timeout_keep_alive=service.settings.keep_alive_seconds,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=3,
    )
    server = uvicorn.Server(config)

    def answer() -> None:
        try:
            server.run([listener])
        finally:
            os.write(stop, b".")

    host, port = listener.getsockname()[:2]
    thread = threading.Thread(target=answer)
    thread.start()
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    folder = str(service.storage.folder.path)
    log.info("listening", extra={"url": url, "data_dir": folder, "connections": listener.limit})
    try:
        yield
    finally:
        service.stopping = server.should_exit = True
        thread.join()
