"""Files that are sent ahead of their job, whole or in pieces, and the parts that name them."""

from __future__ import annotations

import re
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Request
from fastapi import Path as InPath
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from onnxkiln_service.api import models, openapi
from onnxkiln_service.api.access import Owner
from onnxkiln_service.api.context import Service, TheService
from onnxkiln_service.api.problems import Refusal, invalid, too_large
from onnxkiln_service.api.uploads import Body, HashedFile, chunks, require_within_limit
from onnxkiln_service.jobs.records import Upload
from onnxkiln_service.settings import MIB
from onnxkiln_service.storage.blobs import Blob, LocalFile

router = APIRouter(prefix="/v1/uploads", tags=["compile"])

_BYTES_PER_DIGEST = 256  # of a list that names them, with room for any layout


@router.post(
    "",
    summary="Ask which files the server lacks",
    responses=openapi.problems(408, 413),
    openapi_extra=openapi.UPLOAD_QUESTION,
)
async def find_missing(request: Request, service: TheService, owner: Owner) -> models.Missing:
    """Only the files of this token's name count."""
    most, text = service.settings.max_upload_parts, bytearray()
    async for chunk in chunks(request, service):  # FastAPI would read a body of any size
        text += chunk
        _require_few(len(text) // _BYTES_PER_DIGEST, most)
    try:
        files = models.Offer.model_validate_json(text).files
    except ValidationError as error:
        raise invalid(error.errors()) from None
    _require_few(len(files), most)
    require_within_limit(sum(file.size for file in files), service.settings)

    def missing() -> list[str]:
        digests = dict.fromkeys(file.sha256 for file in files)
        return [digest for digest in digests if not _stored(service, owner, digest)]

    return models.Missing(missing=await service.with_storage(missing))


@router.put(
    "/{sha256}",
    summary="Send a file, or a piece of one, ahead of its job",
    status_code=204,
    responses=openapi.problems(408, 413, 507),
    openapi_extra=openapi.UPLOAD,
)
async def stage_file(
    request: Request,
    service: TheService,
    owner: Owner,
    sha256: Annotated[str, InPath(pattern=models.DIGEST_PATTERN)],
) -> None:
    """It is kept until a job takes it, or for an hour after this name's last such upload."""
    declared = int(request.headers.get("content-length", 0))
    require_within_limit(declared, service.settings)
    await service.require_room(owner, declared)
    with service.storage.folder.scratch() as folder:
        file = HashedFile(Path(folder, "upload"))
        with closing(file.file):
            async for chunk in chunks(request, service):
                await service.require_room(owner, len(chunk))
                await run_in_threadpool(file.extend, chunk)
            content = file.finish()
        if content.digest != sha256:
            raise Refusal(400, f"The body's SHA-256 is {content.digest}, not the one in the path.")
        await service.with_storage(service.storage.blobs.stage, owner, content)


async def resolve(service: Service, owner: str, body: Body) -> tuple[list[Upload], set[str]]:
    """The uploads, with the content that each list of digests names, and the blobs so named."""
    if not body.by_digest:
        return body.uploads, set()
    return await service.with_storage(_resolve, service, owner, body)


def _resolve(service: Service, owner: str, body: Body) -> tuple[list[Upload], set[str]]:
    uploads, most = list(body.uploads), service.settings.max_upload_parts
    digests = {number: _digests_in(uploads[number], most) for number in body.by_digest}
    _require_few(sum(map(len, digests.values())), most)
    found: dict[str, Blob] = {}
    for digest in set().union(*digests.values()):
        if (blob := _stored(service, owner, digest)) is None:
            raise Refusal(409, f"The server has no file {digest} for this token; send it again.")
        found[digest] = blob
    named = sum(found[digest].size for each in digests.values() for digest in each)
    sent = sum(each.content.size for n, each in enumerate(uploads) if n not in digests)
    require_within_limit(named + sent, service.settings)
    for number, each in digests.items():
        pieces = [found[digest] for digest in each]
        content = _join(service, owner, pieces, body.new_path()) if pieces[1:] else pieces[0]
        uploads[number] = replace(uploads[number], content=content)
    return uploads, {blob.name for blob in found.values()}


def _stored(service: Service, owner: str, digest: str) -> Blob | None:
    blob = service.storage.blobs.find(owner, digest)
    return blob if blob and service.storage.blobs.is_intact(blob) else None


def _digests_in(upload: Upload, most: int) -> list[str]:
    assert isinstance(upload.content, LocalFile)
    _require_few(upload.content.size // _BYTES_PER_DIGEST, most)
    words = upload.content.read().decode("ascii", "replace").lower().split()
    if not words or not all(re.match(models.DIGEST_PATTERN, word) for word in words):
        raise Refusal(400, f"The part {upload.name!r} must hold only SHA-256 digests, in hex.")
    return words


def _join(service: Service, owner: str, pieces: list[Blob], path: Path) -> LocalFile:
    blobs, whole, copy = service.storage.blobs, HashedFile(path), path.with_suffix(".piece")
    with closing(whole.file), blobs.holding(owner, pieces):
        service.retention.make_room(owner, sum(piece.size for piece in pieces))
        for piece in pieces:
            blobs.fetch(piece, copy)
            with copy.open("rb") as file:
                while chunk := file.read(MIB):
                    whole.extend(chunk)
            copy.unlink()
        return whole.finish()


def _require_few(count: int, most: int) -> None:
    if count > most:
        raise too_large("The number of files and pieces", most, "max_upload_parts")
