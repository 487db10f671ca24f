"""What is stored about a job. The JSON of these models is part of the stored format."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from onnxkiln import Options
from onnxkiln.driver.fingerprint import compiler_version
from onnxkiln.target import resolve_target
from onnxkiln_service.jobs.stored_options import StoredOptions
from onnxkiln_service.sandbox.messages import FileUse, Findings, Role
from onnxkiln_service.storage.blobs import Blob, LocalFile

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ID_PATTERN = "^[0-9a-f]{32}$"
_NEEDED_AT_TIMES = ("data", "original")
UNFINISHED = ("queued", "running")


@dataclass(frozen=True)
class Upload:
    role: Role
    name: str
    content: LocalFile | Blob


@dataclass(frozen=True)
class Submission:
    owner: str
    uploads: Sequence[Upload]
    options: Options
    title: str | None = None  # that of the job whose model this is an edit of
    parent: str | None = None  # the job for which it makes a stage on demand
    previews: bool = True


class File(BaseModel):
    role: Role
    name: str  # only ever a label or a key, never a path
    blob: Blob
    number: int | None = None  # its position as it was sent, once files before it have gone


class Request(BaseModel):
    options: StoredOptions
    files: list[File]
    previews: bool
    compiler: str
    inherited_title: str | None = None  # that of the job whose model this one is an edit of
    needs_all_files: bool = False  # known once the model has been read, and the rest dropped

    @property
    def model(self) -> File:
        return next(file for file in self.files if file.role == "model")

    @property
    def title(self) -> str:
        """Before format 3, an inherited name was only that of one of the originals."""
        names = [self.model.name, *(file.name for file in self.files if file.role == "original")]
        return self.inherited_title or next(filter(is_descriptive_name, names), names[-1])

    @property
    def edit_of(self) -> str | None:
        """The title that it has taken over, if it has."""
        originals = {file.name for file in self.files if file.role == "original"}
        return self.inherited_title or (self.title if self.title in originals else None)

    @property
    def uploads(self) -> list[Upload]:
        return [Upload(file.role, file.name, file.blob) for file in self.files]

    @property
    def numbered_files(self) -> dict[int, File]:
        return {file.number or position: file for position, file in enumerate(self.files)}

    def trimmed(self, use: FileUse) -> Request:
        """Without what the model turned out not to use."""
        unused = set(use.unused)
        files = [
            file.model_copy(update={"number": number})
            for number, file in self.numbered_files.items()
            if not (number in unused and file.role in _NEEDED_AT_TIMES)
        ]
        title = self.edit_of if use.is_dump or self.edit_of == self.model.name else None
        changes = {"files": files, "inherited_title": title, "needs_all_files": use.is_complete}
        return self.model_copy(update=changes)


def is_descriptive_name(filename: str) -> bool:
    """A dump, or a file without a name, goes by the name of the job before it."""
    return filename != "model" and not filename.endswith(".mlir")


class Result(BaseModel):
    findings: Findings = Field(default_factory=Findings)
    products: dict[str, Blob] = {}
    compiler: str | None = None  # before format 3, that of the request
    later_compilers: dict[str, str] = {}  # by product, for those that were made afterwards


@dataclass(frozen=True)
class Product:
    blob: Blob
    compiler: str


@dataclass(frozen=True)
class Job:
    id: str
    owner: str
    reader: str  # who asked for it: its owner, or anyone if it is shared
    shared: bool
    task: str
    status: Status
    stage: str | None
    cached: bool
    options: Options  # as they were given, which today's rules may not allow
    request: Request
    result: Result
    created: float
    started: float | None
    finished: float | None
    kept: bool
    expires: float | None

    @property
    def is_finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def compiler(self) -> str:
        return self.result.compiler or self.request.compiler

    @property
    def files(self) -> dict[int, File]:
        """By number. Others see no file that may have come along by mistake."""
        sees_all = self.reader == self.owner or self.request.needs_all_files
        numbered = self.request.numbered_files.items()
        return {n: file for n, file in numbered if sees_all or file.role not in _NEEDED_AT_TIMES}

    def product(self, name: str) -> Product | None:
        blob = self.result.products.get(name)
        return Product(blob, self.result.later_compilers.get(name, self.compiler)) if blob else None


def cache_key(submission: Submission, options: Options) -> str:
    """Covers all that a result depends on. With the owner, no token learns of another's models."""
    files = [(each.role, each.name, each.content.digest) for each in submission.uploads]
    files.sort(key=lambda file: (file[0], file[1] if file[0] == "data" else ""))
    given = [submission.owner, submission.title, submission.previews, files, options.model_dump()]
    parts = [*given, resolve_target(options.target).name, compiler_version()]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
