"""The JSON that the API answers with."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from onnxkiln import Options
from onnxkiln.diagnostics import Diagnostic
from onnxkiln.driver.stages import EMITS
from onnxkiln_service.jobs import records
from onnxkiln_service.sandbox.messages import ONNX, Role, product_name
from onnxkiln_service.tokens import user_label

EXAMPLE_ID = "18847f3c2a9d41b07c55e1a09f3b62d4"
DIGEST_PATTERN = "^[0-9a-f]{64}$"


class Problem(BaseModel):
    """An error, as in RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    job: str | None = Field(None, description="The job's ID, where one was made.")
    diagnostics: list[Diagnostic] = []


class Artifact(BaseModel):
    url: str = Field(examples=[f"/v1/jobs/{EXAMPLE_ID}/artifacts/so"])
    size: int | None = Field(description="In bytes; null for one that is made on demand.")
    sha256: str | None
    compiler: str | None = Field(
        description="The build that made it, which after an upgrade may not be the job's."
    )

    @staticmethod
    def of(product: records.Product | None, url: str) -> Artifact:
        if product is None:
            return Artifact(url=url, size=None, sha256=None, compiler=None)
        blob = product.blob
        return Artifact(url=url, size=blob.size, sha256=blob.digest, compiler=product.compiler)


class File(BaseModel):
    role: Role = Field(description="Its part, or `original` for the model of an earlier job.")
    name: str = Field(examples=["model.onnx"])
    size: int
    url: str = Field(examples=[f"/v1/jobs/{EXAMPLE_ID}/files/0"])


class Job(BaseModel):
    id: str = Field(examples=[EXAMPLE_ID])
    name: str = Field(description="The model's file name.", examples=["model.onnx"])
    edited: bool = Field(description="Whether its model replaced an earlier one of that name.")
    status: records.Status
    stage: str | None = Field(
        description="The stage under way, or `preparing PLATFORM`.", examples=[None]
    )
    cached: bool = Field(description="Whether it shares the compile of an earlier request.")
    shared: bool = Field(description="Whether any token that knows its ID may read it.")
    own: bool = Field(description="Whether it is this token's job, and not only shared with it.")
    owner: str = Field(description="Whose it is.", examples=["ann"])
    kept: bool = Field(description="Whether it stays until it is deleted.")
    compiler: str = Field(description="The build that ran it.", examples=["0.3.0+5d41402abc4b2a76"])
    options: Options
    files: list[File] = Field(description="What it was given, less what the model does not use.")
    created: datetime
    started: datetime | None
    finished: datetime | None
    expires: datetime | None = Field(
        description="When it is removed at the latest; null while it is unfinished or kept."
    )
    timings: dict[str, float] = Field(
        description="Seconds, by stage.", examples=[{"imported": 0.02, "inferred": 0.11}]
    )
    diagnostics: list[Diagnostic]
    artifacts: dict[str, Artifact] = Field(description="The stages reached, by `emit` name.")
    signature: dict[str, Any] | None = Field(description="The model's `inputs` and `outputs`.")
    example: list[dict[str, Any]] | None = Field(
        description="For each input, `dims` and repeating `values` that the model should accept."
    )
    onnx: Artifact | None = Field(description="A model that was sent as MLIR text, as ONNX.")
    reports: dict[str, Any] = Field(description="`verify` and `profile`, where asked for.")

    @staticmethod
    def of(job: records.Job) -> Job:
        findings, path = job.result.findings, f"/v1/jobs/{job.id}"
        artifacts: dict[str, Artifact] = {}
        for emit in EMITS:
            url = f"{path}/artifacts/{emit}"
            product = job.product(product_name(emit, job.options.elide))
            if product or emit in findings.reached:
                artifacts[emit] = Artifact.of(product, url)
        files = [
            File(role=each.role, name=each.name, size=each.blob.size, url=f"{path}/files/{number}")
            for number, each in job.files.items()
        ]
        onnx = job.product(ONNX)
        return Job(
            id=job.id,
            name=job.request.title,
            edited=job.request.edit_of is not None,
            status=job.status,
            stage=job.stage,
            cached=job.cached,
            shared=job.shared,
            own=job.reader == job.owner,
            owner=user_label(job.owner),
            kept=job.kept,
            compiler=job.compiler,
            options=job.options,
            files=files,
            created=datetime.fromtimestamp(job.created, UTC),
            started=datetime.fromtimestamp(job.started, UTC) if job.started else None,
            finished=datetime.fromtimestamp(job.finished, UTC) if job.finished else None,
            expires=datetime.fromtimestamp(job.expires, UTC) if job.expires else None,
            timings=findings.timings,
            diagnostics=findings.diagnostics,
            artifacts=artifacts,
            signature=findings.signature,
            example=findings.example,
            onnx=Artifact.of(onnx, f"{path}/onnx") if onnx else None,
            reports=findings.reports,
        )


class JobPage(BaseModel):
    jobs: list[Job] = Field(description="Newest first.")
    next: str | None = Field(description="The `after` of the next page, if there is one.")


class OfferedFile(BaseModel):
    sha256: str = Field(pattern=DIGEST_PATTERN)
    size: int = Field(0, ge=0, description="Lets the server refuse too much before it is sent.")


class Offer(BaseModel):
    files: list[OfferedFile]


class Missing(BaseModel):
    missing: list[str] = Field(description="The digests of the files that are still to be sent.")


class Platform(BaseModel):
    name: str = Field(examples=["windows"])
    triple: str = Field(examples=["x86_64-w64-windows-gnu"])
    extension: str = Field(examples=[".dll"])
    default: bool
    tested: bool = Field(description="Whether this project's tests run its libraries.")
    note: str = Field(description="How its libraries are tested.", examples=["Run under Wine."])


class Target(BaseModel):
    name: str = Field(examples=["x86-64"])
    triple: str = Field(examples=["x86_64-unknown-linux-gnu"])
    vector_bits: int = Field(examples=[256])
    default: bool
    platforms: list[Platform] = Field(description="What `platform` may be. wasm32 takes none.")


class Operator(BaseModel):
    domain: str = Field(examples=["ai.onnx"])
    name: str = Field(examples=["Softmax"])
    versions: list[int] = Field(description="The opsets in which it changed.", examples=[[11, 13]])
    supported_versions: list[int] = Field(examples=[[11, 13]])
    source: str | None = Field(description="What defines it here.", examples=["built-in"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"
