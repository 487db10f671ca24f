"""The log's records of who did what to which job."""

from __future__ import annotations

from onnxkiln_service.jobs.records import Job
from onnxkiln_service.logs import log
from onnxkiln_service.tokens import user_label


def audit(event: str, job: Job, **fields: object) -> None:
    """Each names the model too, as an ID says nothing once its job is gone."""
    model = {"model": job.request.title, "model_sha256": job.request.model.blob.digest}
    log.info(event, extra={"user": user_label(job.reader), "job": job.id, **model, **fields})
