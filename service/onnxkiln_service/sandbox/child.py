"""What runs in the child. This is the only code of the service that reads an upload."""

from __future__ import annotations

import errno
import json
import mmap
import os
import socket
import tempfile
import time
import traceback
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from onnxkiln import Options
from onnxkiln.basics.limits import Limits
from onnxkiln.diagnostics import CompileError, Diagnostic, ModelError, Report, render
from onnxkiln.driver.build import build
from onnxkiln.driver.hosting import (
    cache_folder,
    describe_graph,
    example_inputs,
    is_mlir,
    is_warm,
    preload,
    rehearse,
    source_text,
    start_linker,
    warm_up,
    write_dump,
    write_onnx,
)
from onnxkiln.driver.request import Entry, InternalError, Request
from onnxkiln.target import Target, resolve_target
from onnxkiln_service.diagnostics import (
    disk_full,
    internal_error,
    limit_exceeded,
    out_of_descriptors,
)
from onnxkiln_service.sandbox.confinement import MECHANISMS, confine, prepare_to_confine
from onnxkiln_service.sandbox.example_values import with_usable_values
from onnxkiln_service.sandbox.forkserver import serve_forks
from onnxkiln_service.sandbox.messages import (
    GRAPH,
    LINKER_WAS_PREPARED,
    ONNX,
    WARM_UP,
    CompileOrder,
    Preparation,
    Progress,
    product_name,
)
from onnxkiln_service.settings import GIB, MIB

if TYPE_CHECKING:
    from onnxkiln.ir import Module

_MESSAGE: TypeAdapter[CompileOrder | Preparation] = TypeAdapter(CompileOrder | Preparation)
_ELIDED_DUMP = product_name("imported", elide=True)
_USUAL_SHAPE = "batch, 8"  # most models have a size that varies, and broadcast
_SPARE_BYTES = 16 << 20
_MAX_DIAGNOSTICS = 1000
_MAX_QUOTED_BYTES = 64 * MIB


