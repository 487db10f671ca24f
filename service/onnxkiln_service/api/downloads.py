"""Sends a blob, with its ETag and with ranges."""

from __future__ import annotations

import hashlib
import re
from collections.abc import AsyncIterator
from pathlib import PurePosixPath
from typing import Any

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from onnxkiln.basics.wheel_names import TAIL_BYTES, name_in_tail
from onnxkiln_service.api.audit import audit
from onnxkiln_service.api.context import Service
from onnxkiln_service.api.problems import Refusal
from onnxkiln_service.jobs.records import Job, Product
from onnxkiln_service.storage.blobs import Blob
from onnxkiln_service.storage.errors import BlobDamaged

_SMALL_BYTES = 256 << 10  # read in one go, as streaming them would take longer
BINARY = "application/octet-stream"
MEDIA_TYPES = {"obj": BINARY, "so": BINARY, "weights": BINARY} | dict.fromkeys(
    ("bundle", "wheel", "onnxruntime"), "application/zip"
)


async def send_artifact(
    request: Request,
    service: Service,
    job: Job,
    emit: str,
    product: Product,
    content: bytes | None = None,
) -> Response:
    """`content` is the product's, if that has been read already."""
    if emit == "wheel":
        name = await _wheel_name(service, product.blob)
    else:
        name = stem_of(job) + job.options.model_copy(update={"emit": emit}).extension
    media_type = MEDIA_TYPES.get(emit, "text/plain")
    return await send_product(request, service, job, product, name, media_type, content)


async def send_product(
    request: Request,
    service: Service,
    job: Job,
    product: Product,
    filename: str,
    media_type: str,
    content: bytes | None = None,
) -> Response:
    response = await send_blob(request, service, job, product.blob, filename, media_type, content)
    response.headers["Onnxkiln-Compiler"] = product.compiler
    if product.compiler != job.compiler:
        response.headers["Onnxkiln-Warning"] = (
            f"recompiled by onnxkiln {product.compiler}; the job was compiled by {job.compiler}"
        )
    return response


def stem_of(job: Job) -> str:
    return (PurePosixPath(job.request.title).stem or "model")[:100]


async def _wheel_name(service: Service, blob: Blob) -> str:
    span = range(max(blob.size - TAIL_BYTES, 0), blob.size)
    chunks = await service.storage.objects.stream(blob.name, span)
    return name_in_tail(b"".join([chunk async for chunk in _as_bytes(chunks)]))


async def send_blob(
    request: Request,
    service: Service,
    job: Job,
    blob: Blob,
    filename: str,
    media_type: str,
    content: bytes | None = None,
) -> Response:
    etag = f'"{blob.digest}"'
    harmless = re.sub(r"[^A-Za-z0-9._+-]", "_", filename[-160:]).lstrip(".")
    headers = {
        "ETag": etag,
        "Accept-Ranges": "bytes",
        "Cache-Control": "private, no-cache",
        "Content-Disposition": f'attachment; filename="{harmless}"',
        "X-Content-Type-Options": "nosniff",
    }
    status, span = 200, range(blob.size)
    if request.method != "POST":
        if not {etag, "*"} & _tags(request, "if-match", absent="*"):
            raise Refusal(412, f"The file's ETag is {etag}.")
        if {etag, f"W/{etag}", "*"} & _tags(request, "if-none-match", absent=""):
            return Response(status_code=304, headers=headers)
        is_current = request.headers.get("if-range", etag) == etag
        if is_current and (asked := _parse_range(request.headers.get("range", ""), blob.size)):
            status, span = 206, asked
            headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{blob.size}"
    headers["Content-Length"] = str(len(span))
    if request.method == "HEAD" or not span:
        return Response(None, status, headers, media_type)
    audit("file downloaded", job, file=harmless, sha256=blob.digest, bytes=len(span))
    if len(span) == blob.size and (content := content or await read_if_small(service, blob)):
        return Response(content, status, headers, media_type)
    chunks = _as_bytes(await service.storage.objects.stream(blob.name, span))
    if len(span) == blob.size:
        chunks = _checked(chunks, blob, service)
    return StreamingResponse(chunks, status, headers, media_type)


async def read_if_small(service: Service, blob: Blob) -> bytes | None:
    """None also if it is not there, or not whole."""
    if blob.size > _SMALL_BYTES:
        return None
    read = service.storage.objects.read
    is_own_disk = service.settings.storage_url is None  # which answers sooner than a thread wakes
    content = read(blob.name) if is_own_disk else await service.with_storage(read, blob.name)
    is_whole = content is not None and hashlib.sha256(content).hexdigest() == blob.digest
    return content if is_whole else None


def _tags(request: Request, header: str, absent: str) -> set[str]:
    lines = request.headers.getlist(header) or [absent]
    return {tag.strip() for line in lines for tag in line.split(",")}


async def _as_bytes(chunks: AsyncIterator[Any]) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        yield bytes(chunk)


async def _checked(
    chunks: AsyncIterator[bytes], blob: Blob, service: Service
) -> AsyncIterator[bytes]:
    """Breaks off before the end if the store has changed the bytes without saying so."""
    digest, left = hashlib.sha256(), blob.size
    async for chunk in chunks:
        digest.update(chunk)
        left -= len(chunk)
        if left <= 0 and digest.hexdigest() != blob.digest:
            await run_in_threadpool(service.storage.blobs.mark_suspect, blob)
            raise BlobDamaged
        yield chunk


def _parse_range(text: str, size: int) -> range | None:
    """None asks for the whole: HTTP lets a server ignore a malformed range, or several."""
    if match := re.fullmatch(r"bytes=-([0-9]{1,30})", text):
        span = range(max(0, size - int(match[1])), size)
    elif match := re.fullmatch(r"bytes=([0-9]{1,30})-([0-9]{0,30})", text):
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            return None
        span = range(first, min(last + 1, size) if match[2] else size)
    else:
        return None
    if not span:
        headers = {"Content-Range": f"bytes */{size}"}
        raise Refusal(416, f"The file has {size:,} bytes.", headers=headers)
    return span
