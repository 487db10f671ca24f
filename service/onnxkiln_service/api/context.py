"""What the routes work with."""

from __future__ import annotations

import asyncio
import functools
import math
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, ParamSpec, TypeVar

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from onnxkiln_service.api.problems import Refusal, no_such_job
from onnxkiln_service.api.readiness import StorageProbe
from onnxkiln_service.jobs.ledger import Ledger
from onnxkiln_service.jobs.records import Job
from onnxkiln_service.jobs.retention import Retention
from onnxkiln_service.jobs.tasks import progress_topic
from onnxkiln_service.sandbox.supervisor import Sandbox
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage
from onnxkiln_service.storage.errors import Unavailable
from onnxkiln_service.tokens import Tokens, TokenTable

P = ParamSpec("P")
T = TypeVar("T")

_STORAGE_THREADS = 24
_TICK_SECONDS = 1.0
_LOOK_SECONDS = 5.0  # how often a job is read again without news of it


@dataclass
class Service:
    settings: Settings
    storage: Storage
    tokens: Tokens
    ledger: Ledger
    retention: Retention
    sandbox: Sandbox | None  # where this process has workers
    stopping: bool = False
    _transferred_for: TokenTable | None = None
    _storing: Executor = field(default_factory=lambda: ThreadPoolExecutor(_STORAGE_THREADS))

    @functools.cached_property
    def probe(self) -> StorageProbe:
        return StorageProbe(self.storage)

    async def with_storage(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """In threads of its own, so that a store that hangs holds up no request that needs none."""
        return await asyncio.wrap_future(self._storing.submit(call, *args, **kwargs))

    async def identify(self, secret: str) -> str | None:
        """Whose jobs the secret sees. One that has just been given a name takes its jobs along."""
        owner, table = self.tokens.owner_of(secret), self.tokens.table()
        if owner and table is not self._transferred_for:
            await run_in_threadpool(self.ledger.transfer_jobs)
            self._transferred_for = table
        return owner

    async def require_room(self, owner: str, size: int) -> None:
        if not self.storage.folder.has_room(size):
            await self.with_storage(self.retention.make_room, owner, size)

    async def find(self, reader: str, id: str) -> Job:
        job = await run_in_threadpool(self.ledger.get, reader, id)
        if job is None:
            raise no_such_job()
        return job

    async def follow(
        self, job: Job, seconds: float = math.inf, *, with_progress: bool = True
    ) -> AsyncGenerator[Job, None]:
        """The job as it is now, and then at each change and every second.

        Ends when the job has finished or is gone, the time is up, or the server stops.
        While the database is away, it is the job as last seen.
        """
        deadline = time.monotonic() + seconds
        changed = asyncio.Event()
        notify = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set)
        topics = [job.task, progress_topic(job.task)] if with_progress else [job.task]
        with self.storage.database.subscribed(notify, *topics):
            latest: Job | None = job
            next_look = 0.0
            while True:
                if changed.is_set() or time.monotonic() >= next_look:
                    changed.clear()
                    with suppress(Unavailable):
                        next_look = 0.0
                        latest = await run_in_threadpool(self.ledger.get, job.reader, job.id)
                        next_look = time.monotonic() + _LOOK_SECONDS
                if latest is None:
                    return
                yield latest
                left = deadline - time.monotonic()
                if latest.is_finished or left <= 0 or self.stopping:
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), min(left, _TICK_SECONDS))

    async def await_end(self, job: Job, request: Request, seconds: float = math.inf) -> Job:
        """The job once it has finished, or as it is when the time is up."""
        if job.is_finished:
            return job
        async for latest in self.follow(job, seconds, with_progress=False):
            if latest.is_finished:
                return latest
            if await request.is_disconnected():
                raise Refusal(400, "The client has left.")
        job = await self.find(job.reader, job.id)
        if not job.is_finished and seconds == math.inf:
            detail = "The server is stopping. The job is kept: wait for it, or send it again."
            raise Refusal(503, detail, job=job.id)
        return job


def service_of(request: Request) -> Service:
    """For the busiest routes, as FastAPI takes a while over each dependency."""
    service: Service = request.app.state.service
    return service


async def _service(request: Request) -> Service:
    return service_of(request)


TheService = Annotated[Service, Depends(_service)]
