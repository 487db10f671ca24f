"""The routes that serve what a job was given and what it made."""

from __future__ import annotations

from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import JSONResponse

from onnxkiln.diagnostics import Diagnostic
from onnxkiln.driver.stages import Emit
from onnxkiln_service.api import openapi
from onnxkiln_service.api.context import Service, TheService
from onnxkiln_service.api.downloads import BINARY, send_artifact, send_blob, send_product, stem_of
from onnxkiln_service.api.jobs import TheJob
from onnxkiln_service.api.problems import Refusal
from onnxkiln_service.api.products import obtain
from onnxkiln_service.diagnostics import render
from onnxkiln_service.jobs.records import File, Job
from onnxkiln_service.sandbox.messages import GRAPH, ONNX
from onnxkiln_service.storage.errors import BlobDamaged

router = APIRouter(prefix="/v1/jobs/{id}", tags=["results"])


@router.head("/artifacts/{emit}", include_in_schema=False)
@router.get(
    "/artifacts/{emit}",
    summary="Download an artifact or a dump",
    response_class=Response,
    responses={**openapi.download(openapi.ARTIFACT), **openapi.problems(409, 422, 429, 507)},
)
async def get_artifact(
    request: Request,
    service: TheService,
    job: TheJob,
    emit: Emit,
    elide: Annotated[
        bool | None, Query(description="Leave large constants out. The default is the job's.")
    ] = None,
) -> Response:
    """Any stage of a job that succeeded, and those that a failed job reached.

    A stage that is not stored is made now, and the request waits for it.
    """
    _require_finished(job)
    elide = job.options.elide if elide is None else elide
    product = await obtain(request, service, job, emit, elide)
    return await send_artifact(request, service, job, emit, product)


@router.get(
    "/diagnostics",
    summary="Get a job's diagnostics",
    response_model=list[Diagnostic],
    responses={200: openapi.DIAGNOSTICS, **openapi.problems(404)},
)
def get_diagnostics(job: TheJob, format: Literal["json", "text", "sarif"] = "json") -> Response:
    """There are none until the job has finished."""
    findings, name = job.result.findings, job.request.model.name
    if format == "json":
        return JSONResponse(findings.model_dump(include={"diagnostics"})["diagnostics"])
    if format == "sarif":
        return Response(render(findings.diagnostics, format, name), media_type=openapi.SARIF)
    text = findings.text or render(findings.diagnostics, format, name)
    return Response(text, headers={"X-Content-Type-Options": "nosniff"}, media_type="text/plain")


@router.head("/model", include_in_schema=False)
@router.get(
    "/model",
    summary="Download the model as it was sent",
    response_class=Response,
    responses=openapi.download(openapi.MODEL),
)
async def get_model(request: Request, service: TheService, job: TheJob) -> Response:
    return await _send_file(request, service, job, job.request.model)


@router.head("/files/{number}", include_in_schema=False)
@router.get(
    "/files/{number}",
    summary="Download one of the job's `files`",
    response_class=Response,
    responses=openapi.download(openapi.MODEL),
)
async def get_file(
    request: Request, service: TheService, job: TheJob, number: Annotated[int, Path(ge=0)]
) -> Response:
    if number not in job.files:
        raise Refusal(404, "The job has no such file.", job=job.id)
    return await _send_file(request, service, job, job.files[number])


async def _send_file(request: Request, service: Service, job: Job, file: File) -> Response:
    if not await service.with_storage(service.storage.blobs.is_intact, file.blob):
        raise BlobDamaged
    return await send_blob(request, service, job, file.blob, file.name, BINARY)


@router.head("/onnx", include_in_schema=False)
@router.get(
    "/onnx",
    summary="Download an edited dump as an ONNX model",
    response_class=Response,
    responses={**openapi.download(openapi.ONNX), **openapi.problems(409, 422, 429, 507)},
)
async def get_onnx(request: Request, service: TheService, job: TheJob) -> Response:
    """With its weights and functions, and the sizes that the options fix."""
    _require_finished(job)
    if ONNX not in job.result.products:
        detail = "Only `imported` or `inferred` text without errors, with up to 2 GiB of weights,"
        raise Refusal(404, f"{detail} is written as ONNX. /model has the upload.", job=job.id)
    product = await obtain(request, service, job, ONNX, elide=True)
    return await send_product(request, service, job, product, f"{stem_of(job)}.onnx", BINARY)


@router.head("/graph", include_in_schema=False)
@router.get(
    "/graph",
    summary="Get the graph that the web page draws",
    response_class=Response,
    responses={**openapi.download(openapi.GRAPH), **openapi.problems(409, 422, 429, 507)},
)
async def get_graph(request: Request, service: TheService, job: TheJob) -> Response:
    """Its form serves the page, and may change with it."""
    _require_finished(job)
    if GRAPH not in job.result.products and job.status != "cancelled":
        raise Refusal(
            404, "The job has no graph: only a model that is inferred has one.", job=job.id
        )
    product = await obtain(request, service, job, GRAPH, elide=True)
    return await send_product(request, service, job, product, "graph.json", "application/json")


def _require_finished(job: Job) -> None:
    if not job.is_finished:
        raise Refusal(409, f"The job is {job.status}; wait until it has finished.", job=job.id)
