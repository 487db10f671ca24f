"""What a worker and its child say to each other, as lines of JSON."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from onnxkiln import Options
from onnxkiln.diagnostics import Diagnostic
from onnxkiln.driver.stages import IR_STAGES

Part = Literal["model", "data", "functions", "inputs", "plan", "library"]
# An original is the model of an earlier job, kept for the constants that a dump of it lacks.
Role = Literal[Part, "original"]

WARM_UP = b"\n"  # said to a spare child, before its order
LINKER_WAS_READY, LINKER_WAS_PREPARED = b".", b"!"  # the answers to `link_target`
GRAPH = "graph"
ONNX = "onnx"  # a model that was sent as MLIR text, as an ONNX file


def product_name(emit: str, elide: bool) -> str:
    return f"{emit}.elided" if elide and emit in IR_STAGES else emit


# What a reader of diagnostics wants at once, and so is made along the way.
PREVIEWS = (GRAPH, ONNX, product_name("imported", elide=True))


class CompileOrder(BaseModel):
    """Compile `files`, and write each product to the file of its name in `folder`."""

    options: Options
    title: str | None = None
    files: list[tuple[Role, str, Path]]
    previews: bool
    folder: Path
    limits: dict[str, int]  # by the name of the setting
    needs_confinement: bool

    @property
    def products(self) -> list[str]:
        """The one that was asked for, and the weights that go beside it."""
        options = self.options
        return [
            product_name(options.emit, options.elide),
            *["weights"] * options.has_weights_beside,
        ]


class Preparation(BaseModel):
    """Ready the linker for `target`, if any. Then say what confinement this kernel gives."""

    target: str | None
    platform: str | None = None
    folder: Path


class Findings(BaseModel):
    diagnostics: list[Diagnostic] = []
    text: str | None = None  # the diagnostics with their source lines, which only the child has
    timings: dict[str, float] = {}
    reached: list[str] = []
    signature: dict[str, Any] | None = None
    reports: dict[str, Any] = {}
    example: list[dict[str, Any]] | None = None

    @property
    def error_codes(self) -> set[str]:
        return {each.code for each in self.diagnostics if each.severity == "error"}

    def add_error(self, error: Diagnostic) -> None:
        self.diagnostics.append(error)
        self.text = None


class FileUse(BaseModel):
    """What reading the model has shown."""

    unused: list[int] = []  # positions among the files
    is_complete: bool = False  # whether the model is known to need all the other files
    is_dump: bool = True  # and so goes by the name of the model that it was made from


class Progress(BaseModel):
    """Each has all that is known so far, so that a child that dies still leaves its findings."""

    findings: Findings = Field(default_factory=Findings)
    products: list[str] = []
    file_use: FileUse = Field(default_factory=FileUse)
    stage: str | None = None
    # A target and its platform. The child waits for a byte, which says that their linker is ready.
    link_target: tuple[str, str | None] | None = None
    confinement: list[str] = []
    warning: str | None = None  # for the server's log
    done: bool = False
