"""The routes that take a model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any, get_args, get_origin

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import ValidationError

from onnxkiln import Options
from onnxkiln_service.api import models, openapi
from onnxkiln_service.api.access import Owner
from onnxkiln_service.api.audit import audit
from onnxkiln_service.api.context import service_of
from onnxkiln_service.api.downloads import read_if_small, send_artifact
from onnxkiln_service.api.problems import Refusal, failure_of, invalid, require_owner, too_large
from onnxkiln_service.api.products import obtain
from onnxkiln_service.api.staging import resolve
from onnxkiln_service.api.uploads import received
from onnxkiln_service.jobs.records import Job, Submission, Upload, is_descriptive_name
from onnxkiln_service.sandbox.messages import Part, product_name

router = APIRouter(prefix="/v1", tags=["compile"])

_FROM = Query(
    alias="from", description="A job whose files to use again, unless this request replaces them."
)
_WITHOUT = Query(description="A filename, or the name of a part, that is not to be taken `from`.")
_FRESH = Query(description="Compile again, as for a new profile, though the cache has a result.")
_NOT_OPTIONS = ("from", "without", "fresh")
_REFUSALS = (404, 408, 409, 413, 429, 507)


async def _accept(
    request: Request,
    owner: Owner,
    source: Annotated[str | None, _FROM] = None,
    without: Annotated[tuple[str, ...], _WITHOUT] = (),
    fresh: Annotated[bool, _FRESH] = False,
) -> Job:
    service = service_of(request)
    query = [pair for pair in request.query_params.multi_items() if pair[0] not in _NOT_OPTIONS]
    options = _parse_options(query)  # a mistake here need not wait for the upload
    earlier = None if source is None else require_owner(await service.find(owner, source))
    kept = _leave_out(earlier.request.uploads if earlier else [], without)
    async with received(request, service, owner) as body:
        uploads, staged = await resolve(service, owner, body)
        title = earlier.request.edit_of if earlier else None
        if earlier and (model := next((each for each in uploads if each.role == "model"), None)):
            kept = _with_model_as_original(kept)
            is_another = is_descriptive_name(model.name) and model.name != earlier.request.title
            title = None if is_another else earlier.request.title
        sent = set(map(_place, uploads))
        # After the new ones, as the first library to define a function has it.
        uploads += [upload for upload in kept if _place(upload) not in sent]
        if len(uploads) > (most := service.settings.max_upload_parts):
            raise too_large("The number of files", most, "max_upload_parts")
        if not any(upload.role == "model" for upload in uploads):
            raise Refusal(400, "Send the model as the body, or as the multipart part `model`.")
        options = _parse_options(query + body.fields) if body.fields else options
        submission = Submission(owner, uploads, options, title)
        job = await service.with_storage(service.ledger.submit, submission, fresh=fresh)
        audit("job accepted", job, task=job.task, cached=job.cached)
        if staged:
            await service.with_storage(service.storage.blobs.unstage, staged)
        return job


def _place(upload: Upload) -> tuple[str, str]:
    """A file replaces an earlier one in the same place."""
    return upload.role, upload.name if upload.role in ("data", "functions") else ""


def _with_model_as_original(uploads: list[Upload]) -> list[Upload]:
    """The new model may be a dump of the earlier one. What it turns out not to use goes."""
    models = [replace(upload, role="original") for upload in uploads if upload.role == "model"]
    originals = [upload for upload in uploads if upload.role == "original"]
    others = [upload for upload in uploads if upload.role not in ("model", "original")]
    return others + models + (originals if models else [])


def _leave_out(uploads: list[Upload], names: Sequence[str]) -> list[Upload]:
    known = {upload.name for upload in uploads}.union(get_args(Part))
    for name in names:
        if name not in known:
            raise Refusal(400, f"without: the job named by `from` has no file {name!r}")
    return [upload for upload in uploads if upload.name not in names and upload.role not in names]


Accepted = Annotated[Job, Depends(_accept)]


@router.post(
    "/compile",
    summary="Compile a model, and wait for the result",
    response_class=Response,
    responses={200: openapi.ARTIFACT, **openapi.problems(*_REFUSALS, 422)},
    openapi_extra=openapi.SUBMISSION,
)
async def compile(request: Request, job: Accepted) -> Response:
    """`Location` names the job, which has the warnings and reports, and any other stage."""
    service = service_of(request)
    job = await service.await_end(job, request)
    emit, elide = job.options.emit, job.options.elide
    product = job.product(product_name(emit, elide))
    if job.status != "succeeded" or product is None:
        raise failure_of(job, job.id)
    if (content := await read_if_small(service, product.blob)) is None:
        product = await obtain(request, service, job, emit, elide)
    response = await send_artifact(request, service, job, emit, product, content)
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
