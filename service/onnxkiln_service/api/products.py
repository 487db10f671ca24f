"""Finds a job's stage among those stored, and makes one that is not there or has been damaged."""

from __future__ import annotations

import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path, PurePosixPath

from fastapi import Request

from onnxkiln.driver.stages import IR_STAGES, STAGES
from onnxkiln_service.api.context import Service
from onnxkiln_service.api.problems import Refusal, failure_of
from onnxkiln_service.jobs import stored_options
from onnxkiln_service.jobs.records import Job, Product, Submission, Upload
from onnxkiln_service.sandbox.messages import GRAPH, ONNX, product_name
from onnxkiln_service.storage.blobs import LocalFile

# A job has one library, however it is wrapped.
_LIBRARY_FORMS = ("so", "bundle", "wheel")


async def obtain(request: Request, service: Service, job: Job, emit: str, elide: bool) -> Product:
    """`emit` is a stage, GRAPH or ONNX."""
    name = product_name(emit, elide)
    if product := await service.with_storage(_stored, service, job, name):
        return product
    was_stored, findings = job.product(name) is not None, job.result.findings
    is_in_reach = was_stored or job.status == "succeeded" or emit in (*findings.reached, GRAPH)
    if not (was_stored or emit in findings.reached):
        _refuse_impossible_stage(job, emit)
    if emit in _LIBRARY_FORMS:
        product = await service.with_storage(_from_library, service, job, emit)
        if not product and is_in_reach and emit != "so" and job.options.weights != "separate":
            await obtain(request, service, job, "so", elide)
            job = await service.find(job.reader, job.id)
            product = await service.with_storage(_from_library, service, job, emit)
        if product:
            return product
    if not is_in_reach:
        detail = f"The job ended as {job.status}, and did not reach `{emit}`."
        raise Refusal(404, detail, job=job.id, diagnostics=findings.diagnostics)
    made = await _compile_again(request, service, job, emit, elide)
    if was_stored:
        await service.with_storage(service.ledger.keep_product, job, name, made.blob, made.compiler)
    return made


def _refuse_impossible_stage(job: Job, emit: str) -> None:
    is_separate = job.options.weights == "separate"
    if job.options.emit == "weights" and not is_separate:
        if emit not in (GRAPH, ONNX, "weights"):
            raise Refusal(404, "The job made weights for a library that it was sent.", job=job.id)
    elif emit == ("onnxruntime" if is_separate else "weights"):
        needed = "embedded" if is_separate else "separate"
        raise Refusal(404, f"Only a job with `weights={needed}` has `{emit}`.", job=job.id)


def _stored(service: Service, job: Job, name: str) -> Product | None:
    """The job's own, or else the first that was made on demand, by whichever release."""
    is_intact = service.storage.blobs.is_intact
    if own := job.product(name):
        return own if is_intact(own.blob) else None
    made = (each.product(name) for each in service.ledger.stages_on_demand(job))
    return next((product for product in made if product and is_intact(product.blob)), None)


def _from_library(service: Service, job: Job, emit: str) -> Product | None:
    """Wraps or unwraps the job's stored library, which takes no worker. None if it has none."""
    from onnxkiln.driver.bundling import pack_library  # which loads NumPy

    forms = ((form, _stored(service, job, form)) for form in _LIBRARY_FORMS if form != emit)
    form, source = next((each for each in forms if each[1]), ("", None))
    if source is None:
        return None
    is_separate = job.options.weights == "separate"
    beside = _stored(service, job, "weights") if is_separate and form == "so" else None
    if is_separate and form == "so" and beside is None:
        return None
    service.retention.make_room(job.owner, 3 * sum(e.blob.size for e in (source, beside) if e))
    with service.storage.folder.scratch() as folder:
        library, output = Path(folder, "so"), Path(folder, emit)
        service.storage.blobs.fetch(source.blob, Path(folder, form))
        weights = Path(folder, "weights") if is_separate and emit != "so" else None
        if form != "so":
            _unwrap(service, job, Path(folder, form), library)
        if weights and beside:
            service.storage.blobs.fetch(beside.blob, weights)
        elif weights:
            _unwrap(service, job, Path(folder, form), weights)
        if emit != "so" and not pack_library(emit, library, job.request.title, output, weights):
            return None
        return service.ledger.keep_product(job, emit, LocalFile.of(output), source.compiler)


def _unwrap(service: Service, job: Job, archive: Path, output: Path) -> None:
    """`output` is named after its stage."""
    extension = job.options.model_copy(update={"emit": output.name}).extension
    with zipfile.ZipFile(archive) as files:
        (member,) = (f for f in files.infolist() if PurePosixPath(f.filename).suffix == extension)
        service.retention.make_room(job.owner, member.file_size)
        with files.open(member) as source, output.open("wb") as destination:
            shutil.copyfileobj(source, destination)


async def _compile_again(
    request: Request, service: Service, job: Job, emit: str, elide: bool
) -> Product:
    """Dumps run to gigabytes, so they are compiled again rather than all kept."""
    is_preview = emit in (GRAPH, ONNX)
    stage = "inferred" if is_preview else emit
    changes = {
        "emit": stage,
        "elide": elide and stage in IR_STAGES,
        "verify": False,
        "profile": job.options.profile and STAGES[stage].has_timers,
    }
    options = stored_options.checked(job.request.options).model_copy(update=changes)
    submission = Submission(
        job.owner, job.request.uploads, options, job.request.edit_of, job.id, previews=is_preview
    )
    helper = await service.with_storage(_submit_with_plan, service, job, submission)
    helper = await service.await_end(helper, request)
    if product := helper.product(product_name(emit, elide)):
        return product
    raise failure_of(helper, job.id)


def _submit_with_plan(service: Service, job: Job, submission: Submission) -> Job:
    """Another search would take long, and on another CPU might not describe the job's library."""
    if (report := job.result.findings.reports.get("precision")) is None:
        return service.ledger.submit(submission)
    uploads = [each for each in submission.uploads if each.role != "plan"]
    uploads.append(Upload("plan", "plan.json", LocalFile.of(json.dumps(report["plan"]).encode())))
    options = submission.options.model_copy(update={"precision": "f32"})
    return service.ledger.submit(replace(submission, uploads=uploads, options=options))
