"""Runs named passes on IR text: the work of `onnxkiln opt`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from onnxkiln import frontend, lower, passes
from onnxkiln.diagnostics import CompileError, Diagnostic, ModelError, Report
from onnxkiln.diagnostics.expectations import unmet_expectations
from onnxkiln.driver.options import Options
from onnxkiln.driver.resume import resume
from onnxkiln.driver.stages import IR_STAGES, STAGES
from onnxkiln.driver.transforming import mark_stage, run_pass, verify_result
from onnxkiln.ir import Module, require_constants, stream_module
from onnxkiln.ir.onnx_types import ONNX_STAGES

_WHOLE_STAGES = tuple(name for name in IR_STAGES if not STAGES[name].is_onnx)
PASS_NAMES = ("infer-shapes", "decompose", *passes.PASSES, *_WHOLE_STAGES)
_SEPARATOR = "// -----"
_SEPARATOR_LINE = re.compile(rf"^[ \t]*{_SEPARATOR}[ \t\r]*$", re.MULTILINE)
_ONLY_COMMENTS = re.compile(r"\s*+(?://[^\n]*+\s*+)*+")

Write = Callable[[str], object]


@dataclass(frozen=True)
class Opt:
    passes: Sequence[str]  # of PASS_NAMES
    options: Options
    split_input_file: bool = False
    verify_diagnostics: bool = False
    functions: Sequence[Path] = ()

    def run(self, source: bytes, file: str, write: Write, trace: Write | None = None) -> Report:
        """Writes the resulting IR, and to `trace` the IR after each pass."""
        text = frontend.source_text(source)
        parts = [source]
        if text is not None and self.split_input_file:
            parts = [part.encode() for part in _split(text)]
        diagnostics: list[Diagnostic] = []
        for i, part in enumerate(parts):
            write(f"{_SEPARATOR}\n" * (i > 0))
            try:
                self._run_part(part, file, diagnostics, write, trace)
            except CompileError as error:
                diagnostics += error.diagnostics
        if self.verify_diagnostics:
            diagnostics = unmet_expectations(text or "", file, diagnostics)
        texts = {file: text} | {str(path): frontend.source_text(path) for path in self.functions}
        return Report(file, diagnostics, {name: each for name, each in texts.items() if each})

    def _run_part(
        self, source: bytes, file: str, found: list[Diagnostic], write: Write, trace: Write | None
    ) -> None:
        module = frontend.read_model(source, name=file, functions=self.functions)
        run = _Run(module, self.options, found)
        for name in self.passes:
            run.apply(name)
            if run.failed:
                break
            if trace:
                trace(f"// -----// IR Dump After {name} //----- //\n")
                self._print(run.module, trace)
        self._print(run.module, write)

    def _print(self, module: Module, write: Write) -> None:
        for chunk in stream_module(module, elide=self.options.elide):
            write(chunk)


def _split(text: str) -> Iterator[str]:
    """Each part keeps its line numbers."""
    lines_before = 0
    for part in _SEPARATOR_LINE.split(text):
        if not _ONLY_COMMENTS.fullmatch(part):
            yield "\n" * lines_before + part
        lines_before += part.count("\n")


class _Run:
    """After a failed inference, `module` holds all that is known."""

    def __init__(self, module: Module, options: Options, diagnostics: list[Diagnostic]) -> None:
        self.module, self._target = module, resume(module, options, ())
        self._options, self._diagnostics = options, diagnostics
        self.failed = False

    @property
    def _stage(self) -> str:
        return str(self.module.attrs["kiln.stage"])

    def apply(self, name: str) -> None:
        if name in _WHOLE_STAGES:
            self._require_stage(name, IR_STAGES[: IR_STAGES.index(name) + 1])
            self._advance_to(name)
        elif name in passes.PASSES:
            self._require_stage(name, ("tensor", "fused") if "form-" in name else ("tensor",))
            self._run_passes([name])
        else:
            self._require_stage(name, ONNX_STAGES)
            (self._infer if name == "infer-shapes" else self._decompose)()

    def _require_stage(self, name: str, stages: Sequence[str]) -> None:
        if self._stage not in stages:
            message = f"`{name}` cannot run on the `{self._stage}` stage"
            help = f"it takes {' or '.join(f'`{stage}`' for stage in stages)}"
            help += "; run `decompose` before it" * (self._stage in ONNX_STAGES)
            error = ModelError("dump-mismatch", message, help=help)
            raise CompileError([error.at(self.module.entries[0].loc)])

    def _advance_to(self, stage: str) -> None:
        if self._stage in ONNX_STAGES:
            self._decompose()
            if self.failed:
                return
            self._run_passes(passes.TO_TENSOR)
        if stage != "tensor" and self._stage == "tensor":
            self._run_passes(passes.TO_FUSED)
            mark_stage(self.module, "fused", self._target)
        if stage == "loops" and self._stage == "fused":
            require_constants(self.module)
            self.module = lower.lower(self.module, self._target)
            mark_stage(self.module, "loops", self._target)
            verify_result(self.module, "loops")

    def _elaborate(self, module: Module, *, decompose: bool) -> frontend.Elaboration:
        is_entry, options = module.functions[0] is self.module.functions[0], self._options
        shape, dim = (options.input_shapes, options.dim_sizes) if is_entry else ({}, {})
        result = frontend.elaborate(module, shape=shape, dim=dim, decompose=decompose)
        self._diagnostics += [each for each in result.diagnostics if each not in self._diagnostics]
        self.failed |= any(each.severity == "error" for each in result.diagnostics)
        return result

    def _infer(self) -> None:
        """onnx-mlir's text may hold several graphs, beside which there may be definitions."""
        main, *others = self.module.functions
        definitions = [function for function in others if "onnx.name" in function.attrs]
        graphs = [main, *(function for function in others if function not in definitions)]
        inferred = [
            self._elaborate(
                Module([graph, *definitions], self.module.attrs), decompose=False
            ).inferred
            for graph in graphs
        ]
        definitions = definitions if graphs[1:] else inferred[0].functions[1:]
        self.module = Module(
            [*(each.functions[0] for each in inferred), *definitions], inferred[0].attrs
        )

    def _decompose(self) -> None:
        result = self._elaborate(self.module, decompose=True)
        self.module = result.tensor or result.inferred
        if result.tensor:
            mark_stage(self.module, "tensor", self._target)

    def _run_passes(self, names: Sequence[str]) -> None:
        require_constants(self.module)
        for name in names:
            self.module = run_pass(name, self.module, self._target, verify=True)
