"""The routes that list, follow, stop and remove jobs."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent

from onnxkiln_service.api import models, openapi
from onnxkiln_service.api.access import Owner
from onnxkiln_service.api.audit import audit
from onnxkiln_service.api.context import TheService
from onnxkiln_service.api.problems import require_owner
from onnxkiln_service.jobs.records import ID_PATTERN, Job

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


async def _find(
    service: TheService, owner: Owner, id: Annotated[str, Path(examples=[models.EXAMPLE_ID])]
) -> Job:
    return await service.find(owner, id)


TheJob = Annotated[Job, Depends(_find)]


async def _own(job: TheJob) -> Job:
    return require_owner(job)


OwnJob = Annotated[Job, Depends(_own)]


@router.get("", summary="List jobs")
def list_jobs(
    service: TheService,
    owner: Owner,
    limit: Annotated[int, Query(ge=1, le=1000, description="The size of a page.")] = 50,
    after: Annotated[str | None, Query(pattern=ID_PATTERN, description="A page's `next`.")] = None,
) -> models.JobPage:
    jobs = service.ledger.page(owner, after, limit + 1)
    next = jobs[limit - 1].id if len(jobs) > limit else None
    return models.JobPage(jobs=[models.Job.of(job) for job in jobs[:limit]], next=next)


@router.get("/{id}", summary="Get a job, or wait for it", responses=openapi.problems(404))
async def get_job(
    request: Request,
    service: TheService,
    job: TheJob,
    wait: Annotated[
        float,
        Query(ge=0, allow_inf_nan=False, description="Seconds to wait for the job to finish."),
    ] = 0,
) -> models.Job:
    return models.Job.of(await service.await_end(job, request, wait) if wait else job)


@router.get(
    "/{id}/events",
    summary="Follow a job",
    response_class=EventSourceResponse,
    responses={200: openapi.EVENTS, **openapi.problems(404)},
)
async def follow_job(service: TheService, job: TheJob) -> AsyncIterator[ServerSentEvent]:
    """The data of each server-sent event is the whole job."""
    sent = None
    async for latest in service.follow(job):
        if latest != sent:
            yield ServerSentEvent(raw_data=models.Job.of(latest).model_dump_json())
        sent = latest


@router.post("/{id}/cancel", summary="Stop a job", responses=openapi.problems(404))
def cancel_job(service: TheService, job: OwnJob) -> models.Job:
    """A job that has finished stays as it is. A shared compile goes on for the other jobs."""
    latest = service.ledger.cancel(job)
    if latest.status == "cancelled" != job.status:
        audit("job cancelled", job)
    return models.Job.of(latest)


@router.post("/{id}/share", summary="Share a job", responses=openapi.problems(404))
def share_job(service: TheService, job: OwnJob) -> models.Job:
    """Any of the server's tokens that knows the job's ID may then read it and its files."""
    service.ledger.share(job, True)
    audit("job shared", job)
    return models.Job.of(replace(job, shared=True))


@router.delete("/{id}/share", summary="Stop sharing a job", responses=openapi.problems(404))
def unshare_job(service: TheService, job: OwnJob) -> models.Job:
    service.ledger.share(job, False)
    audit("job unshared", job)
    return models.Job.of(replace(job, shared=False))


@router.post("/{id}/keep", summary="Keep a job", responses=openapi.problems(404, 507))
def keep_job(service: TheService, job: OwnJob) -> models.Job:
    """It then stays until it is deleted, or no longer kept."""
    job = service.ledger.keep(job, True)
    audit("job kept", job)
    return models.Job.of(job)


@router.delete("/{id}/keep", summary="Let a job expire", responses=openapi.problems(404))
def release_job(service: TheService, job: OwnJob) -> models.Job:
    job = service.ledger.keep(job, False)
    audit("job no longer kept", job)
    return models.Job.of(job)


@router.delete("/{id}", summary="Remove a job", status_code=204, responses=openapi.problems(404))
async def delete_job(service: TheService, job: OwnJob) -> None:
    """Stops it if need be, and removes the files that no other job uses."""
    await service.with_storage(service.ledger.delete, job)
    audit("job deleted", job)
