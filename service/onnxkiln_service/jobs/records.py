"""What is stored about a job. The JSON of these models is part of the stored format."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from onnxkiln import Options
from onnxkiln.driver.fingerprint import compiler_version
from onnxkiln.target import resolve_target
from onnxkiln_service.sandbox.messages import Findings, Role
from onnxkiln_service.storage.blobs import Blob, LocalFile

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ID_PATTERN = "^[0-9a-f]{32}$"
UNFINISHED = ("queued", "running")


@dataclass(frozen=True)
class Upload:
    role: Role
    name: str
    content: LocalFile | Blob


class File(BaseModel):
    role: Role
    name: str  # only ever a label or a key, never a path
    blob: Blob


class Request(BaseModel):
    options: Options
    files: list[File]
    previews: bool
    compiler: str

    @property
    def model(self) -> File:
        return next(file for file in self.files if file.role == "model")

    @property
    def title(self) -> str:
        """The model's name. A dump, or a file without a name, has that of the job before it."""
        names = [self.model.name, *(file.name for file in self.files if file.role == "original")]
        own = (name for name in names if name != "model" and not name.endswith(".mlir"))
        return next(own, names[-1])

    @property
    def uploads(self) -> list[Upload]:
        return [Upload(file.role, file.name, file.blob) for file in self.files]


class Result(BaseModel):
    findings: Findings = Findings()
    products: dict[str, Blob] = {}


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
    options: Options  # as they were given
    request: Request
    result: Result
    created: float
    started: float | None
    finished: float | None

    @property
    def is_finished(self) -> bool:
        return self.status not in UNFINISHED


def cache_key(owner: str, uploads: Sequence[Upload], options: Options, previews: bool) -> str:
    """Covers all that a result depends on. With the owner, no token learns of another's models."""
    files = [(each.role, each.name, each.content.digest) for each in uploads]
    files.sort(key=lambda file: (file[0], file[1] if file[0] == "data" else ""))
    target = resolve_target(options.target).name
    parts = [owner, files, options.model_dump(), target, previews, compiler_version()]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
