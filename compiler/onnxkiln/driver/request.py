"""What goes into a compile, and what comes out of it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from onnxkiln.basics.limits import Limits
from onnxkiln.basics.records import record
from onnxkiln.diagnostics import CompileError, Diagnostic
from onnxkiln.driver.choices import Choices

if TYPE_CHECKING:
    from onnxkiln.driver.precision.plans import Plan
    from onnxkiln.ir import Module
    from onnxkiln.target import Target

NEEDS_LINUX = "compiling needs Linux, though a server there builds for this system too"


class InternalError(Exception):
    """A fault of the compiler, not of the model. Its cause is the exception that showed it."""

    def __init__(self, stage: str, description: str) -> None:
        super().__init__(stage, description)
        self.stage = stage

    def __str__(self) -> str:
        return "a fault in onnxkiln, at stage '{}': {}".format(*self.args)


@record
class Entry:
    """One of the models of a library that has several."""

    name: str
    file: str  # what diagnostics call it
    model: Any

    @staticmethod
    def of_file(file: str, model: Any) -> Entry:
        return Entry(PurePath(file.removesuffix(".gz")).stem, file, model)


@record
class Request:
    model: Any  # a Path, bytes or an onnx.ModelProto
    options: Choices = field(default_factory=Choices)
    # External data by location. With None, it is looked for beside a model given by its path.
    data: Mapping[str, Path] | None = None
    functions: Sequence[Any] = ()  # libraries: each a Path, bytes, or (name, either)
    inputs: Path | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None  # samples
    plan: Path | Mapping[str, Any] | None = None  # a precision for each node
    entries: Sequence[Entry] = ()  # all the models, if there are several; `model` is the first
    library: Path | None = None  # which `emit=weights` must fit
    weights_output: Path | None = None  # where the weights go, if the output has them beside it
    name: str | None = None  # what diagnostics call the model's file
    title: str | None = None  # the file to name a wheel after, if not that one
    # Earlier forms of the model, newest first, which have the constants that its dump lacks.
    originals: Sequence[Path] = ()
    limits: Limits = field(default_factory=Limits)
    # A dump past `inferred` can address any memory, so a server must never run it.
    run_unchecked_code: bool = True
    on_stage: Callable[[str], None] | None = None  # told each stage's name as it starts
    on_linking: Callable[[Target], None] | None = None  # which may have to fill the linker's cache
    # Given each IR stage's module and the diagnostics so far; a failed inference has a module too.
    on_module: Callable[[str, Module, Sequence[Diagnostic]], None] | None = None


@dataclass
class Outcome:
    diagnostics: list[Diagnostic] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)  # seconds, by stage
    reached: list[str] = field(default_factory=list)  # the stages that were produced
    written: bool = False  # whether the output exists: a failed compile may still give its dump
    source_stage: str = "imported"  # the stage of the model as it was given
    used_files: set[Path] | None = None  # of `data` and `originals`, once that is known
    target: str | None = None
    plan: Plan | None = None  # as given, or as `precision=auto` made it
    signature: dict[str, Any] | None = None
    sources: dict[str, str] = field(default_factory=dict)  # for `profile`: each node's Python
    reports: dict[str, Any] = field(default_factory=dict)  # by name, as JSON

    @property
    def failed(self) -> bool:
        return any(diagnostic.severity == "error" for diagnostic in self.diagnostics)

    def warn(self, code: str, message: str, help: str | None = None) -> None:
        self.diagnostics.append(Diagnostic("warning", code, message, help=help))


@contextmanager
def running_stage(name: str, request: Request, outcome: Outcome) -> Iterator[None]:
    """Announces and times a stage, and tells the model's faults and the machine's from ours."""
    if request.on_stage:
        request.on_stage(name)
    start = time.perf_counter()
    try:
        yield
    except (CompileError, InternalError, MemoryError, OSError):
        raise
    except Exception as error:
        raise InternalError(name, f"{type(error).__name__}: {error}") from error
    finally:
        outcome.timings[name] = outcome.timings.get(name, 0.0) + time.perf_counter() - start
