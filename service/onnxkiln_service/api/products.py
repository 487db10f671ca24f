"""Finds a job's stage among those stored, and makes one that is not there or has been damaged."""

from __future__ import annotations

from pathlib import Path

from fastapi import Request

from onnxkiln.driver.fingerprint import compiler_version
from onnxkiln.driver.stages import IR_STAGES, STAGES
from onnxkiln_service.api.context import Service
from onnxkiln_service.api.problems import Refusal, failure_of
from onnxkiln_service.jobs.records import Job
from onnxkiln_service.sandbox.messages import GRAPH, ONNX, product_name
from onnxkiln_service.storage.blobs import Blob, LocalFile


async def obtain(request: Request, service: Service, job: Job, emit: str, elide: bool) -> Blob:
    """`emit` is a stage, GRAPH or ONNX."""
    name = product_name(emit, elide)
    stored = job.result.products.get(name)
    if stored is not None:
        is_intact = await service.with_storage(service.storage.blobs.is_intact, stored)
        if is_intact:
            return stored
    is_archive = emit in ("bundle", "wheel")
    if is_archive and (archive := await service.with_storage(_pack_library, service, job, emit)):
        return archive
    findings = job.result.findings
    if not (stored or job.status == "succeeded" or emit in (*findings.reached, GRAPH)):
        detail = f"The job ended as {job.status}, and did not reach `{emit}`."
        raise Refusal(404, detail, job=job.id, diagnostics=findings.diagnostics)
    made = await _compile_again(request, service, job, emit, elide)
    if stored and made != stored:  # equal contents were mended in place
        await service.with_storage(service.ledger.keep_product, job, name, made)
    return made


def _pack_library(service: Service, job: Job, emit: str) -> Blob | None:
    """Around the job's own library, which takes no worker. None if it has no such library."""
    from onnxkiln.driver.bundling import pack_library  # which loads NumPy

    library = job.result.products.get("so")
    storage = service.storage
    # Another compiler's library may not suit this one's header and loader.
    if not (library and job.request.compiler == compiler_version()):
        return None
    if not storage.blobs.is_intact(library):
        return None
    storage.folder.require_room(2 * library.size)
    with storage.folder.scratch() as folder:
        source, output = Path(folder, "so"), Path(folder, emit)
        storage.blobs.fetch(library, source)
        if not pack_library(emit, source, job.request.title, output):
            return None
        return service.ledger.keep_product(job, emit, LocalFile.of(output))


async def _compile_again(
    request: Request, service: Service, job: Job, emit: str, elide: bool
) -> Blob:
    """Dumps run to gigabytes, so they are compiled again rather than all kept."""
    is_preview = emit in (GRAPH, ONNX)
    stage = "inferred" if is_preview else emit
    changes = {
        "emit": stage,
        "elide": elide and stage in IR_STAGES,
        "verify": False,
        "profile": job.options.profile and STAGES[stage].has_timers,
    }
    options, uploads = job.request.options.model_copy(update=changes), job.request.uploads
    helper = await service.with_storage(
        service.ledger.submit, job.owner, uploads, options, job.id, previews=is_preview
    )
    helper = await service.await_end(helper, request)
    if blob := helper.result.products.get(product_name(emit, elide)):
        return blob
    raise failure_of(helper, job.id)
