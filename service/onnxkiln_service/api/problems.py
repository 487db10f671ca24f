"""The one mapping from errors to replies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from onnxkiln.diagnostics import Diagnostic
from onnxkiln_service.api.models import Problem
from onnxkiln_service.diagnostics import name_setting, outdated_options
from onnxkiln_service.jobs.ledger import QueueFull, TooMuchKept
from onnxkiln_service.jobs.records import Job
from onnxkiln_service.jobs.stored_options import OutdatedOptions
from onnxkiln_service.logs import log
from onnxkiln_service.storage.errors import (
    BlobDamaged,
    BlobLost,
    Unavailable,
    is_disk_full,
    is_transient,
)

MEDIA_TYPE = "application/problem+json"
MEANINGS = {
    400: "An option, a parameter or the form of the body is wrong.",
    401: "The server has tokens, and the request has none of them.",
    403: "The request's Host or Origin is foreign, or the job is shared only to be read.",
    404: "There is no such job, or it has no such file.",
    408: "The upload stalled.",
    409: "The job has not finished or was cancelled, or a file that a part names is not stored.",
    412: "`If-Match` does not have the file's ETag.",
    413: "The upload is too large.",
    416: "The range starts past the end.",
    422: "The model cannot be compiled, exceeds a limit or fails `verify`; see `diagnostics`.",
    429: "The queue is full. Try again after `Retry-After` seconds.",
    500: "The service is at fault, as when a compile crashes.",
    503: "The server is stopping, crowded or without its storage. Try again after `Retry-After`.",
    507: "The server's disk is full, or this token's share of it.",
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "2"},
    503: {"Retry-After": "2"},
}


class Refusal(Exception):
    def __init__(
        self,
        status: int,
        detail: str,
        *,
        job: str | None = None,
        diagnostics: Sequence[Diagnostic] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        title = HTTPStatus(status).phrase
        self.problem = Problem(
            title=title, status=status, detail=detail, job=job, diagnostics=list(diagnostics)
        )
        self.headers = {**_HEADERS.get(status, {}), **(headers or {})}

    def response(self) -> Response:
        body = self.problem.model_dump_json()
        return Response(body, self.problem.status, self.headers, MEDIA_TYPE)


def no_such_job() -> Refusal:
    return Refusal(404, "There is no such job. It may have been deleted, or have expired.")


def require_owner(job: Job) -> Job:
    if job.reader != job.owner:
        raise Refusal(403, "The job is another token's, and is shared only to be read.")
    return job


def too_large(what: str, limit: int, setting: str) -> Refusal:
    return Refusal(413, f"{what} exceeds the limit of {limit:,}; raise {name_setting(setting)}.")


def invalid(errors: Sequence[Any]) -> Refusal:
    """From pydantic's list of errors."""
    texts = []
    for error in errors:
        name = [step for step in error["loc"] if isinstance(step, str)][-1:] or ["request"]
        message = error["msg"].removeprefix("Value error, ")
        is_unknown = error["type"] == "extra_forbidden"
        texts.append(f"{name[0]}: {'there is no such option' if is_unknown else message}")
    return Refusal(400, "; ".join(texts))


def failure_of(job: Job, shown_id: str) -> Refusal:
    """Why a job that has ended has no artifact."""
    findings = job.result.findings
    if job.status == "cancelled":
        return Refusal(409, "The job was cancelled.", job=shown_id)
    codes = findings.error_codes
    status = 507 if "disk-full" in codes else 500 if "internal-error" in codes or not codes else 422
    errors = [each.message for each in findings.diagnostics if each.severity == "error"]
    detail = errors[0] if errors else "The compile gave no output."
    if len(errors) > 1:
        detail += f" (and {len(errors) - 1} more)"
    return Refusal(status, detail, job=shown_id, diagnostics=findings.diagnostics)


def answer_errors(app: FastAPI) -> None:
    expected = (Refusal, HTTPException, RequestValidationError, ClientDisconnect)
    of_jobs = (QueueFull, TooMuchKept, OutdatedOptions)
    of_storage = (BlobLost, BlobDamaged, Unavailable, OSError)
    for kind in (*expected, *of_jobs, *of_storage, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    return _refusal(error).response()


def _refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case HTTPException():
            return Refusal(error.status_code, error.detail, headers=error.headers)
        case RequestValidationError():
            return invalid(error.errors())
        case ClientDisconnect():
            return Refusal(400, "The client has left.")
        case QueueFull():
            what = "This token's share of the queue" if error.only_for_owner else "The queue"
            detail = f"{what} is full; try again, or raise {name_setting('max_queued_jobs')}."
            return Refusal(429, detail)
        case TooMuchKept():
            share = f"an equal share of {name_setting('retention_bytes')}"
            return Refusal(507, f"This token's kept jobs would take more than {share}.")
        case OutdatedOptions():
            return Refusal(422, str(error), diagnostics=[outdated_options(str(error))])
        case BlobLost():
            return Refusal(503, "A stored file was removed while this request used it.")
        case BlobDamaged():
            detail = "The stored upload was deleted or changed on the server. Send its files again."
            return Refusal(404, detail)
    if is_transient(error):
        log.warning("request put off", extra={"error": repr(error)})
        if isinstance(error, Unavailable):
            return Refusal(503, "The server cannot use its database or its storage.")
        return Refusal(503, "The server is short of memory, processes or file descriptors.")
    log.error("request failed", exc_info=error)
    if is_disk_full(error):
        detail = (
            f"The server's disk is full, or would be left below {name_setting('min_free_bytes')}."
        )
        return Refusal(507, detail)
    return Refusal(500, "A fault of the service; its log has more.")
