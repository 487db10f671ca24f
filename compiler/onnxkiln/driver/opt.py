"""Runs named passes on IR text: the work of `onnxkiln opt`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from onnxkiln import frontend, passes
from onnxkiln.basics.records import record
from onnxkiln.diagnostics import CompileError, Diagnostic, ModelError, Report
from onnxkiln.diagnostics.expectations import unmet_expectations
from onnxkiln.driver.limit_settings import LimitSettings
from onnxkiln.driver.options import Options
from onnxkiln.driver.pipeline import Compilation, compiling
from onnxkiln.driver.request import Request
from onnxkiln.driver.stages import IR_STAGES, STAGES
from onnxkiln.ir import Module, require_constants, stream_module
from onnxkiln.ir.onnx_types import ONNX_STAGES

_WHOLE_STAGES = tuple(name for name in IR_STAGES if not STAGES[name].is_onnx)
PASS_NAMES = ("infer-shapes", "decompose", *passes.PASSES, *_WHOLE_STAGES)
_SEPARATOR = "// -----"
_SEPARATOR_LINE = re.compile(rf"^[ \t]*{_SEPARATOR}[ \t\r]*$", re.MULTILINE)
_ONLY_COMMENTS = re.compile(r"\s*+(?://[^\n]*+\s*+)*+")

Write = Callable[[str], object]


@record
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
            parts = [part.encode(errors="surrogateescape") for part in _split(text)]
        diagnostics: list[Diagnostic] = []
        for i, part in enumerate(parts):
            write(f"{_SEPARATOR}\n" * (i > 0))
            diagnostics += self._run_part(part, file, write, trace)
        if self.verify_diagnostics:
            diagnostics = unmet_expectations(text or "", file, diagnostics)
        texts = {file: text} | {str(path): frontend.source_text(path) for path in self.functions}
        return Report(file, diagnostics, {name: each for name, each in texts.items() if each})

    def _run_part(
        self, source: bytes, file: str, write: Write, trace: Write | None
    ) -> list[Diagnostic]:
        request = Request(
            source, self.options, functions=self.functions, name=file, limits=LimitSettings()
        )
        with compiling(request, {}) as compilation:
            compilation.run_to("imported")
            compilation.verifies_ir = True
            for name in self.passes:
                _apply(name, compilation)
                if compilation.outcome.failed:
                    break
                if trace:
                    trace(f"// -----// IR Dump After {name} //----- //\n")
                    self._print(compilation.module, trace)
            self._print(compilation.module, write)
        return list(dict.fromkeys(compilation.outcome.diagnostics))  # each inference warns anew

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


def _apply(name: str, compilation: Compilation) -> None:
    """After a failed inference, the module holds all that is known."""
    module = compilation.module
    if name in _WHOLE_STAGES:
        _require_stage(name, module, IR_STAGES[: IR_STAGES.index(name) + 1])
        compilation.run_to(name)
    elif name in passes.PASSES:
        # The passes from `form-kernels` on take kernels too.
        takes_kernels = name in passes.ON_KERNELS
        _require_stage(name, module, ("tensor", "fused") if takes_kernels else ("tensor",))
        require_constants(module)
        compilation.run_passes([name])
    else:
        _require_stage(name, module, ONNX_STAGES)
        compilation.infer(decompose=name == "decompose")
        if name == "infer-shapes":
            _infer_other_graphs(module, compilation)


def _require_stage(name: str, module: Module, stages: Sequence[str]) -> None:
    if (stage := module.attrs["kiln.stage"]) not in stages:
        message = f"`{name}` cannot run on the `{stage}` stage"
        help = f"it takes {' or '.join(f'`{each}`' for each in stages)}"
        help += "; run `decompose` before it" * (stage in ONNX_STAGES)
        error = ModelError("dump-mismatch", message, help=help)
        raise CompileError([error.at(module.entries[0].loc)])


def _infer_other_graphs(given: Module, compilation: Compilation) -> None:
    """onnx-mlir's test files hold several graphs, of which a compile takes only the first."""
    definitions = [each for each in given.callees if "onnx.name" in each.attrs]
    for position, graph in enumerate(given.functions):
        if position and "onnx.name" not in graph.attrs:
            result = frontend.elaborate(Module([graph, *definitions], given.attrs), decompose=False)
            compilation.outcome.diagnostics += result.diagnostics
            (inferred,) = result.inferred.entries
            compilation.module.functions[position] = replace(inferred, signature=None)
