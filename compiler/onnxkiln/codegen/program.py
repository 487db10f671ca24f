"""A module as LLVM IR, and the machine code that LLVM makes of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from onnxkiln.codegen import llvm
from onnxkiln.codegen.functions import translate_kernel, translate_main
from onnxkiln.codegen.syntax import nodes_comment
from onnxkiln.codegen.writer import Definition, ModuleText
from onnxkiln.ir import Module
from onnxkiln.target import Cpu, Target

# Parts depend on the module alone, so that a library's bytes do not depend on the machine's cores.
_LINES_IN_A_PART = 4000
# These systems require that a stack can be walked at any moment.
_FRAMES = {"pe": "uwtable ", "macho": '"frame-pointer"="all" '}
_WASM_FEATURES = "+simd128,+bulk-memory,+nontrapping-fptoint,+sign-ext"


class Program:
    def __init__(self, module: Module, target: Target) -> None:
        self._target, text = target, ModuleText(target, module.functions)
        self._definitions = [translate_main(text, module.main)]
        self._definitions += [translate_kernel(text, each) for each in module.functions[1:]]
        self._weights = text.weights
        self._comments = {f.name: nodes_comment(f.loc) for f in module.functions[1:]}
        self.strings, self.kernels = tuple(text.weights.strings), tuple(text.profile_points)
        self.weights_size = text.weights.size

    def llvm(self) -> str:
        return self._text(self._definitions)

    def weights(self) -> Iterator[memoryview]:
        return self._weights.stream()

    def objects(self) -> list[bytes]:
        parts: list[list[Definition]] = [[]]
        lines = 0
        for definition in self._definitions:
            if lines >= _LINES_IN_A_PART:
                parts.append([])
                lines = 0
            parts[-1].append(definition)
            lines += len(definition.lines)
        return llvm.objects([self._text(part) for part in parts], self._target)

    def assembly(self) -> str:
        marker = "//" if self._target.arch == "aarch64" else "#"

        def annotate(label: re.Match[str]) -> str:
            comment = self._comments.get(label[1])
            return f"{marker} {comment}\n{label[0]}" if comment else label[0]

        text = llvm.assembly(self.llvm(), self._target)
        return re.sub(r"^_?kiln\.(\w+):", annotate, text, flags=re.MULTILINE)

    def _text(self, definitions: Sequence[Definition]) -> str:
        lines = [f'target triple = "{self._target.triple}"']
        needs: dict[str, str] = {}
        for definition in definitions:
            lines += definition.lines
            needs.update(definition.needs)
        defined = {symbol for definition in definitions for symbol in definition.symbols}
        lines += [line for symbol, line in needs.items() if symbol not in defined]
        for number, cpu in enumerate(self._target.cpus):
            frames = _FRAMES.get(self._target.platform.format, "")
            lines.append(f"attributes #{number} = {{ nounwind {frames}{_attributes(cpu)} }}")
        return "\n".join([*lines, ""])


def _attributes(cpu: Cpu) -> str:
    if cpu.arch == "wasm32":
        return f'"target-cpu"="mvp" "target-features"="{_WASM_FEATURES}"'
    values = {
        "target-cpu": cpu.level if cpu.arch == "x86_64" else "generic",
        "target-features": ",".join(f"+{each}" for each in cpu.extensions),
        # Without these, LLVM would split 512-bit vectors for CPUs that it thinks dislike them.
        "prefer-vector-width": 8 * cpu.vector_bytes,
        "min-legal-vector-width": 8 * cpu.vector_bytes,
    }
    return " ".join(f'"{name}"="{value}"' for name, value in values.items())


def generate(module: Module, target: Target) -> Program:
    return Program(module, target)
