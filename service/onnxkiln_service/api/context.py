"""What the routes work with."""

from __future__ import annotations

import asyncio
import functools
import math
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from onnxkiln_service.api.problems import Refusal, no_such_job
from onnxkiln_service.jobs.ledger import Ledger
from onnxkiln_service.jobs.records import Job
from onnxkiln_service.sandbox.supervisor import Sandbox
from onnxkiln_service.settings import Settings
from onnxkiln_service.storage import Storage

_LOOK_SECONDS = 1.0


@dataclass
class Service:
    settings: Settings
    storage: Storage
    ledger: Ledger
    sandbox: Sandbox | None  # where this process has workers
    stopping: bool = False

    async def find(self, owner: str, id: str) -> Job:
        job = await run_in_threadpool(self.ledger.get, owner, id)
        if job is None:
            raise no_such_job()
        return job

    async def follow(self, job: Job, seconds: float = math.inf) -> AsyncGenerator[Job, None]:
        """The job as it is now, and then at each change and every second.

        Ends when the job has finished or is gone, the time is up, or the server stops.
        """
        deadline = time.monotonic() + seconds
        changed = asyncio.Event()
        notify = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set)
        with self.storage.database.subscribed(job.task, notify):
            while latest := await run_in_threadpool(self.ledger.get, job.owner, job.id):
                yield latest
                left = deadline - time.monotonic()
                if latest.is_finished or left <= 0 or self.stopping:
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), min(left, _LOOK_SECONDS))
                changed.clear()

    async def await_end(self, job: Job, request: Request, seconds: float = math.inf) -> Job:
        """The job once it has finished, or as it is when the time is up."""
        if job.is_finished:
            return job
        async for latest in self.follow(job, seconds):
            if latest.is_finished:
                return latest
            if await request.is_disconnected():
                raise Refusal(400, "The client has left.")
        job = await self.find(job.owner, job.id)
        if not job.is_finished and seconds == math.inf:
            detail = "The server is stopping. The job is kept: wait for it, or send it again."
            raise Refusal(503, detail, job=job.id)
        return job


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
