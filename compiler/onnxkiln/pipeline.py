"""The ordered stages, from a model or a dump to any artifact."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from onnxkiln import __version__, codegen, frontend, ir, lower, passes
from onnxkiln.diagnostics import CompileError
from onnxkiln.files import replacing
from onnxkiln.ir import Module
from onnxkiln.linking.bundle import write_bundle
from onnxkiln.linking.description import Description
from onnxkiln.linking.link import Linker
from onnxkiln.options import EMITS, IR_STAGES
from onnxkiln.request import Outcome, Request, running_stage
from onnxkiln.resume import resume
from onnxkiln.target import resolve_target


def run_stages(request: Request, outputs: Mapping[str, Path]) -> Outcome:
    """Writes each stage named in `outputs`; with none, only checks the model.

    The model's faults are in the outcome. One of ours raises InternalError.
    """
    stages = _Stages(request, outputs)
    try:
        stages.run()
    except CompileError as error:
        stages.outcome.diagnostics += error.diagnostics
    return stages.outcome


def write_dump(module: Module, path: Path, *, elide: bool = False) -> None:
    with replacing(path) as scratch, open(scratch, "w", encoding="utf-8") as file:
        file.writelines(ir.stream_module(module, elide=elide))


class _Stages:
    """Only `module` refers to the IR, so each stage's is freed as the next takes its place."""

    module: Module

    def __init__(self, request: Request, outputs: Mapping[str, Path]) -> None:
        self.request, self.options, self.outputs = request, request.options, outputs
        self.last = max(map(EMITS.index, outputs), default=EMITS.index("tensor"))
        self.target = resolve_target(self.options.target)
        self.outcome = Outcome()

    def run(self) -> None:
        self.read()
        if self.outcome.source_stage in IR_STAGES[:2] and self.last >= EMITS.index("inferred"):
            self.elaborate()
        if self.outcome.failed:
            return
        if self.is_due("tensor"):
            with self.stage("tensor"):
                self.module = passes.simplify(self.module)
                self.finish_module("tensor")
        if self.is_due("fused"):
            with self.stage("fused"):
                self.module = passes.fuse(self.module, self.target)
                self.finish_module("fused")
        if self.is_due("loops"):
            with self.stage("loops"):
                self.module = lower.lower(self.module, self.target, profile=self.options.profile)
                self.finish_module("loops")
        if self.is_due("llvm"):
            with tempfile.TemporaryDirectory(prefix="onnxkiln-") as folder:
                self.generate_and_link(Path(folder))

    def stage(self, name: str) -> AbstractContextManager[None]:
        return running_stage(name, self.request, self.outcome)

    def is_due(self, stage: str) -> bool:
        done = self.outcome.reached[-1] if self.outcome.reached else "imported"
        return EMITS.index(done) < EMITS.index(stage) <= self.last

    def read(self) -> None:
        request = self.request
        with self.stage("imported"):
            self.module = frontend.read_model(
                request.model,
                name=request.name,
                data=request.data,
                functions=request.functions,
                limits=request.limits,
            )
            stage = self.outcome.source_stage = self.module.attrs.get("kiln.stage", "imported")
            self.target = resume(self.module, self.options, self.outputs)
            if stage in IR_STAGES[2:] and self.last > EMITS.index(stage):
                ir.require_constants(self.module)
            self.outcome.target = self.target.name
            if stage != "inferred":  # which is inferred again, as `shape` and `dim` may change it
                self.finish_module(stage)

    def elaborate(self) -> None:
        with self.stage("inferred"):
            result = frontend.elaborate(
                self.module,
                shape=self.options.input_shapes,
                dim=self.options.dim_sizes,
                decompose=self.is_due("tensor"),
                limits=self.request.limits,
            )
            self.outcome.diagnostics += result.diagnostics
            self.module = result.inferred
            self.finish_module("inferred")
            if result.tensor is not None:
                self.module = result.tensor

    def finish_module(self, stage: str) -> None:
        attrs = self.module.attrs = {**self.module.attrs, "kiln.stage": stage}
        if stage in IR_STAGES[2:]:
            attrs["kiln.version"] = __version__
        if stage in IR_STAGES[3:]:
            attrs["kiln.target"] = self.target.name
        self.outcome.signature = attrs.get("kiln.signature", self.outcome.signature)
        if self.request.on_module:
            self.request.on_module(stage, self.module, self.outcome.diagnostics)
        if stage in self.outputs:
            write_dump(self.module, self.outputs[stage], elide=self.options.elide)
        self.finish(stage)

    def finish(self, stage: str) -> None:
        self.outcome.reached.append(stage)
        self.outcome.written |= stage == self.options.emit and stage in self.outputs

    def generate_and_link(self, folder: Path) -> None:
        with self.stage("llvm"):
            program = codegen.generate(self.module, self.target)
            del self.module
            self.write_text("llvm", program.llvm)
        if not self.is_due("asm"):
            return
        with self.stage("asm"):
            self.write_text("asm", program.assembly)
            if not self.is_due("obj"):
                return
            code = program.object()
        description = Description(
            self.outcome.signature or {},
            self.target,
            self.options.tag,
            program.strings,
            program.kernels,
            program.weights_size,
        )
        with self.stage("obj"):
            linker = Linker(folder, description, code)
            if "obj" in self.outputs:
                linker.link_object(self.outputs["obj"], program.weights())
            self.finish("obj")
        if not self.is_due("so"):
            return
        library = self.outputs.get("so", folder / "model.so")
        with self.stage("so"):
            linker.link_library(library, program.weights())
            self.finish("so")
        if "bundle" in self.outputs:
            with self.stage("bundle"):
                write_bundle(library, description, self.outputs["bundle"])
                self.finish("bundle")

    def write_text(self, stage: str, make: Callable[[], str]) -> None:
        if stage in self.outputs:
            with replacing(self.outputs[stage]) as scratch:
                scratch.write_text(make(), encoding="utf-8", errors="backslashreplace")
        self.finish(stage)