def run_child(channel: socket.socket) -> None:
    os.nice(5)  # the API comes first
    orders = channel.makefile("rb")
    while (line := orders.readline()) == WARM_UP:
        _warm_up()
    if not line:
        return  # a spare that was never needed
    message = _MESSAGE.validate_json(line)
    log = os.open(message.folder / "log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(message.folder)
    os.environ["TMPDIR"] = tempfile.tempdir = str(message.folder)
    if isinstance(message, CompileOrder):
        _Compile(message, channel).run()
        return
    if message.target:
        warm_up([resolve_target(message.target, message.platform)])
    active = confine([], message.folder, memory_bytes=16 * GIB, file_bytes=GIB)
    _send(channel, Progress(confinement=active, done=True))


def _warm_up() -> None:
    """Copies, ahead of time, the pages that any compile writes to."""
    rehearse(_USUAL_SHAPE)
    is_warm(resolve_target(None))
    prepare_to_confine()
    order = CompileOrder(
        options=Options(), files=[], previews=True, folder=Path(), limits={}, needs_confinement=True
    )
    _MESSAGE.validate_json(order.model_dump_json())
    _line(Progress())


class _Compile:
    def __init__(self, order: CompileOrder, channel: socket.socket) -> None:
        self.order, self.options, self.channel = order, order.options, channel
        self.name, self.model = self.files("model")[0]
        self.limits = Limits(**{name: order.limits[name] for name in Limits.declarations()})
        self.progress = Progress()
        self.findings = self.progress.findings
        self.graph: dict[str, Any] | None = None
        self.waits: dict[str, float] = {}

    def run(self) -> None:
        limits = self.order.limits
        with suppress(OSError):  # only a link needs it, and says so
            cache_folder().mkdir(parents=True, exist_ok=True)
        active = confine(
            [self.model.parent, cache_folder()],
            self.order.folder,
            memory_bytes=limits["max_memory_bytes"],
            file_bytes=limits["max_output_bytes"],
        )
        if self.order.needs_confinement and active != MECHANISMS:
            raise RuntimeError(f"the compile could be confined only by {active}")
        try:
            # Set aside, so that there is memory to report with if the compile uses all the rest.
            with mmap.mmap(-1, _SPARE_BYTES, flags=mmap.MAP_PRIVATE):
                self.build()
        except Exception as error:
            self.findings.add_error(self.explain(error))
            with suppress(OSError):  # the log is on the disk that may be full
                traceback.print_exc()
        self.progress.done = True
        _send(self.channel, self.progress)

    def files(self, wanted: str) -> list[tuple[str, Path]]:
        return [(name, path) for role, name, path in self.order.files if role == wanted]

    def note_unused(self, paths: Collection[Path]) -> None:
        files = enumerate(self.order.files)
        self.progress.file_use.unused = [number for number, (*_, path) in files if path in paths]

    def build(self) -> None:
        if self.options.emit == "so" and self.options.extension == ".so":
            start_linker(self.order.folder)
        originals = [path for _, path in self.files("original")]
        if (originals or self.order.title != self.name) and not self.is_dump():
            self.progress.file_use.is_dump = False
            self.note_unused(originals)
        models = self.files("model")
        request = Request(
            self.model,
            self.options,
            data=dict(self.files("data")),
            functions=self.files("functions"),
            inputs=next((path for _, path in self.files("inputs")), None),
            plan=next((path for _, path in self.files("plan")), None),
            entries=[Entry.of_file(*each) for each in models if models[1:]],
            library=next((path for _, path in self.files("library")), None),
            weights_output=self.order.folder / "weights"
            if self.options.has_weights_beside
            else None,
            name=self.name,
            title=self.order.title if self.progress.file_use.is_dump else None,
            originals=originals,
            limits=self.limits,
            run_unchecked_code=False,
            on_stage=self.start_stage,
            on_linking=self.await_linker,
            on_module=self.see_module,
        )
        outcome = build(request, self.order.folder / self.order.products[0])
        if outcome.written:
            self.progress.products += self.order.products
        findings = self.findings
        findings.timings, findings.reached = outcome.timings | self.waits, outcome.reached
        findings.signature, findings.reports = outcome.signature, outcome.reports
        if outcome.used_files is not None:
            data = (path for _, path in self.files("data"))
            self.note_unused({*data, *originals} - outcome.used_files)
            self.progress.file_use.is_complete = True
        if diagnostics := self.record(outcome.diagnostics):
            report = Report(self.name, diagnostics, self.sources())
            findings.text = render([report], "text")

    def is_dump(self) -> bool:
        try:
            return is_mlir(self.model, self.limits)
        except (CompileError, ModelError):  # it is no model at all, as the compile will say
            return self.name.endswith(".mlir")

    def start_stage(self, stage: str) -> None:
        self.progress.stage = stage
        _send(self.channel, self.progress)

    def await_linker(self, target: Target) -> None:
        if is_warm(target):
            return
        start = time.perf_counter()
        _send(
            self.channel,
            self.progress.model_copy(update={"link_target": (target.name, target.platform_option)}),
        )
        if self.channel.recv(1) == LINKER_WAS_PREPARED:
            self.waits["preparing"] = time.perf_counter() - start

    def see_module(self, stage: str, module: Module, diagnostics: Sequence[Diagnostic]) -> None:
        self.findings.reached.append(stage)
        self.record(diagnostics)
        if self.order.previews:
            self.write_preview(stage, module, diagnostics)

    def write_preview(self, stage: str, module: Module, diagnostics: Sequence[Diagnostic]) -> None:
        try:
            if stage == "imported":
                write_dump(module, self.order.folder / _ELIDED_DUMP, elide=True)
                self.progress.products.append(_ELIDED_DUMP)
            elif stage == "inferred":
                self.graph = describe_graph(module, diagnostics)
                (self.order.folder / GRAPH).write_text(json.dumps(self.graph))
                self.progress.products.append(GRAPH)
                is_sound = not self.findings.error_codes and self.is_dump()
                if is_sound and write_onnx(module, self.order.folder / ONNX):
                    self.progress.products.append(ONNX)
            elif self.findings.example is None:
                self.findings.example = example_inputs(module)
                if self.graph:
                    self.findings.example = with_usable_values(self.findings.example, self.graph)
                    self.graph = None
        except (OSError, MemoryError):
            raise
        except Exception:  # a fault in a view must not cost the library
            self.progress.warning = traceback.format_exc()

    def record(self, diagnostics: Sequence[Diagnostic]) -> Sequence[Diagnostic]:
        if (surplus := len(diagnostics) - _MAX_DIAGNOSTICS) > 0:
            errors_first = sorted(diagnostics, key=lambda each: each.severity != "error")
            note = Diagnostic("note", "limit-exceeded", f"{surplus:,} more are not shown")
            diagnostics = [*errors_first[:_MAX_DIAGNOSTICS], note]
        self.findings.diagnostics = list(diagnostics)
        return diagnostics

    def sources(self) -> dict[str, str]:
        """The texts that diagnostics point into."""
        files = [("imported.mlir", self.order.folder / _ELIDED_DUMP), *self.files("model")]
        return {
            name: text
            for name, path in files + self.files("functions")
            if path.exists() and path.stat().st_size <= _MAX_QUOTED_BYTES
            if (text := source_text(path)) is not None
        }

    def explain(self, error: Exception) -> Diagnostic:
        number = error.errno if isinstance(error, OSError) else None
        if isinstance(error, MemoryError) or number == errno.ENOMEM:
            return limit_exceeded("the compile ran out of memory", "max_memory_bytes")
        if number == errno.EFBIG:
            return limit_exceeded("the output is too large", "max_output_bytes")
        if number in (errno.EMFILE, errno.ENFILE):
            return out_of_descriptors()
        if number in (errno.ENOSPC, errno.EDQUOT):
            return disk_full()
        is_described = isinstance(error, InternalError)
        return internal_error(str(error) if is_described else f"a fault in onnxkiln: {error!r}")


def _send(channel: socket.socket, progress: Progress) -> None:
    channel.sendall(_line(progress))


def _line(progress: Progress) -> bytes:
    line = json.dumps(progress.model_dump(), ensure_ascii=False) + "\n"
    return line.encode(errors="replace")  # a name that was not UTF-8 holds surrogates


if __name__ == "__main__":
    os.environ["ONNXKILN_CACHE_DIR"] = str(cache_folder())  # which is slow to work out
    preload()
    rehearse(_USUAL_SHAPE)
    serve_forks(run_child)
