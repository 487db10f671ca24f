"""The routes that take a model."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, get_origin

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from onnxkiln import Options
from onnxkiln_service.api import models, openapi
from onnxkiln_service.api.access import Owner
from onnxkiln_service.api.context import TheService
from onnxkiln_service.api.downloads import send_artifact
from onnxkiln_service.api.problems import Refusal, failure_of, invalid
from onnxkiln_service.api.uploads import receive
from onnxkiln_service.jobs.records import Job
from onnxkiln_service.sandbox.messages import product_name

router = APIRouter(prefix="/v1", tags=["compile"])

_FROM = Query(
    alias="from",
    description="A job whose files to use again. Files sent now replace those of their part name.",
)
_REFUSALS = (404, 408, 413, 429, 507)


async def _accept(
    request: Request, service: TheService, owner: Owner, source: Annotated[str | None, _FROM] = None
) -> Job:
    query = [pair for pair in request.query_params.multi_items() if pair[0] != "from"]
    _parse_options(query)  # a mistake here need not wait for the upload
    earlier = [] if source is None else (await service.find(owner, source)).request.uploads
    scratch = service.storage.folder.scratch()
    try:
        uploads, fields = await receive(request, service, Path(scratch.name))
        sent = {upload.role for upload in uploads}
        uploads += [upload for upload in earlier if upload.role not in sent]
        if not any(upload.role == "model" for upload in uploads):
            raise Refusal(400, "Send the model as the body, or as the multipart part `model`.")
        options = _parse_options(query + fields)
        return await run_in_threadpool(service.ledger.submit, owner, uploads, options)
    finally:
        await run_in_threadpool(scratch.cleanup)


Accepted = Annotated[Job, Depends(_accept)]


@router.post(
    "/compile",
    summary="Compile a model, and wait for the result",
    response_class=Response,
    responses={200: openapi.ARTIFACT, **openapi.problems(*_REFUSALS, 409, 422)},
    openapi_extra=openapi.SUBMISSION,
)
async def compile(request: Request, service: TheService, job: Accepted) -> Response:
    """`Location` names the job, which has the warnings and reports, and any other stage."""
    job = await service.await_end(job, request)
    blob = job.result.products.get(product_name(job.options.emit, job.options.elide))
    if job.status != "succeeded" or blob is None:
        raise failure_of(job, job.id)
    response = await send_artifact(request, service, job, job.options.emit, blob)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return response


@router.post(
    "/jobs",
    summary="Submit a job",
    status_code=202,
    response_description="The job is stored, and will not be lost. `Location` names it.",
    responses=openapi.problems(*_REFUSALS),
    openapi_extra=openapi.SUBMISSION,
)
async def submit_job(job: Accepted, response: Response) -> models.Job:
    """Identical requests share one compile, and a repeat comes from the cache."""
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return models.Job.of(job)


def _parse_options(pairs: Iterable[tuple[str, str]]) -> Options:
    given: dict[str, Any] = {}
    for name, value in pairs:
        field = Options.model_fields.get(name)
        if field and get_origin(field.annotation) is tuple:
            given.setdefault(name, []).append(value)
        elif given.setdefault(name, value) != value:
            raise Refusal(400, f"{name}: it is given twice, with different values")
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        raise invalid(error.errors()) from None
