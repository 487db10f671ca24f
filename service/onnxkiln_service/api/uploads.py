"""Streams a request's body to files. What they hold is never looked at here."""

from __future__ import annotations

import asyncio
import hashlib
import secrets
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast, get_args

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from onnxkiln_service.api.context import Service
from onnxkiln_service.api.problems import Refusal, too_large
from onnxkiln_service.diagnostics import name_setting
from onnxkiln_service.jobs.records import Upload
from onnxkiln_service.sandbox.messages import Part
from onnxkiln_service.settings import MIB, Settings
from onnxkiln_service.storage.blobs import LocalFile
from onnxkiln_service.storage.folder import DataFolder

BY_DIGEST = "application/vnd.onnxkiln.sha256"  # a part that names stored content
_SMALL_BYTES = 16 << 10  # dealt with faster than a thread could be woken, or a file made
_ROLES = get_args(Part)
_MAX_FIELD_BYTES = MIB  # of all fields together


@asynccontextmanager
async def received(request: Request, service: Service, owner: str) -> AsyncIterator[Body]:
    """The files and the form fields. An empty body has neither."""
    is_small = int(request.headers.get("content-length", _SMALL_BYTES)) < _SMALL_BYTES
    is_small &= "transfer-encoding" not in request.headers  # which overrules the length
    body = Body(service.storage.folder, service.settings.max_upload_parts, in_memory=is_small)
    try:
        await _fill(body, request, service, owner)
        yield body
    finally:
        if body.scratch:
            await run_in_threadpool(body.scratch.cleanup)


async def _fill(body: Body, request: Request, service: Service, owner: str) -> None:
    settings = service.settings
    declared = int(request.headers.get("content-length", 0))
    require_within_limit(declared, settings)
    await service.require_room(owner, declared)
    kind, parameters = parse_options_header(request.headers.get("content-type"))
    try:
        is_form = kind == b"multipart/form-data" and parameters.get(b"boundary")
        reader = _FormReader(body, parameters[b"boundary"]) if is_form else _ModelReader(body)
        async for chunk in chunks(request, service):
            if not body.in_memory:
                await service.require_room(owner, len(chunk))
            if len(chunk) < _SMALL_BYTES:
                reader.write(chunk)
            else:
                await run_in_threadpool(reader.write, chunk)
        reader.finish()
    except FormParserError as error:
        raise Refusal(400, f"The multipart body is malformed: {error}") from None
    finally:
        body.close()
    _refuse_repeats(body.uploads)


def require_within_limit(size: int, settings: Settings) -> None:
    if size > settings.max_upload_bytes:
        raise too_large("The upload's size", int(settings.max_upload_bytes), "max_upload_bytes")


async def chunks(request: Request, service: Service) -> AsyncIterator[bytes]:
    settings, stream = service.settings, request.stream()
    total, pending = 0, bytearray()
    while True:
        try:
            async with asyncio.timeout(settings.max_upload_pause_seconds):
                chunk = await anext(stream, None)
        except TimeoutError:
            detail = (
                f"The upload stalled for longer than {name_setting('max_upload_pause_seconds')}."
            )
            raise Refusal(408, detail, headers={"Connection": "close"}) from None
        if service.stopping:
            raise Refusal(503, "The server is stopping.", headers={"Connection": "close"})
        if chunk is None:
            break
        require_within_limit(total := total + len(chunk), settings)
        pending += chunk
        if len(pending) >= MIB:
            yield bytes(pending)
            pending.clear()
    if pending:
        yield bytes(pending)


class HashedFile:
    def __init__(self, path: Path) -> None:
        self.path, self.file, self.hash = path, path.open("wb"), hashlib.sha256()

    def extend(self, data: bytes) -> None:
        self.file.write(data)
        self.hash.update(data)

    def finish(self) -> LocalFile:
        with self.file:
            return LocalFile(self.path, self.hash.hexdigest(), self.file.tell())


class Body:
    """Collects the parts. What the client calls a file is only a label, and never its path."""

    def __init__(self, folder: DataFolder, max_parts: int, *, in_memory: bool) -> None:
        self.folder, self.max_parts, self.in_memory, self.count = folder, max_parts, in_memory, 0
        self.scratch: TemporaryDirectory[str] | None = None
        self.uploads: list[Upload] = []
        self.by_digest: set[int] = set()  # positions in `uploads`
        self.fields: list[tuple[str, str]] = []
        self.name, self.filename, self.media_type, self.field_bytes = "", "", "", 0
        self.part: HashedFile | bytearray = bytearray()

    def new_path(self) -> Path:
        self.scratch = self.scratch or self.folder.scratch()
        return Path(self.scratch.name, secrets.token_hex(8))

    def begin(self, name: str, filename: str | None, media_type: str = "") -> None:
        self.count += 1
        if self.count > self.max_parts:
            raise too_large("The number of parts", self.max_parts, "max_upload_parts")
        if name not in _ROLES and filename is not None:
            raise Refusal(
                400, f"A file is sent as {name!r}; send it as one of {', '.join(_ROLES)}."
            )
        self.name, self.filename, self.media_type = name, filename or "", media_type
        is_written = name in _ROLES and not self.in_memory
        self.part = HashedFile(self.new_path()) if is_written else bytearray()

    def write(self, data: bytes) -> None:
        self.field_bytes += len(data) * (self.name not in _ROLES)
        if self.field_bytes > _MAX_FIELD_BYTES:
            raise Refusal(400, f"The field {self.name!r} is too long to be an option.")
        self.part.extend(data)

    def end(self) -> None:
        if isinstance(self.part, HashedFile):
            content = self.part.finish()
        elif self.name in _ROLES:
            content = LocalFile.of(bytes(self.part))
        else:
            self.fields.append((self.name, self.part.decode(errors="replace")))
            return
        if not (self.filename or content.size):
            return  # as a form sends a file that was not chosen
        if self.name == "data" and not self.filename:
            raise Refusal(400, "A `data` part needs a filename: the location that the model names.")
        if self.media_type == BY_DIGEST:
            self.by_digest.add(len(self.uploads))
        self.uploads.append(Upload(cast(Part, self.name), self.filename or self.name, content))

    def close(self) -> None:
        if isinstance(self.part, HashedFile):
            with suppress(OSError):  # it tries again what a full disk has just refused
                self.part.file.close()


class _ModelReader:
    def __init__(self, body: Body) -> None:
        self.body, self.is_empty = body, True

    def write(self, data: bytes) -> None:
        if self.is_empty:
            self.body.begin("model", None)
            self.is_empty = False
        self.body.write(data)

    def finish(self) -> None:
        if not self.is_empty:
            self.body.end()


class _FormReader:
    """Starlette's own would copy each file once more, and could not stop at a size."""

    def __init__(self, body: Body, boundary: bytes) -> None:
        self.body, self.is_open = body, False
        self.header, self.value = bytearray(), bytearray()
        self.headers: dict[bytes, bytes] = {}
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": lambda data, start, end: self.header.extend(data[start:end]),
                "on_header_value": lambda data, start, end: self.value.extend(data[start:end]),
                "on_header_end": self.end_header,
                "on_headers_finished": self.begin_part,
                "on_part_data": lambda data, start, end: body.write(data[start:end]),
                "on_part_end": body.end,
                "on_end": self.end,
            },
        )

    def write(self, data: bytes) -> None:
        self.parser.write(data)

    def end_header(self) -> None:
        if (name := bytes(self.header.lower())) in (b"content-disposition", b"content-type"):
            self.headers[name] = bytes(self.value)
        self.header.clear()
        self.value.clear()

    def begin_part(self) -> None:
        _, parameters = parse_options_header(self.headers.pop(b"content-disposition", b""))
        media_type, _ = parse_options_header(self.headers.pop(b"content-type", b""))
        texts = {key: value.decode(errors="replace") for key, value in parameters.items()}
        self.is_open = True
        self.body.begin(
            texts.get(b"name", ""), texts.get(b"filename"), media_type.decode("latin-1")
        )

    def end(self) -> None:
        self.is_open = False

    def finish(self) -> None:
        if self.is_open:
            raise Refusal(400, "The multipart body ends before its last boundary.")


def _refuse_repeats(uploads: list[Upload]) -> None:
    labels = (
        f"`{upload.role}` {upload.name!r}"
        if upload.role in ("data", "model")
        else f"`{upload.role}`"
        for upload in uploads
        if upload.role != "functions"
    )
    for label, count in Counter(labels).items():
        if count > 1:
            raise Refusal(400, f"The part {label} is sent {count} times.")
